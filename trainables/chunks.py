"""The nodes of a round in chunks, each of which takes its steps as one tensor operation."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .algorithms.participation import Draw
from .data.dataset import Array
from .problems.problem import Batch, Problem
from .setting import Setting

PREFETCH = 1 << 15
"""How many sample indices a chunk draws ahead."""


class Chunk:
    """Nodes `at` of a draw. Pooled, they act as one node whose batch is all of theirs."""

    def __init__(
        self,
        setting: Setting,
        problem: Problem,
        draw: Draw,
        at: Array,
        seeds: Array,
        first: int,
        pooled: bool,
    ) -> None:
        self.setting, self.problem, self.seeds = setting, problem, seeds
        self.members, shares = draw.nodes[at], draw.shares[at]
        self.idle = not setting.federation.sizes[self.members[0]]
        importance = setting.federation.weights[self.members] / shares
        self.sample_shares = None
        if pooled:
            self.sample_shares = self._send(np.repeat(shares / shares.sum(), setting.batch_size or 1))
            self.sample_shares /= setting.batch_size or 1
            importance, shares = importance[:1], shares.sum(keepdims=True)
        self.width = len(shares)
        self.nodes = self._send(self.members[: self.width, None])
        self.shares, self.importance = self._send(shares), self._send(importance[:, None])
        self.rates = None if draw.rates is None else self._send(draw.rates[at, None])
        self.first, end = int(self.members[0] - first), self.members[-1] + 1 - first
        self.place = (
            slice(self.first, end) if end - self.first == len(at) else self._send(self.members - first)
        )
        """Where these nodes are among the actor's."""
        self._steps, self._rows = range(0), torch.empty(0)
        self._kept: dict[str, Tensor] = {}

    def _send(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        if tensor.is_floating_point():
            tensor = tensor.to(self.problem.dtype)
        # Only a copy from pinned memory does not wait for the GPU.
        on_gpu = self.problem.device.type == "cuda"
        return tensor.pin_memory().to(self.problem.device, non_blocking=True) if on_gpu else tensor

    def batch(self, step: int) -> Batch:
        federation, size = self.setting.federation, self.setting.batch_size
        if size is None:
            if not self._steps:
                self._steps, self._rows = range(1), self._send(federation.everything(self.members)[None])
            rows = self._rows.expand(len(self.seeds), -1, -1)
            return Batch(rows, None, self.seeds, self.members, step, self._kept)
        if step not in self._steps:
            ahead = self.setting.local_steps if self.setting.algorithm.redraws else 256
            fits = PREFETCH // (len(self.seeds) * len(self.members) * size)
            self._steps = range(step, step + max(1, min(ahead, fits)))
            drawn = federation.minibatches(self.seeds, self.members, np.array(self._steps), size)
            self._rows = self._send(drawn.reshape(*drawn.shape[:2], self.width, -1))
        rows = self._rows[step - self._steps.start]
        return Batch(rows, self.sample_shares, self.seeds, self.members[: self.width], step)


def chunks(
    setting: Setting, problem: Problem, draw: Draw, mine: slice, seeds: Array, width: int
) -> Iterator[Chunk]:
    """The drawn nodes among `mine`, in even chunks of at most `width` alike nodes, or pooled."""
    places = np.arange(*np.searchsorted(draw.nodes, [mine.start, mine.stop]))
    sizes = setting.federation.sizes[draw.nodes[places]]
    kinds = sizes if setting.batch_size is None else np.minimum(sizes, 1)
    pool = pooled_nodes(setting, problem) if draw.rates is None else 1
    for kind in np.unique(kinds):
        alike = places[kinds == kind]
        for at in np.array_split(alike, -(-len(alike) // (pool if pool > 1 else width))):
            yield Chunk(setting, problem, draw, at, seeds, mine.start, pool > 1)


def pooled_nodes(setting: Setting, problem: Problem) -> int:
    """How many nodes' batches may be one batch. Drift is a matter of single nodes, so it forbids that."""
    if setting.local_steps > setting.algorithm.poolable_steps or setting.evaluation.drift:
        return 1
    return max(1, problem.pool // setting.batch_size) if setting.batch_size else 1
