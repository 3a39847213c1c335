"""Ways to deal the training samples to nodes. Each returns every node's sample indices; some may be empty."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from ..errors import InputError, require
from .dataset import Array, Data


def even(data: Data, nodes: int, rng: Generator) -> list[Array]:
    """Shuffled, in equal shares."""
    return np.array_split(rng.permutation(len(data.train)), nodes)


def contiguous(data: Data, nodes: int, rng: Generator) -> list[Array]:
    """Consecutive rows, in equal shares."""
    return np.array_split(np.arange(len(data.train)), nodes)


def single(data: Data, nodes: int, rng: Generator) -> list[Array]:
    """Node 0 holds everything."""
    return _by_owner(np.zeros(len(data.train), np.int64), nodes)


def slabs(data: Data, nodes: int, rng: Generator) -> list[Array]:
    """A node for each of the equally thick slabs parallel to the plane that labelled the samples."""
    if data.separator is None:
        raise InputError("partition: slabs needs `data: hyperplane`. For other data, use shards or labels.")
    distance = data.train.x @ data.separator
    planes = np.linspace(distance.min(), distance.max(), nodes + 1)
    return _by_owner(np.digitize(distance, planes[1:-1]), nodes)


def shards(data: Data, nodes: int, rng: Generator, *, rotate: bool = False) -> list[Array]:
    """Sorted by label and cut into equal shards. `rotate` first turns the sorted list by half a shard."""
    order = np.argsort(_ranks(data, "shards"), kind="stable")
    return np.array_split(np.roll(order, -(len(order) // (2 * nodes)) if rotate else 0), nodes)


def labels(
    data: Data,
    nodes: int,
    rng: Generator,
    *,
    per_node: int = 2,
    sizes: Literal["equal", "power_law"] = "equal",
) -> list[Array]:
    """Each node holds `per_node` classes, and the holders of a class share its samples."""
    members = _members(data, "labels", rng)
    count = len(members)
    require(1 <= per_node <= count, f"partition.per_node: must be from 1 to {count}, the number of classes.")
    require(
        nodes * per_node >= count,
        f"partition.per_node: {nodes} nodes with {per_node} each cannot hold all {count} classes. "
        "Raise it, or add nodes.",
    )
    held = _deal_classes(count, nodes, per_node, rng)
    weights = np.ones(nodes) if sizes == "equal" else _zipf(nodes, 1.0, rng)
    owners = np.empty(len(data.train), np.int64)
    for label, rows in enumerate(members):
        holders = np.flatnonzero((held == label).any(1))
        owners[rows] = np.repeat(holders, _shares(len(rows), weights[holders]))
    return _by_owner(owners, nodes)


def power_law(data: Data, nodes: int, rng: Generator, *, exponent: float = 1.0) -> list[Array]:
    """Shuffled, with the share of the r-th largest node proportional to r^-exponent."""
    require(0 <= exponent <= 10, f"partition.exponent: must be from 0 to 10, not {exponent}.")
    counts = _shares(len(data.train), _zipf(nodes, exponent, rng))
    return np.split(rng.permutation(len(data.train)), counts.cumsum()[:-1])


def dirichlet(data: Data, nodes: int, rng: Generator, *, alpha: float = 0.5) -> list[Array]:
    """Each class is spread over the nodes by a draw from Dirichlet(alpha). Less alpha is more skew."""
    require(1e-6 <= alpha <= 1e9, f"partition.alpha: must be from 1e-6 to 1e9, not {alpha}.")
    owners = np.empty(len(data.train), np.int64)
    for rows in _members(data, "dirichlet", rng):
        # A random offset rounds without bias. Fixed rounding would favour the same nodes in every class.
        points = (np.arange(len(rows)) + rng.random()) / len(rows)
        owners[rows] = np.digitize(points, rng.dirichlet(np.full(nodes, alpha)).cumsum()[:-1])
    return _by_owner(owners, nodes)


def natural(data: Data, nodes: int, rng: Generator) -> list[Array]:
    """The split that the data came with."""
    if data.owners is None:
        raise InputError(
            "partition: natural needs data that comes split: a table's `node` column, or a factory that "
            "returns one data set per node. Otherwise use `partition: even`."
        )
    count = int(data.owners.max()) + 1
    require(
        nodes == count, f"nodes: the data comes split over {count} nodes, not {nodes}. Set nodes: {count}."
    )
    return _by_owner(data.owners, nodes)


PARTITIONS: dict[str, Callable[..., list[Array]]] = {
    "even": even,
    "contiguous": contiguous,
    "slabs": slabs,
    "single": single,
    "shards": shards,
    "labels": labels,
    "power_law": power_law,
    "dirichlet": dirichlet,
    "natural": natural,
}


def from_function(function: Callable[..., Any], data: Data, nodes: int, rng: Generator) -> list[Array]:
    """The checked result of a user's `function(labels, nodes, rng)`. Nodes may share or leave out samples."""
    result = function(data.train.y.copy(), nodes, rng)
    wanted = f"partition: the function must return {nodes} lists of sample indices, one for each node"
    if isinstance(result, dict):
        require(set(result) == set(range(nodes)), f"{wanted}; a dict needs the keys 0 to {nodes - 1}.")
        result = [result[node] for node in range(nodes)]
    require(np.iterable(result), f"{wanted}, not {type(result).__name__}.")
    parts = list(result)
    require(len(parts) == nodes, f"{wanted}, and it returned {len(parts)}.")
    for node, part in enumerate(parts):
        try:
            rows = np.asarray(sorted(part) if isinstance(part, set | frozenset) else part)
        except ValueError:
            raise InputError(f"{wanted}; node {node} got nested lists.") from None
        require(
            rows.ndim == 1 and (rows.dtype.kind in "iu" or not len(rows)),
            f"{wanted}; node {node} got {rows.dtype} of shape {list(rows.shape)}.",
        )
        outside = rows[(rows < 0) | (rows >= len(data.train))]
        require(
            not len(outside),
            f"partition: node {node} got {outside[:3].tolist()}, but indices run from 0 to "
            f"{len(data.train) - 1}.",
        )
        parts[node] = rows.astype(np.int64)
    require(any(map(len, parts)), f"{wanted}, and all of them are empty.")
    return parts


def _by_owner(owners: Array, nodes: int) -> list[Array]:
    return np.split(np.argsort(owners, kind="stable"), np.bincount(owners, minlength=nodes).cumsum()[:-1])


def _ranks(data: Data, name: str) -> Array:
    """[sample]: the place of each sample's target among the distinct targets."""
    y = data.train.y.reshape(len(data.train), -1)
    require(y.size, f"partition: {name} needs labels, and the data has none. Use even or contiguous.")
    if y.shape[1] == 1:
        return np.unique(y.ravel(), return_inverse=True)[1]
    return np.unique(y, axis=0, return_inverse=True)[1].ravel()


def _members(data: Data, name: str, rng: Generator) -> list[Array]:
    """The shuffled sample indices of each class that occurs."""
    ranks = _ranks(data, name)
    count = int(ranks.max()) + 1
    require(
        (data.classes and data.train.y.ndim == 1) or count <= min(len(ranks) // 10, 1000),
        f"partition: {name} needs one class a sample, and the data has {count:,} different targets. "
        "Use shards, which sorts by target, or even.",
    )
    return [rng.permutation(rows) for rows in _by_owner(ranks, count)]


def _deal_classes(count: int, nodes: int, per_node: int, rng: Generator) -> Array:
    """[node, per_node] distinct classes, from one shuffled deck after another: all are held equally often."""
    dealt = np.empty(nodes * per_node + count, np.int64)
    for start in range(0, nodes * per_node, count):
        deck = rng.permutation(count)
        in_hand = np.isin(deck, dealt[start - start % per_node : start])
        dealt[start : start + count] = deck[np.argsort(in_hand, kind="stable")]
    return dealt[: nodes * per_node].reshape(nodes, per_node)


def _zipf(nodes: int, exponent: float, rng: Generator) -> Array:
    return (rng.permutation(nodes) + 1.0) ** -exponent


def _shares(total: int, weights: Array) -> Array:
    """Counts that sum to `total`: one each where there are enough, and the rest by `weights`."""
    least = int(total >= len(weights))
    ends = np.rint((total - least * len(weights)) * weights.cumsum() / weights.sum())
    counts: Array = least + np.diff(ends, prepend=0).astype(np.int64)
    return counts
