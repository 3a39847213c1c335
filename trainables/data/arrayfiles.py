"""NPZ and LIBSVM files."""

import io
import zlib
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..errors import InputError, require
from .cells import read_text
from .dataset import Data
from .factories import checked, from_arrays
from .generated import MAX_NUMBERS
from .numerals import whole_as_integers

_KEYS = ("x", "y", "x_test", "y_test", "node")


def npz(*, path: Path) -> Data:
    """Arrays named x and y (or x_train and y_train), and optionally x_test, y_test and node."""
    require(path.is_file(), f"{path}: no such file.")
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            keys = [_key(name) for name in file]
            require(
                "x" in keys and all(keys.count(key) <= 1 for key in _KEYS),
                f"{path}: holds the arrays {list(file)}. Name one each of them x and y, and optionally "
                "x_test, y_test and node.",
            )
            arrays = {key: file[name] for key, name in zip(keys, file, strict=True) if key in _KEYS}
    except (OSError, EOFError, ValueError, BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error}). Save plain arrays with numpy.savez.") from None
    train = checked(arrays["x"], arrays.get("y"), str(path))
    test = (
        checked(arrays["x_test"], arrays.get("y_test"), f"the test set of {path}")
        if "x_test" in keys
        else None
    )
    data = from_arrays(train, test)
    if "node" not in keys:
        return data
    require(arrays["node"].shape == (len(train),), f"{path}: node must hold one name or number a sample.")
    return replace(data, owners=np.unique(arrays["node"], return_inverse=True)[1])


def _key(name: str) -> str:
    """X_train and train_x are x, and test_x is x_test."""
    return "_".join(sorted(set(name.lower().split("_")) - {"train"}, key=len))


def libsvm(*, path: Path, test_path: Path | None = None, features: int | None = None) -> Data:
    """Lines of `label index:value ...`, made dense. `features` counts columns that no line mentions too."""
    from sklearn.datasets import load_svmlight_files

    texts = {file: read_text(file).encode() for file in filter(None, (path, test_path))}
    files = [path] if test_path is None else [path, test_path]
    try:
        loaded = load_svmlight_files([io.BytesIO(texts[file]) for file in files])
    except (ValueError, OverflowError):
        for file in files:  # The library's error has no line number.
            for number, line in enumerate(texts[file].split(b"\n"), 1):
                try:
                    load_svmlight_files([io.BytesIO(line)])
                except (ValueError, OverflowError) as error:
                    raise InputError(
                        f"{file}, line {number}: not `label index:value ...` ({error})."
                    ) from None
        raise
    found = loaded[0].shape[1]
    width = found if features is None else features
    require(width >= found, f"data.features: {path} has {found} features, more than {features}.")
    sets = []
    for file, x, y in zip(files, loaded[::2], loaded[1::2], strict=True):
        require(x.nnz, f"{file}: holds no `label index:value ...` lines.")
        require(
            len(y) * width <= MAX_NUMBERS,
            f"{file}: {len(y):,} rows of {width:,} features pass the limit of {MAX_NUMBERS:,} numbers when "
            "made dense. Keep fewer rows or features.",
        )
        x.resize(len(y), width)
        sets.append(checked(x, whole_as_integers(y), str(file)))
    return from_arrays(sets[0], sets[1] if test_path else None)
