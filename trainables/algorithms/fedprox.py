from dataclasses import dataclass

from ..errors import require
from .local_sgd import Local, LocalSGD


@dataclass(kw_only=True)
class FedProx(LocalSGD):
    """y <- y - eta (g(y) + mu (y - x))"""

    mu: float = 0.1

    poolable_steps = 1
    ignores_idle_weights = True

    def __post_init__(self) -> None:
        require(self.mu >= 0, "mu must not be negative.")

    def step(self, local: Local) -> None:
        gradient = local.gradient(local.model)
        local.model.lerp_(local.start, self.mu * local.stepsize)
        gradient(local.model, -local.stepsize)
