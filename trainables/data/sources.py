"""Every built-in source of data, by its name in a spec. A source's keyword parameters are its keys."""

from collections.abc import Callable

from . import arrayfiles, generated, images, published, tables
from .dataset import Data

SOURCES: dict[str, Callable[..., Data]] = {
    "hyperplane": generated.hyperplane,
    "synthetic": generated.synthetic,
    "spectrum": generated.spectrum,
    "cifar10": published.cifar10,
    "mnist": published.mnist,
    "fashion_mnist": published.fashion_mnist,
    "image_folder": images.image_folder,
    "csv": tables.csv,
    "parquet": tables.parquet,
    "npz": arrayfiles.npz,
    "libsvm": arrayfiles.libsvm,
}

SUFFIXES: dict[str, str] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".npz": "npz",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}
"""The source that reads a file given by its name alone."""
