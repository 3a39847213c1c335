"""Stepsizes and bounds from the theorems of Qin et al. (arXiv 2201.12719) and Li et al. (1907.02189)."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .algorithms.averaged_sgd import AveragedSGD
from .algorithms.local_sgd import LocalSGD
from .data.dataset import Array
from .errors import require
from .federation import Federation
from .problems.problem import Constants


@dataclass(frozen=True)
class Theorem:
    theorem: Literal["strongly_convex", "convex", "non_convex", "fedavg"]
    L: float = 0.0
    mu: float = 0.0
    rho: float = 0.0
    """L, mu and rho are 0 until they are given or `completed` from the problem."""
    c: float = 0.0
    """The similarity of the nodes. 0 is always valid."""

    def completed(self, known: Constants) -> "Theorem":
        full = replace(
            self,
            L=self.L or known.smoothness or 0,
            mu=self.mu or known.convexity or 0,
            rho=self.rho or known.growth or 0,
        )
        needs = {"strongly_convex": "L mu", "convex": "L", "non_convex": "L rho", "fedavg": "L mu"}
        for name in needs[self.theorem].split():
            cure = f"Give it, as in stepsize.{name}=1."
            require(
                getattr(full, name) > 0, f"the theorem needs {name} > 0, unknown for this problem. {cure}"
            )
        require(full.mu <= full.L, f"mu = {full.mu:g} cannot exceed L = {full.L:g}.")
        require(self.theorem != "convex" or full.mu >= 0, "a node of this problem is not convex.")
        require(
            self.theorem == "fedavg" or known.interpolates is not False,
            "this theorem needs one point that minimizes every sample's loss, and this problem has none.",
        )
        return full

    def stepsize(self, k: int) -> float:
        match self.theorem:
            case "strongly_convex":
                return 1 / self.L
            case "convex":
                return 1 / (2 * self.L)
            case "non_convex":
                return 1 / (3 * k * self.L * self.rho)
            case "fedavg":
                return 2 / (self.mu * self._gamma(k))

    def _gamma(self, k: int) -> float:
        return max(8 * self.L / self.mu, k)

    def algorithm(self, given: LocalSGD, federation: Federation, k: int) -> LocalSGD:
        """The algorithm as the theorem has it. Refuses one that it does not cover."""
        if self.theorem == "fedavg":
            require(type(given) is LocalSGD and given.decay == "none", "the theorem sets fedavg's own decay.")
            return replace(given, decay="step", gamma=self._gamma(k))
        require(given == LocalSGD(), "the theorem is about plain local_sgd. Remove `algorithm`.")
        equal = np.ptp(federation.weights) == 0 and federation.sizes.all()
        require(equal, "the theorem needs `weights: equal` and data on every node.")
        require(k >= 2 or self.theorem == "strongly_convex", "the theorem needs local_steps of 2 or more.")
        return AveragedSGD(similarity=self.c) if self.theorem == "convex" else given

    def bound(self, k: int, steps: int, squared_distance: Array, gap: Array) -> Array:
        """The bound after T = `steps`, from |x_0 - x*|^2 and f(x_0) - f*. It is NaN where it has none."""
        t = steps or np.nan
        if self.theorem == "strongly_convex":
            return (1 - self.mu / self.L) ** steps * squared_distance
        if self.theorem == "convex":
            return 2 * k * self.L * squared_distance / (self.c * k * t + 2 * (1 - self.c) * t)
        return 27 * k * self.L * self.rho * gap / t
