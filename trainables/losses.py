"""The built-in losses. Each is a sum over samples, so nodes may be pooled, and knows its derivative.

Outputs are [..., output] and targets [...]; the two broadcast against each other.
"""

from abc import ABC, abstractmethod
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
        return -output.log_softmax(-1).gather(-1, _places(output, target)).squeeze(-1)

    def slope(self, output: Tensor, target: Tensor) -> Tensor:
        places = _places(output, target)
        return output.softmax(-1).scatter_add_(-1, places, output.new_full((), -1).expand(places.shape))

    def correct(self, output: Tensor, target: Tensor) -> Tensor:
        return output.argmax(-1) == target


def _places(output: Tensor, target: Tensor) -> Tensor:
    return target.expand(output.shape[:-1]).unsqueeze(-1)


class Margin(Loss):
    """A loss of one output and two classes, which count as y = -1 and y = +1."""

    def outputs(self, data: Data) -> int:
        count = len(data.classes)
        require(count == 2, f"loss: this loss needs 2 classes, and the data has {count}. Use cross_entropy.")
        return 1

    def correct(self, output: Tensor, target: Tensor) -> Tensor:
        return (output.squeeze(-1) > 0) == (target > 0)


def _signs(output: Tensor, target: Tensor) -> Tensor:
    return target.to(output.dtype).mul(2).sub(1).unsqueeze(-1)


class SquaredHinge(Margin):
    """max(0, 1 - y output)^2"""

    curvature = 2.0

    def values(self, output: Tensor, target: Tensor) -> Tensor:
        return (1 - _signs(output, target) * output).relu().square().squeeze(-1)

    def slope(self, output: Tensor, target: Tensor) -> Tensor:
        y = _signs(output, target)
        return output.mul_(y).sub_(1).clamp_(max=0).mul_(y + y)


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
