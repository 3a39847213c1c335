"""A text table as named columns of cells, each of which knows its line."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, require
from .dataset import Array
from .numerals import Decimal, is_number

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_TEXT = "string[pyarrow]"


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


def _split(path: Path, text: str, delimiter: str) -> tuple[Any, Array]:
    """An Arrow array with a list of cells for each row, and the line on which each row begins."""
    import pyarrow
    from pyarrow import compute

    if '"' not in text:  # Ten times as fast.
        lines = compute.split_pattern(pyarrow.array([text], pyarrow.large_string()), "\n").flatten()
        return compute.split_pattern(lines, delimiter), np.arange(len(lines)) + 1
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
    rows, starts = [], [1]
    try:
        for row in reader:
            rows.append(tuple(row) or ("",))
            starts.append(reader.line_num + 1)
    except csv.Error as error:
        raise InputError(f"{path}, line {starts[-1]}: {error}. Look for an unclosed quote.") from None
    # An open quote swallows the rest of the file, with the blank line that was added to it.
    require(not row, f"{path}, line {starts[-2]}: a quote is never closed. Close or delete it.")
    return pyarrow.array(rows, pyarrow.list_(pyarrow.large_string())), np.array(starts[:-1])


def _columns(path: Path, text: str, delimiter: str) -> list["Series[str]"]:
    """The trimmed cells, without blank rows and without the separators that trail a row."""
    import pandas as pd
    from pyarrow import compute

    rows, lines = _split(path, text, delimiter)
    cells, bounds = compute.utf8_trim_whitespace(rows.flatten()), rows.offsets.to_numpy()
    ends = np.arange(1, len(cells) + 1, dtype=bounds.dtype) * (compute.binary_length(cells).to_numpy() > 0)
    used = np.maximum.reduceat(ends, bounds[:-1]) - bounds[:-1]
    firsts, counts, lines, used = (each[used > 0] for each in (bounds[:-1], np.diff(bounds), lines, used))
    require(len(lines), f"{path}: has no rows of data.")
    if (odd := np.flatnonzero((counts < used[0]) | (used > used[0]))).size:
        raise InputError(
            f"{path}, line {lines[odd[0]]}: has {counts[odd[0]]} cells, but line {lines[0]} has {used[0]}. "
            "Fill every column, delete any title or notes, and quote cells that hold the separator."
        )
    index = pd.Index(lines, name="line")
    return [pd.Series(cells.take(firsts + column), index, _TEXT) for column in range(used[0])]


def read_cells(path: Path, header: bool | None) -> tuple["DataFrame", Decimal | None]:
    """The cells, indexed by line, and the decimal mark where the layout settles it."""
    import pandas as pd

    text = read_text(path)
    first = text[:1_000_000].lstrip().partition("\n")[0]
    delimiter = next((mark for mark in "\t;,|" if mark in "".join(first.strip().split('"')[::2])), ",")
    columns = _columns(path, text, delimiter)
    require(len(columns[0]) > (header is not False), f"{path}: has no rows of data.")
    top, names = columns[0].index[0], [column.iloc[0] for column in columns]
    if header is False:
        names = [str(column + 1) for column in range(len(names))]
    else:
        columns = [column.iloc[1:] for column in columns]
        counted = [name for name in names if name] == [str(n) for n in range(sum(map(bool, names)))]
        require(
            header or counted or not is_number(pd.Series(names, dtype=_TEXT)).all(),
            f"{path}, line {top}: holds numbers, not column names. Set `header: false` and the columns are "
            "named 1, 2, ...; or `header: true` if these are the names.",
        )
    cells = [(name, each) for name, each in zip(names, columns, strict=True) if name or (each != "").any()]
    if not cells[0][0]:  # pandas and R save row names under an empty heading.
        del cells[0]
    counts = Counter(name for name, _ in cells)
    require("" not in counts, f"{path}, line {top}: a column with values has no name. Give it one.")
    twice = [name for name, count in counts.items() if count > 1]
    require(not twice, f"{path}, line {top}: several columns are named {twice}. Give each its own name.")
    # Where commas separate the cells, 1.234 is no thousand. Only a quoted comma reopens the question.
    quoted = '"' in text and any(column.str.contains(",", regex=False).any() for _, column in cells)
    return pd.DataFrame(dict(cells)), "." if delimiter == "," and not quoted else None
