"""What the round loop asks of a problem.

A model is a flat vector of its trainable weights. A *stack* of models is [run, node, weight], and each
(run, node) pair of it is a *lane*. Whatever else a model carries (normalization statistics, frozen
layers) is a second vector, its *buffers*, which no algorithm sees.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..data.dataset import Array

Gradient = Callable[[Tensor, Tensor], None]
"""`gradient(out, scale)` does `out += scale * gradient`, once.

`out` is a stack, and may be the one at which the gradient was taken, changed since or not. `scale` is
[run, node or 1, 1]. A gradient is a function so that a problem can keep it as two thin factors and
multiply them straight into `out`.
"""


@dataclass(slots=True)
class Batch:
    """The minibatches of one step. `group` is 1 where all runs have one seed, and is `run` otherwise."""

    rows: Tensor
    """[group, node, sample]: indices into the training samples."""
    shares: Tensor | None
    """[sample]: each sample's weight in the loss, summing to 1. None means the mean."""
    seeds: Array
    """[group]"""
    nodes: Array
    """[node]"""
    step: int
    kept: dict[str, Tensor] = field(default_factory=dict)
    """Lasts for as long as the rows stay the same, as a full batch's do. A problem may keep work there."""


@dataclass(frozen=True)
class Constants:
    """What theory knows of a problem. None is unknown."""

    smoothness: float | None = None
    """L, of every sample's loss."""
    convexity: float | None = None
    """mu"""
    growth: float | None = None
    """rho, of the strong growth condition."""
    optimum: Tensor | None = None
    """[weight]: a minimizer of the objective."""
    least: float | None = None
    """The objective's least value."""
    interpolates: bool | None = None
    """Whether the optimum minimizes every sample's loss."""
    distance: Callable[[Tensor], Tensor] | None = None
    """[run, weight] -> [run]: how far each model is from the solution, where there is only one."""


class Problem(ABC):
    dtype: torch.dtype
    device: torch.device
    parameters: int
    """How many numbers a node would send for one model, whether or not the vector holds them all."""
    lanes: int
    """How many lanes are best computed at once. It follows from sizes, never from a timing."""
    flops: float
    """The arithmetic in one sample's gradient, roughly."""
    uses_autograd: bool = False
    writes_weights: bool = False
    """Whether computing a loss may change the model, as a module that clamps its weights does."""
    shares_weights: bool = False
    """Whether `plain_steps` saves work among the nodes of a run, so that nodes should fill a stack first."""
    pool: int = 0
    """How many samples of several nodes are best pooled in one batch. 0 where samples interact, in a
    layer or in the loss: such a problem never gets `shares`, and is evaluated node by node."""

    @abstractmethod
    def initial(self, seed: int) -> tuple[Tensor, Tensor]:
        """The starting model [weight] and its buffers [buffer]."""

    @abstractmethod
    def gradient(self, x: Tensor, buffers: Tensor, batch: Batch) -> Gradient:
        """Each lane's minibatch gradient at the stack `x`. Updates `buffers` [run, node, buffer] in place."""

    @abstractmethod
    def evaluate(self, x: Tensor, buffers: Tensor, rows: Tensor, test: bool) -> tuple[Tensor, Tensor | None]:
        """Each sample's loss and, for a classifier, accuracy: [run, weight], [sample] -> [run, sample].

        Where the loss gives only a batch's mean, every sample of that batch gets the mean.
        """

    def plain_steps(self, x: Tensor, start: Tensor, count: int) -> AbstractContextManager[None]:
        """Encloses `count` steps from `start` [run, weight] that only add gradients at the stack `x` to it.

        Nothing else reads or changes `x` meanwhile, so it need not be up to date before they end.
        """
        return nullcontext()

    def stack(self, runs: int, nodes: int, size: int) -> Tensor:
        """An empty [run, node, size] in the memory order that `gradient` likes. Any other order works too."""
        return torch.empty(nodes, runs, size, dtype=self.dtype, device=self.device).transpose(0, 1)

    def state_dict(self, x: Tensor, buffers: Tensor, seed: int) -> dict[str, Tensor]:
        """One model, begun from `initial(seed)`, as its unmodified module would save it."""
        return {"weight": x}

    def vectors(self, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The inverse of `state_dict`, bit for bit."""
        return state["weight"].flatten(), state["weight"].new_empty(0)

    def constants(self, weights: Array) -> Constants:
        """`weights` [sample] is each training sample's weight in the objective."""
        return Constants()


def distance_from(optimum: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda x: (x - optimum).square().sum(1).sqrt()
