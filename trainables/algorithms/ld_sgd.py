from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..errors import require
from ..federation import Federation
from ..problems.problem import Problem
from ..team import Team
from .graphs import Graph, check_mixing, metropolis, named_edges
from .local_sgd import Local, LocalSGD, State
from .participation import Draw

MAX_NODES = 4096


@dataclass(kw_only=True)
class LDSGD(LocalSGD):
    """Local decentralized SGD (Li et al., arXiv 1910.09126): no server, and each node keeps its model.

    Every step is y_i = x_i - eta g_i(x_i). A round is a cycle of K = I1 + I2 steps, and after each of
    the last I2, x_i = sum_j W_ij y_j. The model that is evaluated is the mean of the nodes.
    """

    graph: Graph = "ring"
    probability: float = 0.5
    """Of each edge of a random graph."""
    graph_seed: int = 0
    edges: list[tuple[int, int]] | None = None
    matrix: list[list[float]] | None = None
    gossip_steps: int = 1
    """I2"""
    halve_every: int | None = None
    """M: I1 is halved every M cycles."""

    ignores_idle_weights = True

    def prepare(self, problem: Problem, federation: Federation, local_steps: int) -> None:
        super().prepare(problem, federation, local_steps)
        require(self.drawn is None, "without a server nobody draws nodes. Remove `drawn`.")
        require(1 <= self.gossip_steps <= local_steps, f"gossip_steps must be from 1 to K = {local_steps}.")
        require(self.halve_every is None or self.halve_every >= 1, "halve_every must be at least 1.")
        mixing = self._mixing(len(federation))
        check_mixing(mixing)
        self.links = int(np.count_nonzero(mixing) - np.count_nonzero(mixing.diagonal()))
        self.mixing = torch.tensor(mixing, dtype=problem.dtype, device=problem.device)
        self.rows: Tensor | None = None

    def _mixing(self, nodes: int) -> np.ndarray:
        require(nodes <= MAX_NODES, f"a graph has at most {MAX_NODES:,} nodes.")
        given = [self.graph != "ring", self.edges is not None, self.matrix is not None]
        require(sum(given) <= 1, "give one of graph, edges and matrix.")
        require(
            0 < self.probability <= 1 and self.graph_seed >= 0, "probability or graph_seed is out of range."
        )
        drawn = self.graph == "random" or (self.probability, self.graph_seed) == (0.5, 0)
        require(drawn, "probability and graph_seed need `graph: random`.")
        if self.matrix is not None:
            square = [len(row) for row in self.matrix] == [nodes] * nodes
            require(square, f"matrix must have {nodes} rows of {nodes} numbers, one for each node.")
            return np.array(self.matrix)
        if self.edges is not None:
            return metropolis(np.array(self.edges, object).clip(-1, nodes).astype(int).reshape(-1, 2), nodes)
        return metropolis(named_edges(self.graph, nodes, self.probability, self.graph_seed), nodes)

    def node_state(self, model: Tensor) -> State:
        return {"model": model}

    def draw(self, federation: Federation, seed: int, round: int) -> Draw:
        # Mixing keeps the plain mean, so the weights p_i enter through the stepsize.
        n = len(federation)
        return Draw(np.arange(n), np.full(n, 1 / n), rates=n * federation.weights)

    def phases(self, local_steps: int, round: int) -> list[int]:
        alone = (local_steps - self.gossip_steps) >> (round // self.halve_every if self.halve_every else 0)
        return [alone + 1] + [1] * (self.gossip_steps - 1)

    def messages(self, nodes: int, phases: list[int]) -> int:
        return self.links * len(phases)

    def begin(self, local: Local) -> None:
        local.model.copy_(local.memory["model"])

    def send(self, local: Local) -> list[Tensor]:
        local.memory["model"].copy_(local.model)
        return super().send(local)

    def exchange(self, memory: State, team: Team) -> None:
        nodes, models = len(self.mixing), memory["model"].transpose(0, 1)
        if self.rows is None:
            rows = self.mixing[team.share(nodes)]
            self.rows = rows.to_sparse() if self.links < nodes**2 / 32 else rows
        models.copy_((self.rows @ team.gather(models, nodes).flatten(1)).view(models.shape))
