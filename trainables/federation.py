"""The nodes: which samples each holds, and its weight in the objective."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .data.dataset import Array
from .randomness import Purpose, keys


class Federation:
    def __init__(self, parts: Sequence[Array], *, equal: bool) -> None:
        self.rows = np.concatenate(parts).astype(np.int64)
        """Every node's samples, one node after the other: the pooled training data."""
        self.sizes = np.array([len(part) for part in parts])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.weights = np.full(len(parts), 1 / len(parts)) if equal else self.sizes / self.sizes.sum()
        """p_i"""

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def cumulative_weights(self) -> Array:
        return np.cumsum(self.weights)

    @cached_property
    def row_weights(self) -> Array:
        """The weight of each of `rows` in the objective, the sum of p_i f_i."""
        return np.repeat(self.weights / np.maximum(self.sizes, 1), self.sizes)

    def sample_weights(self, samples: int) -> Array:
        """The same for each sample of the data set, which may be held by several nodes or by none."""
        return np.bincount(self.rows, self.row_weights, samples)

    def everything(self, nodes: Array) -> Array:
        """All samples of nodes that hold equally many: [node] -> [node, sample]."""
        rows: Array = self.rows[self.starts[nodes, None] + np.arange(self.sizes[nodes[0]])]
        return rows

    def minibatches(self, seeds: Array, nodes: Array, steps: Array, size: int) -> Array:
        """Uniform draws with replacement: [step, seed, node, sample]."""
        at = seeds[:, None, None], nodes[:, None], steps[:, None, None, None], np.arange(size)
        places = keys(Purpose.MINIBATCH, *at) % self.sizes[nodes, None].astype(np.uint64)
        rows: Array = self.rows[self.starts[nodes, None] + places.astype(np.int64)]
        return rows
