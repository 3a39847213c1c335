"""A built-in loss or the user's own, between a module's output and a number."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ..data.dataset import Data
from ..errors import require
from ..losses import CrossEntropy, Loss

UserLoss = Callable[[Any, Tensor], Tensor]
Measures = tuple[Tensor, Tensor | None]
"""Each sample's loss and, for a classifier, its accuracy."""


def _describe(value: Any) -> str:
    return f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"


def _places(loss: Loss, target: Tensor) -> torch.Size:
    """The output's shape but for its last axis."""
    return target.shape[:-1] if loss.task == "values" else target.shape


class Objective:
    """Outputs and targets are [..., sample, *], where [...] is the lane axis of a stack."""

    def __init__(self, loss: Loss | UserLoss, data: Data, dtype: torch.dtype) -> None:
        self.loss = copy.deepcopy(loss).to(dtype) if isinstance(loss, nn.Module) else loss
        self.data, self.dtype = data, dtype

    def check(self, output: Any, target: Tensor) -> None:
        """Refuses an output that does not fit."""
        if not isinstance(self.loss, Loss):
            with warnings.catch_warnings(record=True, action="always") as warned:
                value = self.loss(output, target)
            require(
                not any("Using a target size" in str(each.message) for each in warned),
                f"loss: it broadcasts an output of {_describe(output)} against targets of "
                f"{_describe(target)}, and so fits their mean. Use `output.squeeze(-1)`, or `loss: mse`.",
            )
            require(
                isinstance(value, Tensor) and value.numel() == 1,
                f"loss: it returned {_describe(value)}. Return the batch's mean, as a tensor of one number.",
            )
            require(
                value.requires_grad, "loss: its value has no gradient. Compute it with torch, undetached."
            )
            return
        outputs = self.loss.outputs(self.data)
        wanted = [*_places(self.loss, target), outputs]
        shape = list(output.shape) if isinstance(output, Tensor) else []
        lacks_axis = outputs == 1 and shape == wanted[:-1]
        spare_classes = isinstance(self.loss, CrossEntropy) and shape[:-1] == wanted[:-1] and shape > wanted
        require(
            shape == wanted or lacks_axis or spare_classes,
            f"model: for {len(target)} samples it returned {_describe(output)}, and this loss and data need "
            f"the shape {wanted}. Change its last layer, or the loss.",
        )
        require(output.requires_grad, "model: its output depends on no trainable parameter.")

    def _fitted(self, loss: Loss, output: Tensor, target: Tensor) -> Tensor:
        """With any axis of length 1 that the module squeezed away."""
        return output.reshape(*_places(loss, target), -1).to(self.dtype)

    def inside(self, output: Any, target: Tensor) -> Tensor:
        """The part that sees one lane at a time, as the module does."""
        if isinstance(self.loss, Loss):
            result: Tensor = output
            return result
        return self.loss(tree_map_only(Tensor, self._raised, output), target)

    def _raised(self, output: Tensor) -> Tensor:
        return output.to(self.dtype).contiguous() if output.is_floating_point() else output

    def slope(self, inside: Tensor, target: Tensor, shares: Tensor | float, axis: int) -> Tensor:
        """The loss's derivative in `inside`, in every lane. `axis` is the samples'."""
        if not isinstance(self.loss, Loss):
            return torch.ones_like(inside)
        slope = self.loss.slope(self._fitted(self.loss, inside.detach(), target).clone(), target)
        if isinstance(shares, Tensor):
            shares = shares.view(-1, *[1] * (slope.ndim - axis - 1))
        places = slope.shape[axis + 1 : -1].numel()
        return slope.mul_(shares if places == 1 else shares / places).reshape(inside.shape)

    def measure(self, output: Any, target: Tensor, axis: int) -> Measures:
        """[..., sample]. The user's loss takes one lane."""
        if isinstance(self.loss, Loss):
            output = self._fitted(self.loss, output, target)
            losses, correct = self.loss.values(output, target), self.loss.correct(output, target)
        else:
            losses = self.inside(output, target).to(self.dtype).reshape(1).expand(len(target))
            correct = self._correct(output, target)

        def by_sample(values: Tensor) -> Tensor:
            values = values.to(self.dtype)
            return values.flatten(axis + 1).mean(-1) if values.ndim > axis + 1 else values

        return by_sample(losses), None if correct is None else by_sample(correct)

    def _correct(self, output: Any, target: Tensor) -> Tensor | None:
        """Only a score for each class says which class a model chose: a lone score has no known threshold."""
        classes = len(self.data.classes)
        scores = isinstance(output, Tensor) and output.shape[:-1] == target.shape
        return output.argmax(-1) == target if scores and 0 < classes <= output.shape[-1] else None
