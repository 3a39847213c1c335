"""The three tables of a results folder."""

from pathlib import Path

import pandas as pd

from fedsweep.orchestrator.files import replacing
from fedsweep.sweeps.report.summary import Summary
from fedsweep.sweeps.results import Results


def write_tables(results: Results, summary: Summary) -> None:
    """Writes curves.parquet, runs.csv and summary.csv."""
    with replacing(results.folder / "curves.parquet") as path:
        results.curves.to_parquet(path, index=False)
    _write_csv(results.runs.filter(regex="^(?!(setting_)?key$)"), results.folder / "runs.csv")
    _write_csv(summary.table, results.folder / "summary.csv")


def _write_csv(table: pd.DataFrame, destination: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    texts = table.select_dtypes(exclude=["number", "bool"]).astype("string")
    safe = {name: texts[name].str.replace(r"^(\s*[=+\-@]|[\t\r])", r"'\1", regex=True) for name in texts}
    with replacing(destination) as path:
        table.assign(**{str(name): text for name, text in safe.items()}).to_csv(path, index=False)
