from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import require
from .local_sgd import LocalSGD, State


@dataclass(kw_only=True)
class ServerMomentum(LocalSGD):
    """m <- beta m + D and x <- x + eta_g m, where D is the mean change of the nodes."""

    server_stepsize: float = 1.0
    beta: float = 0.9

    poolable_steps = 1
    ignores_idle_weights = True

    def __post_init__(self) -> None:
        require(self.server_stepsize > 0, "server_stepsize must be positive.")
        require(0 <= self.beta < 1, "beta must be at least 0 and below 1.")

    def server_state(self, model: Tensor) -> State:
        return {"momentum": torch.zeros_like(model)}

    def update(self, server: State, sums: list[Tensor], phase: int) -> None:
        momentum = server["momentum"].mul_(self.beta).add_(sums[0])
        server["model"].add_(self.direction(momentum, sums[0]), alpha=self.server_stepsize)

    def direction(self, momentum: Tensor, change: Tensor) -> Tensor:
        return momentum


@dataclass(kw_only=True)
class ServerNesterov(ServerMomentum):
    """The same m, and x <- x + eta_g (D + beta m): the outer step of DiLoCo."""

    server_stepsize: float = 0.7

    poolable_steps = 1
    ignores_idle_weights = True

    def direction(self, momentum: Tensor, change: Tensor) -> Tensor:
        return change.add(momentum, alpha=self.beta)
