from dataclasses import dataclass

import torch
from torch import Tensor

from ..federation import Federation
from ..problems.problem import Problem
from .local_sgd import Local, LocalSGD, State


@dataclass(kw_only=True)
class AveragedSGD(LocalSGD):
    """Local SGD that also keeps xhat, the iterate that the convex bound is about.

    xhat is the weighted mean of the node mean over steps t = 0..T-1. A round's first and last step
    weigh 1 and the others c. Every round weighs the same, so xhat is the mean of the rounds' means.
    """

    similarity: float = 0.0

    sends = 2

    def prepare(self, problem: Problem, federation: Federation, local_steps: int) -> None:
        super().prepare(problem, federation, local_steps)
        self.weights = [1, *[self.similarity] * (local_steps - 2), 1]

    def server_state(self, model: Tensor) -> State:
        return {"average": model.clone(), "rounds": torch.zeros_like(model[:, :1])}

    def messages(self, nodes: int, phases: list[int]) -> int:
        return 2 * nodes  # xhat is a measurement, not part of the method.

    def begin(self, local: Local) -> None:
        super().begin(local)
        local.scratch["trail"] = torch.zeros_like(local.model)

    def step(self, local: Local) -> None:
        local.scratch["trail"].add_(local.model, alpha=self.weights[local.step % len(self.weights)])
        super().step(local)

    def send(self, local: Local) -> list[Tensor]:
        return [*super().send(local), local.scratch["trail"].div_(sum(self.weights))]

    def update(self, server: State, sums: list[Tensor], phase: int) -> None:
        super().update(server, sums, phase)
        server["average"].lerp_(sums[1], 1 / server["rounds"].add_(1))
