from dataclasses import dataclass

import torch
from torch import Tensor

from .local_sgd import Local, LocalSGD, State


@dataclass(kw_only=True)
class Scaffold(LocalSGD):
    """y <- y - eta (g(y) + c - c_i), then c_i <- c_i - c + (x - y) / (sum of the stepsizes taken).

    This is SCAFFOLD's option II. c stays the weighted mean of all c_i, also of nodes that sat out.
    """

    sends = 2
    ignores_idle_weights = True

    def server_state(self, model: Tensor) -> State:
        return {"control": torch.zeros_like(model)}

    def node_state(self, model: Tensor) -> State:
        return {"control": torch.zeros_like(model)}

    def begin(self, local: Local) -> None:
        super().begin(local)
        local.memory["control"] -= local.server["control"]  # c_i - c, until `send` completes it
        local.scratch["stepsizes"] = torch.zeros_like(local.stepsize)

    def step(self, local: Local) -> None:
        super().step(local)
        local.model.addcmul_(local.memory["control"], local.stepsize)
        local.scratch["stepsizes"] += local.stepsize

    def send(self, local: Local) -> list[Tensor]:
        (change,) = super().send(local)
        mean_step = change / -local.scratch["stepsizes"]
        local.memory["control"] += mean_step
        return [change, mean_step.sub_(local.server["control"]).mul_(local.importance)]

    def update(self, server: State, sums: list[Tensor], phase: int) -> None:
        super().update(server, sums, phase)
        server["control"] += sums[1]
