"""CIFAR-10, MNIST and Fashion-MNIST: downloaded once through torchvision, or read from a given path."""

import gzip
import os
import socket
import tarfile
import tempfile
import zlib
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np

from ..errors import InputError, require
from .dataset import Array, Data, Samples
from .images import balanced_rows, channel_standard

_DIGITS = tuple("0123456789")
_CLOTHES = (*"T-shirt Trouser Pullover Dress Coat Sandal Shirt Sneaker Bag".split(), "Ankle boot")  # noqa: SIM905
_BY_255 = np.zeros(1), np.full(1, 1 / 255)


def cifar10(
    *, path: Path | None = None, samples: int | None = None, test_samples: int | None = None, seed: int = 0
) -> Data:
    """32x32 colour images of 10 classes, standardized per channel."""
    sets, classes = _read_cifar(path or _download("CIFAR10"))
    train, test = _subsets(sets, samples, test_samples, seed)
    return Data(train, test, classes, standardize=channel_standard(train.x))


def mnist(
    *, path: Path | None = None, samples: int | None = None, test_samples: int | None = None, seed: int = 0
) -> Data:
    """28x28 grey digits, as pixels / 255."""
    train, test = _subsets(_read_mnist(path, "MNIST"), samples, test_samples, seed)
    return Data(train, test, _DIGITS, standardize=_BY_255)


def fashion_mnist(
    *, path: Path | None = None, samples: int | None = None, test_samples: int | None = None, seed: int = 0
) -> Data:
    """28x28 grey clothes, as pixels / 255."""
    train, test = _subsets(_read_mnist(path, "FashionMNIST"), samples, test_samples, seed)
    return Data(train, test, _CLOTHES, standardize=_BY_255)


def _subsets(sets: list[Samples], samples: int | None, test_samples: int | None, seed: int) -> list[Samples]:
    train, test = sets
    rows = (
        balanced_rows(train.y, samples, seed, "samples"),
        balanced_rows(test.y, test_samples, seed, "test_samples"),
    )
    return [Samples(whole.x[some], whole.y[some]) for whole, some in zip(sets, rows, strict=True)]


def _download(name: str) -> Path:
    """The cached torchvision root of a data set. It appears only once it is complete."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedsweep" / name
    if root.is_dir():
        return root
    from torchvision import datasets

    patience = socket.getdefaulttimeout()
    socket.setdefaulttimeout(10)  # torchvision would wait for ever behind a firewall that drops packets.
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            getattr(datasets, name)(Path(scratch, name), download=True)
            with suppress(OSError):  # Another sweep got there first.
                Path(scratch, name).rename(root)
    except (OSError, RuntimeError, HTTPException) as error:
        raise InputError(
            f"data: {name} could not be downloaded ({' '.join(str(error).split())}). "
            "Check the network, or set `data.path` to a copy."
        ) from None
    finally:
        socket.setdefaulttimeout(patience)
    return root


def _read_cifar(path: Path) -> tuple[list[Samples], tuple[str, ...]]:
    require(path.exists(), f"data.path: {path} does not exist.")
    archive = path if path.is_file() else path / "cifar-10-python.tar.gz"
    folders = [folder for folder in (path, path / "cifar-10-batches-py") if (folder / "test_batch").is_file()]
    problem = (
        f"data.path: {path} does not hold an intact CIFAR-10. Give cifar-10-python.tar.gz, its extracted "
        "folder, or the folder above either. For folders of images, use `data.name: image_folder`."
    )
    require(folders or archive.is_file(), problem)
    from torchvision.datasets import CIFAR10

    class Here(CIFAR10):  # type: ignore[misc]
        base_folder = ""

    try:
        with tempfile.TemporaryDirectory() as scratch:
            if not folders:
                with tarfile.open(archive) as tar:
                    tar.extractall(scratch, filter="data")
                folders = [Path(scratch, CIFAR10.base_folder)]
            # The batches are pickles. torchvision opens them only if they have the published checksums.
            sets = [Here(folders[0], train=train) for train in (True, False)]
    except (RuntimeError, OSError, EOFError, tarfile.TarError, zlib.error):
        raise InputError(problem) from None
    return [Samples(s.data.transpose(0, 3, 1, 2), np.array(s.targets)) for s in sets], tuple(sets[0].classes)


def _read_mnist(path: Path | None, name: str) -> list[Samples]:
    path = path or _download(name)
    require(path.is_dir(), f"data.path: {path} is not a folder. Give the folder of the four idx files.")
    sets = []
    for split in ("train", "t10k"):
        x, y = (
            _read_idx(path, name, f"{split}-{part}") for part in ("images-idx3-ubyte", "labels-idx1-ubyte")
        )
        require(
            x.ndim == 3 and y.shape == x.shape[:1] and (y < 10).all(),
            f"data.path: the {split} images and labels in {path} are not those of {name}.",
        )
        sets.append(Samples(x[:, None], y.astype(np.int64)))
    return sets


def _read_idx(path: Path, name: str, stem: str) -> Array:
    spellings = (stem, f"{stem}.gz", stem.replace("-idx", ".idx"))
    places = [folder / file for folder in (path / name / "raw", path / "raw", path) for file in spellings]
    file = next(filter(Path.is_file, places), None)
    if file is None:
        raise InputError(
            f"data.path: {path} has no {stem} or {stem}.gz. Give the folder of the four idx files."
        )
    try:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        shape = np.frombuffer(content, ">u4", content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        raise InputError(f"{file}: the file is damaged ({error}). Fetch it again.") from None
