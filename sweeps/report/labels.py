"""How settings and numbers are written, in the terminal, the notes, the figures and the page."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

_FORMS = {"local_steps": "K={}", "nodes": "{} nodes", "batch_size": "batch {}"}


def label(setting: "pd.Series[Any]", axes: Iterable[str]) -> str:
    """Such as "scaffold, 16 nodes, K=5"."""
    return ", ".join(_FORMS.get(axis, "{}").format(setting[axis]) for axis in axes)


def labels(table: pd.DataFrame, axes: list[str]) -> list[str]:
    return [label(setting, axes) for _, setting in table.astype(object).iterrows()]


def listing(items: list[str], most: int = 5) -> str:
    """Such as "a, b and c", cut short if it is long. Items that hold commas are parted by semicolons."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    if any(", " in item for item in items):
        return "; ".join(items)
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def number(value: float, digits: int = 3) -> str:
    """A number to so many significant digits, without an exponent from 0.0001 to a million."""
    return f"{float(f'{value:.{digits}g}'):,.0f}" if 10**digits <= abs(value) < 1e6 else f"{value:.{digits}g}"
