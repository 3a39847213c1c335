"""What `problem: NAME` stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..data.dataset import Data, Task
from ..errors import require
from .linear import StronglyConvexPerceptron
from .pca import PCA
from .problem import Problem
from .quadratic import Quadratic, parabolas, tridiagonal


@dataclass(frozen=True)
class Instance:
    make: Callable[..., Problem]
    """(data, *, dtype, device) -> Problem"""
    data: Data | None = None
    """The nodes' data, where the problem fixes it."""
    task: Task = "any"
    exact: bool = True
    """Whether every step takes all of a node's samples."""


def tridiagonal_ridge(*, nodes: int = 5, block: int = 4, mu: float = 2e-4) -> Instance:
    """The instance on which a constant stepsize misses the optimum (Li et al., arXiv 1907.02189)."""
    require(nodes >= 1 and block >= 1 and mu >= 0, "nodes and block must be positive, and mu not negative.")
    require(nodes**3 * block**2 <= 10**7, "the nodes' matrices may hold at most 10 million numbers.")
    return Instance(partial(Quadratic, start=0.0), tridiagonal(nodes, block, mu))


def convex_lower_bound(*, horizon: int = 10, smoothness: float = 1.0) -> Instance:
    """Of 4R nodes one has L x^2 / 2 and the rest 0. After R = `horizon` rounds, f >= KL / 16T."""
    require(1 <= horizon <= 25_000 and smoothness > 0, "horizon is 1 to 25,000, and smoothness positive.")
    return Instance(partial(Quadratic, start=1.0), parabolas([smoothness] + [0.0] * (4 * horizon - 1)))


def non_convex_lower_bound(*, smoothness: float = 1.0) -> Instance:
    """f_1 = L x^2 / 2 and f_2 = -L x^2 / 4: no stepsize from 2 / LK to 1 / L converges."""
    require(smoothness > 0, "smoothness must be positive.")
    return Instance(partial(Quadratic, start=1.0), parabolas([smoothness, -smoothness / 2]))


def strongly_convex_perceptron(*, mu: float = 0.1) -> Instance:
    require(mu > 0, "mu must be positive.")
    return Instance(partial(StronglyConvexPerceptron, mu=mu), task="classes", exact=False)


def pca(*, components: int = 5) -> Instance:
    require(components >= 1, "components must be at least 1.")
    return Instance(partial(PCA, components=components))


PROBLEMS: dict[str, Callable[..., Instance]] = {
    "tridiagonal_ridge": tridiagonal_ridge,
    "convex_lower_bound": convex_lower_bound,
    "non_convex_lower_bound": non_convex_lower_bound,
    "strongly_convex_perceptron": strongly_convex_perceptron,
    "pca": pca,
}
