"""What `model:` and `loss:` stand for: the fastest problem that trains that model on that loss."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .. import models
from ..data.dataset import Data, Task
from ..errors import require
from ..losses import Loss
from ..networks.network import Network
from .linear import Linear, LinearModule
from .problem import Problem


def linear(shape: tuple[int, ...], outputs: int, *, bias: bool = True) -> nn.Module:
    """From zero weights: the perceptron, or softmax, logistic or least-squares regression, by the loss."""
    return LinearModule(math.prod(shape), outputs, bias)


MODELS: dict[str, Callable[..., nn.Module]] = {"linear": linear, **models.MODELS}


@dataclass(frozen=True)
class Supervised:
    model: Callable[..., nn.Module]
    """A factory, or a module to start every run from."""
    arguments: dict[str, Any]
    sized_by_data: bool
    """Whether the factory takes the shape of a sample and the number of outputs, as those in MODELS do."""
    loss: Loss | Callable[[Tensor, Tensor], Tensor]
    bfloat16: bool = False

    @property
    def task(self) -> Task:
        return self.loss.task if isinstance(self.loss, Loss) else "any"

    def __call__(
        self, data: Data, *, dtype: torch.dtype, device: torch.device, batch_size: int, cut_idle: bool
    ) -> Problem:
        loss = self.loss
        if self.model is linear and isinstance(loss, Loss):
            require(not self.bfloat16, "model: `compute: bfloat16` is for networks, and linear is none.")
            return Linear(data, loss, **self.arguments, dtype=dtype, device=device)
        make: Callable[..., nn.Module] = partial(self.model, **self.arguments)
        if isinstance(self.model, nn.Module):
            make = partial(copy.deepcopy, self.model)
        elif self.sized_by_data:
            guess = len(data.classes) or math.prod(data.train.y.shape[1:])
            make = partial(
                make, data.train.x.shape[1:], loss.outputs(data) if isinstance(loss, Loss) else guess
            )
        hints: dict[str, Any] = {"batch_size": batch_size, "cut_idle": cut_idle, "bfloat16": self.bfloat16}
        return Network(make, loss, data, dtype=dtype, device=device, **hints)
