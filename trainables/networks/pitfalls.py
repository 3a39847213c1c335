"""Calls whose gradients torch 2.14 gets wrong on a CPU, in silence, once a map's channel comes last.

A module as written never meets them. They are reached only through the memory order that is chosen here.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .convolutions import pair


def _is_pointwise(kernel: Tensor) -> bool:
    return kernel.shape[-2:] == (1, 1)


def conv2d(
    x: Tensor, kernel: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    """For a strided 1x1 kernel on under 16 channels, oneDNN writes past its buffer. So we do the striding."""
    narrow = x.is_cpu and _is_pointwise(kernel) and kernel.shape[1] < 16
    if narrow and pair(stride) != (1, 1) and (padding == "valid" or pair(padding) == (0, 0)):
        x, stride = functional.avg_pool2d(x, 1, stride), 1
    return torch.conv2d(x, kernel, bias, stride, padding, dilation, groups)


def conv_transpose2d(input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Its weight gradient is that of `conv2d`."""
    x = _plain(input) if input.is_cpu and _is_pointwise(weight) else input
    return torch.conv_transpose2d(x, weight, *args, **kwargs)


def normalize(function: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Batch or instance norm. Where an axis has length 1, they mistake the order of a map or its slopes."""
    if x.is_cpu and 1 in x.shape:
        return _plain(function(_plain(x), *args, **kwargs))
    return function(x, *args, **kwargs)


def _plain(x: Tensor) -> Tensor:
    """In row-major order. Unlike `contiguous`, it puts the slopes that come back in that order too."""
    return x.flatten().view(x.shape)
