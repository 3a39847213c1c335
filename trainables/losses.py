"""The built-in losses. Each is a sum over samples, so nodes may be pooled, and knows its derivative.

Outputs are [..., output] and targets [...]; the two broadcast against each other.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor

from .data.dataset import Data, Task
from .errors import require


class Loss(ABC):
    task: ClassVar[Task] = "classes"
    curvature: ClassVar[float]
    """A bound on the second derivative in the output."""

    @abstractmethod
    def outputs(self, data: Data) -> int:
        """How many outputs a model needs."""

    @abstractmethod
    def values(self, output: Tensor, target: Tensor) -> Tensor:
        """The loss of each sample: [...]."""

    @abstractmethod
    def slope(self, output: Tensor, target: Tensor) -> Tensor:
        """The derivative of `values` in `output`, which it may overwrite."""

    def correct(self, output: Tensor, target: Tensor) -> Tensor | None:
        return None


class CrossEntropy(Loss):
    """-log softmax(output)[target]"""

    curvature = 0.5

    def outputs(self, data: Data) -> int:
        return len(data.classes)

    def values(self, output: Tensor, target: Tensor) -> Tensor:
        places = target.expand(output.shape[:-1]).unsqueeze(-1)
        return -_softmax(output, torch.log_softmax).gather(-1, places).squeeze(-1)

    def slope(self, output: Tensor, target: Tensor) -> Tensor:
        one_hot = torch.empty_like(output[tuple(map(slice, target.shape))])  # In the same memory order.
        torch.eq(torch.arange(output.shape[-1], device=output.device), target.unsqueeze(-1), out=one_hot)
        return torch.sub(_softmax(output, torch.softmax), one_hot, out=output)

    def correct(self, output: Tensor, target: Tensor) -> Tensor:
        if output.stride(-1) == 1:
            return output.argmax(-1) == target
        # The same on the vector units: of equal scores, argmax takes the one with the most after it.
        after = torch.arange(output.shape[-1], 0, -1, dtype=output.dtype, device=output.device)
        highest = output.clone().eq_(output.amax(-1, keepdim=True))
        return highest.mul_(after).amax(-1).eq_(after[target])


def _softmax(output: Tensor, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Along a short axis a CPU cannot use its vector units, so another should lie last in memory."""
    if output.stride(-1) != 1:
        last = min(range(output.ndim), key=output.stride)
        if last < output.ndim - 1:
            return function(output.movedim(last, -1), -2).movedim(-1, last)
    elif output.shape[-1] < 32 and output.numel() > 2048 and output.is_cpu:
        return function(output.movedim(-1, 0), 0).movedim(0, -1)
    return function(output, -1)


class Margin(Loss):
    """A loss of one output and two classes, which count as y = -1 and y = +1."""

    def outputs(self, data: Data) -> int:
        count = len(data.classes)
        require(count == 2, f"loss: this loss needs 2 classes, and the data has {count}. Use cross_entropy.")
        return 1

    def correct(self, output: Tensor, target: Tensor) -> Tensor:
        # Comparisons that stay in floating point are several times faster on a CPU.
        return output.detach().squeeze(-1).clone().gt_(0).sub_(target.to(output.dtype)).eq_(0)


@cache
def _signs_table(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor([-1, 1], dtype=dtype, device=device)


def _signs(output: Tensor, target: Tensor) -> Tensor:
    return _signs_table(output.dtype, output.device).take(target).unsqueeze(-1)


class SquaredHinge(Margin):
    """max(0, 1 - y output)^2"""

    curvature = 2.0

    def values(self, output: Tensor, target: Tensor) -> Tensor:
        y = _signs(output, target)
        return (y * output).sub_(1).clamp_max_(0).square().squeeze(-1)

    def slope(self, output: Tensor, target: Tensor) -> Tensor:
        y = _signs(output, target)
        return output.sub_(y).mul_(y).clamp_max_(0).mul_(y + y)


class Logistic(Margin):
    """log(1 + exp(-y output))"""

    curvature = 0.25

    def values(self, output: Tensor, target: Tensor) -> Tensor:
        return -torch.nn.functional.logsigmoid(_signs(output, target) * output).squeeze(-1)

    def slope(self, output: Tensor, target: Tensor) -> Tensor:
        minus_y = -_signs(output, target)
        return output.mul_(minus_y).sigmoid_().mul_(minus_y)


class SquaredError(Loss):
    """(output - target)^2, averaged over the outputs. Targets are [..., output]."""

    task = "values"
    curvature = 2.0

    def outputs(self, data: Data) -> int:
        return int(data.train.y.shape[-1])

    def values(self, output: Tensor, target: Tensor) -> Tensor:
        return (output - target).square().mean(-1)

    def slope(self, output: Tensor, target: Tensor) -> Tensor:
        return output.sub_(target).mul_(2 / output.shape[-1])


LOSSES: dict[str, type[Loss]] = {
    "cross_entropy": CrossEntropy,
    "squared_hinge": SquaredHinge,
    "logistic": Logistic,
    "mse": SquaredError,
}
