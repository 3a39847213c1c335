from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import require
from .local_sgd import LocalSGD, State


@dataclass(kw_only=True)
class ServerAdam(LocalSGD):
    """x <- x + eta_g m / (sqrt(v) + tau), where m and v are running means of D and D^2.

    D is the mean change of the nodes. m starts at 0 and v at tau^2, and there is no bias correction.
    """

    server_stepsize: float = 0.1
    beta1: float = 0.9
    beta2: float = 0.99
    tau: float = 1e-3

    poolable_steps = 1
    ignores_idle_weights = True

    def __post_init__(self) -> None:
        require(self.server_stepsize > 0 and self.tau > 0, "server_stepsize and tau must be positive.")
        require(
            0 <= self.beta1 < 1 and 0 <= self.beta2 < 1, "beta1 and beta2 must be at least 0 and below 1."
        )

    def server_state(self, model: Tensor) -> State:
        return {"mean": torch.zeros_like(model), "square": torch.full_like(model, self.tau**2)}

    def update(self, server: State, sums: list[Tensor], phase: int) -> None:
        mean = server["mean"].lerp_(sums[0], 1 - self.beta1)
        square = server["square"].lerp_(sums[0].square(), 1 - self.beta2)
        server["model"].addcdiv_(mean, square.sqrt().add_(self.tau), value=self.server_stepsize)
