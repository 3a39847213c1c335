"""Targets as a source gives them, turned into what the loss needs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..errors import require
from .dataset import Array, Data, Samples, Task

MAX_CLASSES = 2**18
_USE_MSE = "For regression, use `loss: mse`."


def prepare_targets(data: Data, task: Task) -> Data:
    """`data` with C-contiguous arrays, and with class numbers or real targets as `task` asks."""
    require(
        task == "any" or data.train.y.size,
        "data: the samples have no targets, and the loss needs them. For a table, name their column with "
        "`label`.",
    )
    data = {"classes": _as_classes, "values": _as_values, "any": _as_given}[task](data)
    return data.map(lambda each: Samples(np.ascontiguousarray(each.x), np.ascontiguousarray(each.y)))


def _convert(data: Data, convert: Callable[[Array], Array], classes: tuple[str, ...] = ()) -> Data:
    return replace(data.map(lambda each: Samples(each.x, convert(each.y))), classes=classes)


def _is_text(data: Data) -> bool:
    return any(samples.y.dtype.kind == "U" for samples in data.sets)


def _distinct(data: Data) -> Array:
    return np.unique(np.concatenate([np.unique(samples.y) for samples in data.sets]))


def _as_classes(data: Data) -> Data:
    if data.classes:
        return data
    if data.train.y.shape[1:] == (1,):
        data = _convert(data, np.ravel)
    if _is_text(data):
        return _renumbered(data)
    labels = _distinct(data).astype(np.float64)
    broken = labels[labels % 1 != 0]
    require(not len(broken), f"data: targets such as {broken[:3].tolist()} are not classes. {_USE_MSE}")
    if all(_is_one_hot(samples.y, data.indexed) for samples in data.sets):
        return _convert(data, lambda y: y.argmax(1), tuple(map(str, range(data.train.y.shape[1]))))
    if labels[0] >= 0 and (data.indexed or data.train.y.ndim > 1):
        require(labels[-1] < MAX_CLASSES, f"data: {labels[-1]:.0f} is too large for a class. {_USE_MSE}")
        return _numbered(data, int(labels[-1]) + 1)
    return _renumbered(data)


def _is_one_hot(y: Array, indexed: bool) -> bool:
    sequences = indexed and y.dtype.kind in "iu"
    return y.ndim == 2 and not sequences and bool((y >= 0).all() and (y.sum(1) == 1).all())


def _numbered(data: Data, count: int) -> Data:
    return _convert(data, lambda y: y.astype(np.int64, copy=False), tuple(map(str, range(count))))


def _renumbered(data: Data) -> Data:
    """Labels in sorted order become 0, 1, ..., so that -1/+1, 1/2 and no/yes all mean the same."""
    y = data.train.y
    require(y.ndim == 1, "data: with several targets a sample, each must be a class number from 0.")
    labels = np.unique(y)
    require(
        len(labels) <= min(max(20, len(y) // 2), MAX_CLASSES),
        f"data: {len(labels):,} different labels among {len(y):,} samples do not look like classes. "
        f"Check `label`. {_USE_MSE}",
    )
    if data.test is not None:
        unknown = sorted(set(data.test.y.tolist()) - set(labels.tolist()))
        require(
            not unknown,
            f"data: the test labels {unknown[:5]} are not among the training labels {labels[:10].tolist()}. "
            "Spell them alike in both sets.",
        )
    names = labels if labels.dtype.kind == "U" else [int(label) for label in labels]
    return _convert(data, lambda y: np.searchsorted(labels, y), tuple(map(str, names)))


def _as_values(data: Data) -> Data:
    """Classes become -1/+1 where there are two, and one-hot rows where there are more."""
    if len(data.classes) == 2:
        return _convert(data, lambda y: 2.0 * y[:, None] - 1)
    if data.classes:
        return _convert(data, lambda y: (y[:, None] == np.arange(len(data.classes))).astype(np.float32))
    require(
        not _is_text(data),
        f"data: the targets are text, such as {data.train.y.item(0)!r}, and this loss needs numbers. "
        "Check `label`, or use `loss: cross_entropy`.",
    )
    return _convert(data, lambda y: (y if y.dtype.kind == "f" else y.astype(np.float64)).reshape(len(y), -1))


def _as_given(data: Data) -> Data:
    if data.classes or not data.train.y.size:
        return data
    if _is_text(data):
        return _as_classes(data)
    if any(samples.y.dtype.kind == "f" for samples in data.sets):
        return _convert(data, lambda y: y if y.dtype.kind == "f" else y.astype(np.float64))
    labels = _distinct(data).astype(np.int64)
    count = int(labels[-1]) + 1
    # A vocabulary may have unused tokens. One number a sample with gaps is more likely a count or a price.
    plain = count == len(labels) or (data.indexed and data.train.y.ndim > 1)
    if labels[0] >= 0 and plain and count <= MAX_CLASSES:
        return _numbered(data, count)
    return _convert(data, lambda y: y.astype(np.int64 if data.indexed else np.float64, copy=False))
