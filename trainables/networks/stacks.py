"""A stack as a list of lanes, and its gradient in pieces."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .layout import Slot
from .products import accumulate

Part = int | slice
"""One lane, or several that are computed at once."""
Factors = tuple[Slot, Tensor, Tensor]
"""A weight, the gradient at its layer's output, and its layer's input."""


def as_lanes(stack: Tensor) -> Tensor:
    """[run, node, size] -> [lane, size]: a view, if `Problem.stack` made the stack."""
    flat = stack.transpose(0, 1).flatten(0, 1)
    return flat if flat.stride(1) == 1 else flat.contiguous()


def lane_scales(stack: Tensor, scale: Tensor) -> Tensor:
    """[run, node or 1, 1] -> [lane]"""
    return scale.expand(*stack.shape[:2], 1).transpose(0, 1).flatten()


def write_back(stack: Tensor, lanes: Tensor) -> None:
    if lanes.data_ptr() != stack.data_ptr():
        stack.copy_(lanes.unflatten(0, (stack.shape[1], -1)).transpose(0, 1))


def split(lanes: int, most: int) -> list[Part]:
    """As few parts as have at most `most` lanes each, of about one size."""
    if min(lanes, most) == 1:
        return list(range(lanes))
    size = math.ceil(lanes / math.ceil(lanes / most))
    return [slice(start, start + size) for start in range(0, lanes, size)]


@dataclass(slots=True)
class Pieces:
    """A part's gradient, tensor by tensor. A weight that is used twice may appear twice."""

    dense: list[tuple[Slot, Tensor]]
    factors: list[Factors]

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        """out [..., weight] += scale [...] * gradient"""
        if self.dense:
            views, gradients = [slot.view(out) for slot, _ in self.dense], [each for _, each in self.dense]
            if out.ndim == 1 and out.is_cpu:
                torch._foreach_add_(views, gradients, alpha=float(scale))
            else:
                scales = [scale.view(scale.shape + (1,) * len(slot.shape)) for slot, _ in self.dense]
                torch._foreach_addcmul_(views, gradients, scales)
        for slot, slopes, rows in self.factors:
            accumulate(slot.matrix(out), slopes, rows, scale[..., None, None])


class Parts(list[tuple[Part, Pieces]]):
    """A whole stack's gradient."""

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        """A `Gradient`. It lets go of the pieces, which serve once."""
        lanes, scales = as_lanes(out), lane_scales(out, scale)
        for part, pieces in self:
            pieces.add_to(lanes[part], scales[part])
        write_back(out, lanes)
        self.clear()

    def total(self, x: Tensor) -> Tensor:
        """The gradient itself, [run, node, weight], at the stack `x`."""
        out = torch.zeros_like(x)
        self.add_to(out, out.new_ones(()))
        return out
