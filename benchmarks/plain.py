"""Local SGD in stock PyTorch: the node's work, which all peers share, and the plain loop around it."""

import copy
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.workloads import Workload
from trainables.device import CPU

STEPSIZE = 0.01
WARM_UP = -1
"""The round before round 0. It has one local step, and is not timed."""
DRAWN_ROUNDS = 64
"""Minibatches are drawn beforehand for this many rounds, and then repeat."""


class Nodes:
    """The module, and the minibatches that fedsweep draws for seed 0."""

    def __init__(
        self, work: Workload, device: torch.device = CPU, dtype: torch.dtype = torch.float32
    ) -> None:
        self.work, self.hinge = work, work.loss_name == "squared_hinge"
        self.module = work.module().to(device, dtype)
        x, y = torch.from_numpy(work.data.train.x), torch.from_numpy(work.data.train.y)
        self.x = x.to(device) if work.tokens else x.to(device, dtype)
        self.y = (2 * y[:, None] - 1).to(device, dtype) if self.hinge else y.to(device)
        steps = np.arange(DRAWN_ROUNDS * work.local_steps)
        rows = work.federation.minibatches(np.array([0]), np.arange(work.nodes), steps, work.batch_size)
        self.rows = torch.tensor(
            rows[:, 0].swapaxes(0, 1).reshape(work.nodes, DRAWN_ROUNDS, -1), device=device
        )
        """[node, round, sample]"""

    def samples(self, round: int, node: int) -> tuple[Tensor, Tensor]:
        """A node's minibatches of one round, one after the other."""
        rows = self.rows[node, round % DRAWN_ROUNDS]
        rows = rows[: self.work.batch_size] if round == WARM_UP else rows
        return self.x.index_select(0, rows), self.y.index_select(0, rows)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        output: Tensor = self.module(x)
        return (
            (1 - y * output).relu().square().mean() if self.hinge else nn.functional.cross_entropy(output, y)
        )

    def optimizer(self, parameters: Iterable[Tensor], lr: float = STEPSIZE) -> torch.optim.SGD:
        return torch.optim.SGD(parameters, lr, fused=not self.hinge)  # Fusing one small tensor is slower.

    def train(self, optimizer: torch.optim.SGD, round: int, node: int) -> None:
        for batch in zip(
            *(part.split(self.work.batch_size) for part in self.samples(round, node)), strict=True
        ):
            self.loss(*batch).backward()
            optimizer.step()
            optimizer.zero_grad()


class Loop:
    """Between rounds, the nodes' module holds the server's model."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.optimizer = nodes, nodes.optimizer(nodes.module.parameters())
        self.local = [each for each in nodes.module.state_dict().values() if each.is_floating_point()]
        self.start, self.total = copy.deepcopy(self.local), copy.deepcopy(self.local)

    def play(self, round: int) -> int:
        """Returns the node-steps of a timed round."""
        work = self.nodes.work
        torch._foreach_copy_(self.start, self.local)
        torch._foreach_zero_(self.total)
        for node in range(work.nodes):
            torch._foreach_copy_(self.local, self.start)
            self.nodes.train(self.optimizer, round, node)
            torch._foreach_add_(self.total, self.local, alpha=1 / work.nodes)
        torch._foreach_copy_(self.local, self.total)
        return work.nodes * work.local_steps


def simulate(nodes: Nodes, rounds: int, after_round: Callable[[], None]) -> None:
    loop = Loop(nodes)
    for round in range(WARM_UP, rounds):
        loop.play(round)
        after_round()
