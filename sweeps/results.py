"""A sweep's results as DataFrames."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

COUNTERS = ("round", "step", "samples", "bytes")
"""The columns of `curves` that say how far a run has come. Every later column is a metric."""


@dataclass(frozen=True)
class Results:
    folder: Path
    id: str
    """Tells this sweep from every other. It is drawn once, when the folder is made."""
    spec: dict[str, Any]
    """The spec as last run, with every default filled in."""
    versions: dict[str, str]
    axes: list[str]
    """The columns that name a setting. The last is always `local_steps`."""
    curves: pd.DataFrame
    """A row per run and evaluated round: the axes, `stepsize`, `seed`, COUNTERS and the metrics."""
    runs: pd.DataFrame
    """A row per run: the axes, `stepsize`, `seed`, `status`, `rounds_done` and the last `train_loss`."""
    holdings: pd.DataFrame
    """Who holds what: `partition`, `nodes`, `node`, `label`, `samples`."""
    least_loss: float | None
    """The objective at the optimum, where that is known."""

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def metrics(self) -> list[str]:
        return [c for c in self.curves.columns if c not in {*self.axes, "stepsize", "seed", *COUNTERS}]
