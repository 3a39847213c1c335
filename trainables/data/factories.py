"""What a user's data factory returns, as a `Data`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from ..errors import InputError, require
from .dataset import Array, Data, Samples
from .images import channel_standard, pixels

_ACCEPTED = (
    "Return (x, y), a torch Dataset of (input, target) items, (train, test) or {'train': ..., 'test': ...} "
    "of those, or a list with one of those for each node."
)


def from_factory(value: object) -> Data:
    train, test = _split(value)
    owners = None
    if _is_per_node(train):
        parts = [_samples(part, f"node {node}") for node, part in enumerate(train)]
        owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        require(len(parts[-1]), "data: the last node has no samples. Leave it out, or put it earlier.")
    else:
        parts = [_samples(train, "the training set")]
    pooled = _pool(parts, "the training set")
    held_out = None
    if test is not None:
        sets = test if _is_per_node(test) else [test]
        held_out = _pool([_samples(part, "the test set") for part in sets], "the test set")
    data = replace(from_arrays(pooled, held_out), owners=owners, indexed=True)
    if all(isinstance(part, _Pictures) for part in parts if len(part)):
        return replace(data, standardize=channel_standard(data.train.x))
    return data


def from_arrays(train: Samples, test: Samples | None) -> Data:
    """Floats stay as they are, and integers become int64, except that byte images stay bytes in memory."""
    data = Data(train, test)
    _require_alike(data.sets, "the training and test sets")
    kind = np.result_type(*(samples.x.dtype for samples in data.sets))
    if kind == np.uint8 and train.x.ndim > 2:
        return replace(data, standardize=(np.zeros(1), np.ones(1)))
    kind = np.dtype(np.int64) if kind.kind in "iu" else np.promote_types(kind, np.float32)
    return data.map(lambda each: Samples(each.x.astype(kind, copy=False), each.y))


def checked(x: Any, y: Any, place: str) -> Samples:
    """Inputs and targets as arrays of equal length, with nothing missing. `y` may be None."""
    inputs = _array(x, f"the inputs of {place}")
    targets = np.empty((len(inputs), 0)) if y is None else _array(y, f"the targets of {place}")
    require(inputs.dtype.kind != "U", f"data: the inputs of {place} hold text. Turn it into numbers.")
    require(
        len(inputs) == len(targets),
        f"data: {place} has {len(inputs):,} inputs and {len(targets):,} targets. They must be as many.",
    )
    return Samples(inputs[:, None] if inputs.ndim == 1 and inputs.dtype.kind == "f" else inputs, targets)


class _Pictures(Samples):
    """Samples that came as PIL images."""


def _split(value: Any) -> tuple[Any, Any]:
    require(
        not (isinstance(value, list) and len(value) == 2 and all(isinstance(each, Subset) for each in value)),
        "data: two Subsets in a list, as from random_split, could be training and test sets or two nodes. "
        "Return tuple(...) for the first, or {'train': [...]} for the second.",
    )
    if isinstance(value, Mapping):
        require(
            "train" in value and set(value) <= {"train", "test"},
            f"data: the factory returned a dict with the keys {list(value)[:5]}. {_ACCEPTED}",
        )
        return value["train"], value.get("test")
    if isinstance(value, tuple) and len(value) == 2 and (_is_set(value[0]) or _is_per_node(value[0])):
        return value
    return value, None


def _is_per_node(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_set, value))


def _is_set(value: object) -> bool:
    """Whether this is one data set. Pairs of plain numbers, such as a row of two features, are not."""
    if isinstance(value, tuple) and len(value) == 2:
        return all(isinstance(part, list | None) or getattr(part, "ndim", 0) > 0 for part in value)
    return isinstance(value, Dataset | DataLoader)


def _samples(value: Any, place: str) -> Samples:
    if isinstance(value, DataLoader):
        raise InputError(f"data: {place} is a DataLoader. Return its `.dataset`: fedsweep draws the batches.")
    if isinstance(value, Dataset):
        return _items(value, place)
    if hasattr(value, "__array__") and getattr(value, "ndim", 0) > 1:
        return checked(value, None, place)
    found = f"data: {place} is a {type(value).__name__}"
    require(isinstance(value, tuple | list), f"{found}. {_ACCEPTED}")
    require(len(value) == 2, f"{found} of length {len(value)}. {_ACCEPTED}")
    return checked(value[0], value[1], place)


def _items(dataset: Any, place: str) -> Samples:
    from PIL.Image import Image

    stream = isinstance(dataset, IterableDataset)
    require(stream or hasattr(dataset, "__len__"), f"data: {place} is a Dataset without __len__. Add one.")
    xs: list[Any] = []
    ys, pictures = [], False
    for item in dataset if stream else (dataset[row] for row in range(len(dataset))):
        require(
            isinstance(item, tuple | list) and len(item) == 2,
            f"data: item {len(xs)} of {place} is a {type(item).__name__}, not a pair (input, target).",
        )
        pictures = isinstance(item[0], Image)
        xs.append(pixels(item[0]) if pictures else item[0])
        ys.append(item[1])
    samples = checked(xs, ys, place)
    return _Pictures(samples.x, samples.y) if pictures else samples


def _numpy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        dense = value.detach().cpu().to_dense()
        return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
    return value.toarray() if hasattr(value, "toarray") else value


def _array(value: Any, place: str) -> Array:
    try:
        array = np.asarray(list(map(_numpy, value)) if isinstance(value, list | tuple) else _numpy(value))
        if array.dtype.kind in "OST":  # A DataFrame of mixed columns, or a column of text.
            entries = array.astype(str).tolist() if array.dtype.kind == "S" else array.tolist()
            text = [isinstance(entry, str | bytes) for entry in array.flat]
            require(all(text) or not any(text), f"data: {place} mix text with numbers or missing values.")
            array = np.array(entries)
    except ValueError:
        raise InputError(f"data: {place} differ in shape. Pad, crop or resize them to one shape.") from None
    require(
        array.ndim and array.dtype.kind in "biufU",
        f"data: {place} are not an array of real numbers without gaps. {_ACCEPTED}",
    )
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        row = np.unravel_index(finite.argmin(), array.shape)[0]
        raise InputError(f"data: {place} hold NaN or infinity, first in sample {row}. Fill or drop it.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _require_alike(sets: list[Samples], place: str) -> None:
    require(sets and all(samples.x.size for samples in sets), f"data: no samples in {place}.")
    forms = {
        f"inputs {list(s.x.shape[1:])} with {'text ' * (s.y.dtype.kind == 'U')}targets {list(s.y.shape[1:])}"
        for s in sets
    }
    require(len(forms) == 1, f"data: the samples of {place} differ in shape: {' and '.join(sorted(forms))}.")


def _pool(parts: list[Samples], place: str) -> Samples:
    parts = [part for part in parts if len(part)]
    _require_alike(parts, place)
    if len(parts) == 1:
        return parts[0]
    return Samples(np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts]))
