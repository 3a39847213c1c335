from dataclasses import dataclass

import torch

from fedsweep import Local, LocalSGD


@dataclass
class LocalMomentum(LocalSGD):
    """v <- beta v + g(y) and y <- y - eta v, where each node keeps its v from round to round."""

    beta: float = 0.9

    def node_state(self, model: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"velocity": torch.zeros_like(model)}

    def step(self, local: Local) -> None:
        velocity = local.memory["velocity"].mul_(self.beta)
        local.gradient(local.model)(velocity, torch.ones_like(local.stepsize))
        local.model -= local.stepsize * velocity
