"""How settings and numbers are written, in the terminal, the notes, the figures and the page."""

from typing import Any

import pandas as pd

_FORMS = {"local_steps": "K={}", "nodes": "{} nodes", "batch_size": "batch {}"}


def printable(text: object) -> str:
    """Control characters are spelled out, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def labels(table: pd.DataFrame, axes: list[str]) -> list[str]:
    """A name for each row, such as "scaffold, 16 nodes, K=5"."""
    columns = [[_FORMS.get(axis, "{}").format(value) for value in table[axis]] for axis in axes]
    return [printable(", ".join(column[row] for column in columns)) for row in range(len(table))]


def varying(table: pd.DataFrame, axes: list[str]) -> list[str]:
    return [axis for axis in axes if table[axis].nunique() > 1]


def listing(items: list[str], most: int = 5) -> str:
    """Such as "a, b and c", cut short if it is long. Items that hold commas are parted by semicolons."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    if len(items) > 2 and any(", " in item for item in items):
        return "; and ".join(filter(None, ["; ".join(items[:-1]), items[-1]]))
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def number(value: float, digits: int = 3) -> str:
    """A number to so many significant digits, without an exponent from 0.0001 to a million."""
    text = f"{value:.{digits}g}"
    return f"{float(text):,.0f}" if 100 <= abs(float(text)) < 1e6 and float(text).is_integer() else text


def size(count: float) -> str:
    """Bytes in decimal units."""
    power = min((len(str(int(count))) - 1) // 3, 5)
    return f"{number(count / 1000**power)} {['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


def readable(table: pd.DataFrame, axes: list[str], floor: float) -> dict[str, list[str]]:
    """The summary's table as columns of text under their headings, less those with nothing to show."""

    def column(name: str, write: Any) -> list[str]:
        return ["" if pd.isna(value) else write(value) for value in table[name]]

    def joined(*columns: list[str]) -> list[str]:
        return ["".join(parts) for parts in zip(*columns, strict=True)]

    names = {"local_steps": "K", "batch_size": "batch"}
    results = {
        "best stepsize": joined(
            column("best_stepsize", "{:g}".format), column("edge", lambda edge: " (edge)" if edge else "")
        ),
        "final loss": joined(
            column("loss_mean", lambda loss: number(loss, 4)),
            column("loss_std", lambda spread: f" ± {number(spread, 2)}" if spread else ""),
        ),
        "above optimum": column("loss_mean", lambda loss: number(max(loss - floor, 0), 2) if floor else ""),
        "rounds to target": column("rounds_to_target", "{:,}".format),
        "with stepsize": column("target_stepsize", "{:g}".format),
        "steps to target": column("steps_to_target", "{:,}".format),
        "bytes to target": column("bytes_to_target", size),
        "speed-up": column(
            "speedup", lambda speedup: f"{speedup:.1f}x" if speedup >= 1 else f"{speedup:.2g}x"
        ),
        "diverged runs": column("diverged_runs", lambda count: f"{count:,}" if count else ""),
    }
    shown = {heading: [cell or "-" for cell in cells] for heading, cells in results.items() if any(cells)}
    return {names.get(axis, axis): column(axis, printable) for axis in axes} | shown
