"""Communication graphs, and the matrices that mix models along them."""

import math
from typing import Literal

import numpy as np

from ..data.dataset import Array
from ..errors import require

Graph = Literal["ring", "torus", "complete", "random"]


def named_edges(graph: Graph, nodes: int, probability: float, seed: int) -> Array:
    """[edge, 2]"""
    if graph in ("complete", "random"):
        pairs = np.column_stack(np.triu_indices(nodes, 1))
        return (
            pairs
            if graph == "complete"
            else pairs[np.random.default_rng(seed).random(len(pairs)) < probability]
        )
    rows = 1 if graph == "ring" else max(k for k in range(1, math.isqrt(nodes) + 1) if nodes % k == 0)
    require(
        graph == "ring" or rows > 1, f"a torus needs rows x columns nodes, and {nodes} is no such product."
    )
    grid = np.arange(nodes).reshape(rows, -1)
    return np.concatenate([np.stack([grid, np.roll(grid, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)])


def metropolis(edges: Array, nodes: int) -> Array:
    """W_ij = 1 / (1 + the greater degree of i and j) on each edge, and the rest on the diagonal."""
    require(((edges >= 0) & (edges < nodes)).all(), f"edges must join nodes from 0 to {nodes - 1}.")
    linked = np.zeros((nodes, nodes), bool)
    linked[edges[:, 0], edges[:, 1]] = linked[edges[:, 1], edges[:, 0]] = True
    np.fill_diagonal(linked, False)
    degree = linked.sum(1)
    mixing: Array = linked / (1 + np.maximum.outer(degree, degree))
    np.fill_diagonal(mixing, 1 - mixing.sum(1))
    return mixing


def check_mixing(mixing: Array) -> None:
    """Refuses a matrix under which the nodes would not keep their mean, or never come to agree."""
    require((mixing >= 0).all(), "the mixing matrix has a negative entry.")
    require(np.allclose(mixing, mixing.T, rtol=0, atol=1e-9), "the mixing matrix is not symmetric.")
    row = int(np.abs(mixing.sum(1) - 1).argmax())
    total = mixing[row].sum()
    require(abs(total - 1) < 1e-9, f"row {row} of the mixing matrix sums to {total:.12g}, not 1.")
    # Whether a walk from node 0 reaches each node in an even, and in an odd, number of hops.
    reached, front, hops = np.zeros((2, len(mixing)), bool), np.arange(len(mixing)) == 0, 0
    while front.any():
        reached[hops % 2] |= front
        hops += 1
        front = (mixing[front] > 0).any(0) & ~reached[hops % 2]
    lost = int(reached.any(0).argmin())
    require(reached.any(0).all(), f"the graph is disconnected: no path leads from node 0 to node {lost}.")
    require(reached.all(), "under this mixing matrix models swap for ever. Give its diagonal some weight.")
