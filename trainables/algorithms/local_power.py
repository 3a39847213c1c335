from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..errors import require
from ..federation import Federation
from ..problems.pca import PCA, orthonormalize
from ..problems.problem import Problem
from .local_sgd import Local, LocalSGD, State


@dataclass(kw_only=True)
class LocalPower(LocalSGD):
    """Local power iteration (Li et al., arXiv 2002.08014).

    Phase 0: Z_i = Z, then K - 1 times Z_i = orth(M_i Z_i), and the first node's Z_1 is made known.
    Phase 1: Z = orth(sum p_i M_i Z_i D_i), where D_i aligns Z_i with Z_1.
    """

    align: Literal["none", "sign", "procrustes"] = "procrustes"
    halve: bool = False
    """Halve K after each round, down to 1."""

    has_stepsize = False

    def prepare(self, problem: Problem, federation: Federation, local_steps: int) -> None:
        require(isinstance(problem, PCA), "local_power needs `problem: pca`.")
        everyone = (self.drawn, self.scheme) == (None, LocalSGD.scheme)
        require(everyone, "every node takes part in local_power. Remove `drawn` and `scheme`.")
        require(
            (self.decay, self.gamma) == ("none", 1), "it has no stepsize to decay. `halve: true` decays K."
        )
        require(federation.sizes.all(), "local_power needs data on every node. Use fewer nodes.")
        assert isinstance(problem, PCA)
        self.shape = problem.shape

    def server_state(self, model: Tensor) -> State:
        return {"first": model.clone()}

    def node_state(self, model: Tensor) -> State:
        return {"basis": model}

    def phases(self, local_steps: int, round: int) -> list[int]:
        return [max(local_steps >> (round if self.halve else 0), 1) - 1, 1]

    def messages(self, nodes: int, phases: list[int]) -> int:
        return nodes * (3 if phases[0] and self.align != "none" else 2)

    def begin(self, local: Local) -> None:
        local.model.copy_(local.memory["basis"] if local.phase else local.start)

    def step(self, local: Local) -> None:
        product = torch.zeros_like(local.model)
        local.gradient(local.model)(product, -local.stepsize)  # The stepsize is 1.
        y, z, first = (t.unflatten(2, self.shape) for t in (product, local.model, local.server["first"]))
        z.copy_(self._aligned(y, z.mT @ first) if local.phase else orthonormalize(y))

    def _aligned(self, y: Tensor, overlap: Tensor) -> Tensor:
        if self.align == "sign":
            return torch.where(overlap.diagonal(dim1=-2, dim2=-1).unsqueeze(-2) < 0, -y, y)
        if self.align == "procrustes":
            left, _, right = torch.linalg.svd(overlap.nan_to_num())
            y = y @ left @ right
        return y

    def send(self, local: Local) -> list[Tensor]:
        if local.phase:
            return [local.model]
        local.memory["basis"].copy_(local.model)
        return [local.model * (local.nodes == 0)]  # Its scale, p_1, does not change an alignment.

    def update(self, server: State, sums: list[Tensor], phase: int) -> None:
        if phase:
            server["model"].copy_(orthonormalize(sums[0].unflatten(1, self.shape)).flatten(1))
        else:
            server["first"].copy_(sums[0])
