"""CSV and Parquet tables: a row is a sample, and every column without another role is a feature."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy as np

from ..errors import InputError, did_you_mean, require
from .cells import read_cells
from .dataset import Array, Data, Samples
from .factories import from_arrays
from .numerals import MISSING, Decimal, is_number, parse, place, whole_as_integers

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Columns = str | int | list[str | int] | None
Reader = Callable[[Path], tuple["DataFrame", Decimal | None]]


def csv(
    *,
    path: Path,
    label: Columns = None,
    node: str | int | None = None,
    drop: Columns = None,
    test_path: Path | None = None,
    standardize: bool = False,
    header: bool | None = None,
    decimal: Decimal | None = None,
) -> Data:
    """Cells separated by commas, semicolons, tabs or bars."""

    def read(file: Path) -> tuple["DataFrame", Decimal | None]:
        frame, implied = read_cells(file, header)
        return frame, decimal or implied

    return _table(read, path, test_path, _names(label), _names(node), _names(drop), standardize)


def parquet(
    *,
    path: Path,
    label: Columns = None,
    node: str | int | None = None,
    drop: Columns = None,
    test_path: Path | None = None,
    standardize: bool = False,
) -> Data:
    """A Parquet file, or a folder of them."""

    def read(file: Path) -> tuple["DataFrame", Decimal | None]:
        import pandas as pd
        from pyarrow import ArrowException

        require(file.exists(), f"{file}: no such file.")
        try:
            frame = pd.read_parquet(file)
        except (OSError, ValueError, ArrowException) as error:
            raise InputError(f"{file}: cannot be read as Parquet: {error}") from None
        require(len(frame), f"{file}: has no rows of data.")
        roles = _names(label) + _names(node) + _names(drop)
        frame = frame.reset_index([name for name in frame.index.names if name in roles and name not in frame])
        return frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1, name="row")), "."

    return _table(read, path, test_path, _names(label), _names(node), _names(drop), standardize)


def _names(columns: Columns) -> list[str]:
    return (
        []
        if columns is None
        else [str(name) for name in (columns if isinstance(columns, list) else [columns])]
    )


def _table(
    read: Reader,
    path: Path,
    test_path: Path | None,
    labels: list[str],
    node: list[str],
    drop: list[str],
    standardize: bool,
) -> Data:
    frame, decimal = read(path)
    for key, names in {"label": labels, "node": node, "drop": drop}.items():
        _require_columns(path, frame, names, f"data.{key}")
    features = _features(frame, labels + node + drop)
    require(
        features, f"{path}: no column is left as a feature. Check `drop`, and the separator of the cells."
    )
    train, test = _samples(path, frame, features, labels, decimal), None
    if test_path:
        held_out, decimal = read(test_path)
        _require_columns(test_path, held_out, features + labels, "data.test_path")
        extra = _features(held_out, features + labels + node + drop)
        require(not extra, f"data.test_path: {test_path} has the columns {extra}, which {path} lacks.")
        test = _samples(test_path, held_out, features, labels, decimal)
    data = from_arrays(train, test)
    if standardize:  # In float64, because float32 would lose a small spread around a large mean.
        mean = train.x.mean(0, np.float64)
        deviation = np.where(np.ptp(train.x, axis=0) > 0, train.x.std(0, np.float64), 1)
        data = data.map(lambda each: Samples((each.x - mean) / deviation, each.y))
    if node:
        owners = _text(path, frame[node[0]])
        # Shorter names first, so that node 10 follows node 9.
        keys = np.strings.rjust(owners, int(np.strings.str_len(owners).max()))
        data = replace(data, owners=np.unique(keys, return_inverse=True)[1])
    return data


def _features(frame: "DataFrame", taken: list[str]) -> list[str]:
    """A row index that pandas saved, read and saved again is called `Unnamed: 0`."""
    return [
        name for name in frame.columns if name not in taken and not re.fullmatch(r"Unnamed: 0(\.\d+)?", name)
    ]


def _require_columns(path: Path, frame: "DataFrame", names: list[str], key: str) -> None:
    for name in names:
        if name not in frame.columns:
            hint = did_you_mean(repr(name), map(repr, frame.columns))
            raise InputError(f"{key}: {path} has no column {name!r}. {hint}")


def _samples(
    path: Path, frame: "DataFrame", features: list[str], labels: list[str], decimal: Decimal | None
) -> Samples:
    if len(labels) == 1 and frame[labels[0]].dtype.kind not in "biuf":
        text = _text(path, frame[labels[0]])
        if is_number(_cells(frame[labels[0]])).mean() <= 0.5:
            return Samples(np.stack(_numbers(path, frame, features, decimal), axis=1), text)
    columns = _numbers(path, frame, features + labels, decimal)
    x, targets = np.stack(columns[: len(features)], axis=1), columns[len(features) :]
    y = whole_as_integers(np.stack(targets, axis=1)) if targets else np.empty((len(x), 0))
    return Samples(x, y[:, 0] if len(labels) == 1 else y)


def _cells(column: "Series[Any]") -> "Series[str]":
    return column.astype("string[pyarrow]").fillna("").str.strip()


def _text(path: Path, column: "Series[Any]") -> Array:
    cells = _cells(column)
    missing = cells.str.lower().isin(MISSING).to_numpy(bool)
    require(
        not missing.any(),
        f"{place(path, cells, missing)}: {cells.iloc[missing.argmax()]!r} reads as a missing value. "
        "Fill it in, or delete the row.",
    )
    spellings: dict[str, str] = {}
    for name in cells.unique():
        other = spellings.setdefault(" ".join(normalize("NFKC", name).casefold().rstrip(".").split()), name)
        # Single letters may differ by case alone, as in handwriting data.
        if other != name and len(name) > 1:
            raise InputError(
                f"{place(path, cells, (cells == name).to_numpy(bool))}: the column has both {other!a} and "
                f"{name!a}. Spell each name in one way."
            )
    return np.array(cells.tolist())


def _numbers(path: Path, frame: "DataFrame", names: list[str], decimal: Decimal | None) -> list[Array]:
    values, texts = {}, {}
    for name in names:
        column = frame[name]
        if column.dtype.kind in "biuf":
            values[name] = column.to_numpy(
                np.float32 if column.dtype == np.float32 else np.float64, na_value=np.nan
            )
        elif (cells := _cells(column)).iloc[0].lower() in ("true", "false"):
            texts[name] = cells.str.lower().replace({"true": "1", "false": "0"})
        else:
            texts[name] = cells
    values.update(zip(texts, parse(path, list(texts.values()), decimal), strict=True))
    for name in names:
        if (broken := ~np.isfinite(values[name])).any():
            raise InputError(
                f"{place(path, frame[name], broken)}: is missing or infinite. Fill it in, or delete the row."
            )
    return [values[name] for name in names]
