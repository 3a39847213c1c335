"""Convolutions on small maps, as matrix products over the taps that ever meet a pixel.

Maps are [..., sample, channel, height, width] and kernels [..., out, channel, height, width], where [...]
is the lane axis of a stack. In memory, the channel comes last in both.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .products import Keep, Linear, backward_product, forward_product, lowered, weight_gradient

SMALL = 64
"""The most pixels in a small map."""


@dataclass(frozen=True)
class Window:
    """Which pixel each tap of a kernel meets, at each place of the output."""

    kernel: tuple[int, int]
    live: tuple[slice, slice]
    """The part of the kernel outside which every tap only ever meets padding."""
    output: tuple[int, int]
    meets: Tensor | None
    """[place, live tap, pixel]: 1 where they meet. None where the patches are the map as it lies."""
    places: int
    taps: int
    pixels: int

    @property
    def cuts(self) -> bool:
        return self.taps < self.kernel[0] * self.kernel[1]


def pair(value: int | Sequence[int]) -> tuple[int, int]:
    return (value[0], value[-1]) if isinstance(value, Sequence) else (value, value)


def find_window(
    x: Tensor,
    kernel: Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Window | None:
    """The window of a call to conv2d, unless its map is large or its channels are grouped."""
    height, width = x.shape[-2:]
    if groups != 1 or height * width > SMALL:
        return None
    padding = padding if isinstance(padding, str) else pair(padding)
    return _window((height, width), pair(kernel), pair(stride), padding, pair(dilation), x.device)


@functools.cache
def _window(
    size: tuple[int, int],
    kernel: tuple[int, int],
    stride: tuple[int, int],
    padding: tuple[int, int] | str,
    dilation: tuple[int, int],
    device: torch.device,
) -> Window | None:
    live, axes = [], []
    for axis in range(2):
        reach = dilation[axis] * (kernel[axis] - 1)
        padded = {"same": reach, "valid": 0}[padding] if isinstance(padding, str) else 2 * padding[axis]
        starts = torch.arange(0, size[axis] + padded - reach, stride[axis]) - padded // 2
        met = starts[:, None] + dilation[axis] * torch.arange(kernel[axis])
        meets = met[:, :, None] == torch.arange(size[axis])
        taps = meets.any(2).any(0).nonzero()
        if not len(taps):
            return None
        live.append(slice(int(taps[0]), int(taps[-1]) + 1))
        axes.append(meets[:, live[-1]].float())
    meets = torch.kron(*axes)
    places, taps_met, pixels = meets.shape
    as_it_lies = torch.equal(meets.flatten(0, 1), torch.eye(pixels, dtype=meets.dtype))
    output = len(axes[0]), len(axes[1])
    return Window(
        kernel, (live[0], live[1]), output, None if as_it_lies else meets.to(device), places, taps_met, pixels
    )


def _mix(matrix: Tensor, x: Tensor) -> Tensor:
    """[after, before] @ x [*, before, channel]. As a product, a gather has a deterministic adjoint."""
    x = x.reshape(-1, matrix.shape[1], x.shape[-1])
    return torch.bmm(matrix.to(x.dtype).expand(len(x), -1, -1), x)


class _Patches(torch.autograd.Function):
    """One row of patches for each sample and place, times the kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, window: Window, keep: Keep | None) -> Tensor:
        rows, kernel = lowered(x.movedim(-3, -1), kernel.movedim(-3, -1))
        ctx.shapes, ctx.window, ctx.keep = (rows.shape, kernel.shape), window, keep
        weight = kernel.flatten(-3)
        if window.meets is not None:
            rows = _mix(window.meets.flatten(0, 1), rows)
        rows = rows.reshape(*weight.shape[:-2], -1, weight.shape[-1])
        ctx.save_for_backward(rows, weight)
        y = forward_product(rows, weight, keep)
        return y.view(*x.shape[:-3], *window.output, -1).movedim(-1, -3).detach()

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        (map_shape, kernel_shape), meets = ctx.shapes, ctx.window.meets
        slopes = slopes.movedim(-3, -1).contiguous().view(*rows.shape[:-1], -1)
        of_x = of_kernel = None
        if ctx.needs_input_grad[0]:
            of_x = backward_product(slopes, weight, ctx.keep)
            if meets is not None:
                of_x = _mix(meets.flatten(0, 1).T, of_x.view(-1, map_shape[-1]))
            of_x = of_x.view(map_shape).movedim(-1, -3)
        if ctx.needs_input_grad[1] and (dense := weight_gradient(slopes, rows, ctx.keep)) is not None:
            of_kernel = dense.view(kernel_shape).movedim(-1, -3)
        return of_x, of_kernel, None, None


def _unrolled(x: Tensor, kernel: Tensor, window: Window, meets: Tensor) -> Tensor:
    """The whole map times one matrix, [out * place, pixel * channel], that repeats the kernel's taps."""
    matrix = _mix(meets.mT.flatten(0, 1), kernel.movedim(-3, -1))
    rows = x.movedim(-3, -1).flatten(-3)
    y: Tensor = Linear.apply(rows, matrix.view(*kernel.shape[:-4], -1, rows.shape[-1]), None, None)
    return y.view(*y.shape[:-1], -1, *window.output).movedim(-3, -1).contiguous().movedim(-1, -3)


def suits_product(x: Tensor, window: Window) -> bool:
    """Whether a product beats the library's convolution. oneDNN's repacks the kernel at every call."""
    few_rows = 2 * x.shape[-4] * window.places <= x.shape[-3]
    return window.cuts or window.places <= 4 or few_rows or not x.is_cpu


def convolve(x: Tensor, kernel: Tensor, window: Window, keep: Keep | None) -> Tensor:
    """conv2d without bias, where `kernel` holds the live taps only."""
    if window.meets is not None and window.pixels < window.taps and x.shape[-4] >= 32:
        return _unrolled(x, kernel, window, window.meets)  # Patches would be mostly padding.
    y: Tensor = _Patches.apply(x, kernel, window, keep)
    return y
