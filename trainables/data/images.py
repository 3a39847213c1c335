"""Images from a folder per class, decoded once into bytes."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError, require
from .dataset import Array, Data, Samples

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_BYTES = 8 * 2**30
_IMAGE_FILE = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|ppm|pgm)$", re.IGNORECASE)
_THREADS_FROM = 8192
"""The size of file from which decoding, which lets other threads run, outweighs Python's own work."""
_ORIENTATION = 0x0112


def image_folder(
    *,
    path: Path,
    size: int | None = None,
    samples: int | None = None,
    test_samples: int | None = None,
    seed: int = 0,
) -> Data:
    """`path` holds a folder per class, or train/ and test/ that do. `size` scales and crops to a square."""
    require(path.is_dir(), f"data.path: {path} is not a folder.")
    require(size is None or 1 <= size <= 4096, f"data.size: must be from 1 to 4096, not {size}.")
    folders = {name.lower(): path / name for name in _visible(path)}
    splits = [path]
    if root := folders.get("train") or folders.get("training"):
        tests = [
            folders[name] for name in ("test", "testing", "val", "valid", "validation") if name in folders
        ]
        splits = [root, *tests[:1]]
    listings = [_listing(split) for split in splits]
    classes = list(listings[0])
    files: list[str] = []
    labels: list[Array] = []
    for split, listing, count in zip(splits, listings, (samples, test_samples), strict=False):
        unknown = sorted(listing.keys() - classes)
        require(not unknown, f"{split}: the classes {unknown[:5]} are not in {splits[0]}. Name them alike.")
        y = np.repeat([classes.index(name) for name in listing], [len(found) for found in listing.values()])
        rows = balanced_rows(y, count, seed, "test_samples" if labels else "samples")
        every = [file for found in listing.values() for file in found]
        files += [every[row] for row in rows]
        labels.append(y[rows])
    x = _decode(files, size)
    train, *test = map(Samples, np.split(x, [len(labels[0])]), labels)
    return Data(train, test[0] if test else None, tuple(classes), standardize=channel_standard(train.x))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def _visible(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and _is_visible(entry.name))


def _listing(split: Path) -> dict[str, list[str]]:
    """The image files of each class, at any depth. A folder without images is no class."""
    listing: dict[str, list[str]] = {}
    for name in _visible(split):
        for folder, inner, files in os.walk(split / name, followlinks=True):
            inner[:] = sorted(filter(_is_visible, inner))
            require(
                "train" not in inner,
                f"data.path: {folder} has train/ inside, so it is no class. Give that folder as `path`.",
            )
            for file in sorted(filter(_is_visible, files)):
                if _IMAGE_FILE.search(file):
                    listing.setdefault(name, []).append(f"{folder}{os.sep}{file}")
    require(listing, f"data.path: {split} has no folders of images. Keep each image as CLASS/NAME.jpg in it.")
    return listing


def balanced_rows(y: Array, count: int | None, seed: int, key: str) -> Array:
    """`count` rows in order, as equally from each class as it has samples. A larger count only adds rows."""
    if count is None:
        return np.arange(len(y))
    require(
        1 <= count <= len(y), f"data.{key}: must be from 1 to {len(y):,}, the size of the set, not {count}."
    )
    require(seed >= 0, f"data.seed: must be 0 or more, not {seed}.")
    shuffled = np.random.default_rng(seed).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    turn = np.arange(len(y)) - np.searchsorted(y[by_class], y[by_class])
    return np.sort(by_class[np.argsort(turn, kind="stable")[:count]])


def channel_standard(x: Array) -> tuple[Array, Array]:
    """(mean, 1 / deviation) of each channel of byte images, as [channel, 1, 1]. Integer sums are exact."""
    count = x.size // x.shape[1]
    mean = x.sum((0, 2, 3), np.int64) / count
    variance = np.einsum("nchw,nchw->c", x, x, dtype=np.int64) / count - mean**2
    return mean[:, None, None], np.where(variance > 0, variance, 1)[:, None, None] ** -0.5


def pixels(image: "Image", size: int | None = None) -> Array:
    """The image as a viewer shows it, upright and on white: bytes [1 or 3, height, width]."""
    from PIL import Image, ImageOps

    if size:
        image.draft(None, (size, size))  # A large JPEG decodes several times faster at a reduced scale.
    if image.getexif().get(_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    require(image.mode != "F", "its pixels are floats of unknown range")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) // 256).clip(0, 255).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    if size and image.size != (size, size):
        image = ImageOps.fit(image, (size, size))
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1).transpose(2, 0, 1)


def _read(file: str, size: int | None) -> Array:
    from PIL import Image

    try:
        with Image.open(file) as image:
            return pixels(image, size)
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise InputError(f"{file}: cannot be read as an image: {error}. Replace or remove it.") from None


def _decode(files: Sequence[str], size: int | None) -> Array:
    """[image, channel, height, width], with one channel only where every image is grey."""
    shape = _read(files[0], size).shape
    require(
        len(files) * 3 * shape[1] * shape[2] <= MAX_BYTES,
        f"data: {len(files):,} images of {shape[2]}x{shape[1]} pixels pass the limit of "
        f"{MAX_BYTES >> 30} GiB. Give a smaller `size`, or `samples`.",
    )
    x = np.zeros((len(files), *shape), np.uint8)
    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        each = threads.map if Path(files[0]).stat().st_size >= _THREADS_FROM else map
        for row, image in enumerate(each(_read, files, repeat(size))):
            if image.shape[1:] != shape[1:]:
                break
            if len(image) > x.shape[1]:
                x = x.repeat(3, axis=1)
            x[row] = image
        else:
            return x
    finally:
        threads.shutdown(cancel_futures=True)
    return _decode(files, _typical_size(files))


def _typical_size(files: Sequence[str]) -> int:
    """The median shorter side of some images spread over the set, and at most ImageNet's usual 224."""
    sides = [min(_read(file, None).shape[1:]) for file in files[:: len(files) // 25 + 1]]
    return min(int(np.median(sides)), 224)
