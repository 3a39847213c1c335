import math
from dataclasses import dataclass

from .local_sgd import Local, LocalSGD


@dataclass(kw_only=True)
class MinibatchSGD(LocalSGD):
    """y <- y - eta g(x): all K gradients are taken at the server's model.

    They are summed, not averaged, so that a stepsize means what it means to Local SGD.
    """

    poolable_steps = math.inf
    ignores_idle_weights = True

    def step(self, local: Local) -> None:
        local.gradient(local.start)(local.model, -local.stepsize)
