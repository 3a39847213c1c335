"""A generated input for each data reader. Each function writes one, and returns the reader's arguments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import dump_svmlight_file

Arguments = dict[str, Any]


def _table(rows: int) -> pd.DataFrame:
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 20)).round(6)).add_prefix("x")
    return features.assign(label=np.arange(rows) % 10)


def _pixels(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def csv(folder: Path, rows: int) -> Arguments:
    _table(rows).to_csv(path := folder / "data.csv", index=False)
    return {"path": path, "label": "label"}


def parquet(folder: Path, rows: int) -> Arguments:
    _table(rows).to_parquet(path := folder / "data.parquet")
    return {"path": path, "label": "label"}


def npz(folder: Path, rows: int) -> Arguments:
    table = _table(rows)
    np.savez(path := folder / "data.npz", y=table.pop("label"), x=table)
    return {"path": path}


def libsvm(folder: Path, rows: int) -> Arguments:
    table, path = _table(rows), folder / "data.libsvm"
    labels = table.pop("label")
    dump_svmlight_file(table.to_numpy(copy=True), labels.to_numpy(copy=True), str(path), zero_based=False)
    return {"path": path}


def image_folder(folder: Path, images: int) -> Arguments:
    for number, pixels in enumerate(_pixels(images, 32, 32, 3)):
        (kind := folder / "train" / f"class {number % 10}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(kind / f"{number}.jpg")
    return {"path": folder}


def mnist(folder: Path, images: int) -> Arguments:
    for split, count in ("train", images), ("t10k", 10):
        for kind, array in ("images", _pixels(count, 28, 28)), ("labels", _pixels(count) % 10):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            (folder / f"{split}-{kind}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())
    return {"path": folder}


INPUTS: dict[Callable[[Path, int], Arguments], int] = {
    csv: 10_000,
    parquet: 10_000,
    npz: 10_000,
    libsvm: 10_000,
    image_folder: 1000,
    mnist: 6000,
}
"""The samples in the smaller input."""
