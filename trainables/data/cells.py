"""A text table as cells, and cells as numbers. Whatever could be read in two ways is refused."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..errors import InputError, require
from .dataset import Array

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Decimal = Literal[".", ","]
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "inf", "-inf")
_TEXT = "string[pyarrow]"
_GROUPING = {".": ",", ",": "."}


def read_text(path: Path) -> str:
    import pyarrow

    require(path.is_file(), f"{path}: no such file.")
    try:
        with io.TextIOWrapper(pyarrow.input_stream(path), encoding="utf-8-sig") as stream:
            return stream.read()
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def read_cells(path: Path, header: bool | None) -> tuple["DataFrame", Decimal | None]:
    """The trimmed cells, indexed by line, and the decimal mark where the layout settles it."""
    import pandas as pd

    text = read_text(path)
    first = next((line for line in io.StringIO(text) if line.strip()), "")
    delimiter = next((mark for mark in "\t;,|" if mark in "".join(first.strip().split('"')[::2])), ",")
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows[line] = row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None
    # An open quote swallows the rest of the file, with the blank line that was added to it.
    require(not row, f"{path}, line {max(rows, default=1)}: a quote is never closed. Close or delete it.")
    require(len(rows) > (header is not False), f"{path}: has no rows of data.")
    top = min(rows)
    names = [name.strip() for name in rows[top]]
    while not names[-1]:
        names.pop()
    for line, row in rows.items():
        if len(row) < len(names) or any(map(str.strip, row[len(names) :])):
            raise InputError(
                f"{path}, line {line}: has {len(row)} cells, but line {top} has {len(names)}. "
                "Fill every column, delete any title or notes, and quote cells that hold the separator."
            )
    if header is False:
        names = [str(column + 1) for column in range(len(names))]
    else:
        del rows[top]
        counted = [name for name in names if name] == [str(n) for n in range(sum(map(bool, names)))]
        require(
            header or counted or not is_number(pd.Series(names, dtype=_TEXT)).all(),
            f"{path}, line {top}: holds numbers, not column names. Set `header: false` and the columns are "
            "named 1, 2, ...; or `header: true` if these are the names.",
        )
    columns = zip(*rows.values(), strict=False)
    lines = pd.Index(list(rows), name="line")
    cells = [
        (name, pd.Series(column, lines, _TEXT).str.strip())
        for name, column in zip(names, columns, strict=False)
    ]
    cells = [(name, column) for name, column in cells if name or (column != "").any()]
    if not cells[0][0]:  # pandas and R save row names under an empty heading.
        del cells[0]
    counts = Counter(name for name, _ in cells)
    require("" not in counts, f"{path}, line {top}: a column with values has no name. Give it one.")
    twice = [name for name, count in counts.items() if count > 1]
    require(not twice, f"{path}, line {top}: several columns are named {twice}. Give each its own name.")
    # Where commas separate the cells, 1.234 is no thousand. Only a quoted comma reopens the question.
    settled = delimiter == "," and not any(column.str.contains(",", regex=False).any() for _, column in cells)
    return pd.DataFrame(dict(cells)), "." if settled else None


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
    return [column.astype("float64[pyarrow]").to_numpy(np.float64) for column in plain]


def whole_as_integers(values: Array) -> Array:
    whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    return values.astype(np.int64) if whole else values
