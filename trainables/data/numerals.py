"""A table's cells as numbers. Whatever could be read in two ways is refused."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..errors import InputError
from .dataset import Array

if TYPE_CHECKING:
    from pandas import Series

Decimal = Literal[".", ","]
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "inf", "-inf")
_GROUPING = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    point, group = f"[{decimal}]", f"[{_GROUPING[decimal]}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    return rf"[-+]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"


def is_number(column: "Series[str]", decimals: str = ".,") -> Array:
    return column.str.fullmatch("(?:" + "|".join(map(_pattern, decimals)) + ")").to_numpy(bool)


def place(path: Path, column: "Series[str]", rows: Array) -> str:
    """Names the first cell of `column` that the mask `rows` marks."""
    return f"{path}, {column.index.name} {column.index[int(rows.argmax())]}, column {column.name!r}"


def parse(path: Path, columns: list["Series[str]"], decimal: Decimal | None) -> list[Array]:
    """The columns as float64, with the one decimal mark under which every cell is a number."""
    if decimal == ".":
        with suppress(ValueError):  # Matching each cell takes several times as long.
            return list(map(_floats, columns))
    fits = {mark: [is_number(column, mark) for column in columns] for mark in decimal or ".,"}
    marks = sorted(fits, key=lambda mark: -sum(map(np.count_nonzero, fits[mark])))
    for column, fit in zip(columns, fits[marks[0]], strict=True):
        if not fit.all():
            cell = column.iloc[fit.argmin()]
            cure = f"is not a number like 1234{marks[0]}5. Correct it"
            if cell.lower() in MISSING:
                cure = "is not a value. Fill it in, delete the row"
            elif not is_number(column).any():
                cure = "is text. Name the column as `label` or `node`, turn it into numbers"
            raise InputError(
                f"{place(path, column, ~fit)}: {cell!r} {cure}, or list the column under `drop`."
            )
    if len(marks) == 2 and all(fit.all() for fit in fits[marks[1]]):
        for column in columns:
            if (marked := column.str.contains("[.,]").to_numpy(bool)).any():
                raise InputError(
                    f"{place(path, column, marked)}: the mark in {column.iloc[marked.argmax()]!r} could "
                    "start decimals or group thousands. Set `decimal: '.'` or `decimal: ','`."
                )
    mark = marks[0]
    plain = (
        c.str.replace(_GROUPING[mark], "", regex=False).str.replace(mark, ".", regex=False) for c in columns
    )
    return list(map(_floats, plain))


def _floats(column: "Series[str]") -> Array:
    import pyarrow

    floats: Array = pyarrow.array(column).cast(pyarrow.float64()).to_numpy()
    return floats


def whole_as_integers(values: Array) -> Array:
    whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    return values.astype(np.int64) if whole else values
