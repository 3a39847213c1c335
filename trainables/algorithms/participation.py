"""Which nodes take part in a round, and how their results count (Li et al., arXiv 1907.02189)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..data.dataset import Array
from ..federation import Federation

Scheme = Literal["I", "II", "transformed_II", "original", "renormalized"]


@dataclass(frozen=True)
class Draw:
    """The server's change is `growth * x + sum of shares_i * (y_i - x)` over `nodes`, which ascend."""

    nodes: Array
    shares: Array
    rates: Array | None = None
    """Each node's factor on the stepsize."""
    growth: float = 0.0


def pick(scheme: Scheme, federation: Federation, count: int, rng: np.random.Generator) -> Array:
    """Scheme I draws by weight with replacement; the others draw distinct nodes uniformly."""
    if scheme == "I":
        cumulative = federation.cumulative_weights
        return np.asarray(np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right"))
    return rng.choice(len(federation), count, replace=False, shuffle=False)


def weigh(scheme: Scheme, weights: Array, picked: Array) -> Draw:
    n, m = len(weights), len(picked)
    nodes, repeats = np.unique(picked[weights[picked] > 0], return_counts=True)
    p = weights[nodes]
    match scheme:
        case "I":
            return Draw(nodes, repeats / m)
        case "II":
            return Draw(nodes, n / m * p, growth=n / m * p.sum() - 1)
        case "transformed_II":
            return Draw(nodes, repeats / m, rates=n * p)
        case "original":
            return Draw(nodes, p)
        case "renormalized":
            return Draw(nodes, p / p.sum())
