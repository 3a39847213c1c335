"""Faster forms of the calls that a module makes, swapped in while its own `forward` runs.

A stack runs under vmap, where the module sees one lane. A rewritten call steps outside, and sees all.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ..errors import require
from . import pitfalls
from .convolutions import convolve, find_window, suits_product
from .layout import Slot
from .products import ONEDNN_FROM, Behind, Keep, Linear
from .stacks import Factors

Rule = Callable[..., Tensor | None]

LARGE_WEIGHT = 2**15
"""From this size on, a lane's weight gradient is better kept as factors."""


def _bits(keys: Tensor, count: int) -> Tensor:
    """[...] -> [..., count] uniform int32: each key's SplitMix64 stream, on the key's device."""
    state = torch.arange(1, (count + 3) // 2, device=keys.device).mul_(-0x61C8864680B583EB) + keys[..., None]
    for shift, factor in (30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15):
        state.bitwise_xor_((state >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor)
    return state.bitwise_xor_((state >> 31).bitwise_and_(2**33 - 1)).view(torch.int32)[..., :count]


def _side_by_side(x: Tensor) -> Tensor:
    """[lane, sample, channel, *] -> [sample, lane * channel, *], channels last on a CPU."""
    if not x.is_cpu:
        return x.transpose(0, 1).flatten(1, 2)
    if x.stride(2) != 1:  # Two copies with long inner loops beat one that loops over three colours.
        return x.transpose(0, 1).flatten(1, 2).movedim(1, -1).contiguous().movedim(-1, 1)
    return x.movedim((0, 2), (-2, -1)).contiguous().flatten(-2).movedim(-1, 1)


def _apart(y: Tensor, lanes: int) -> Tensor:
    return torch.unflatten(y, 1, (lanes, -1)).transpose(0, 1)


class Rewrite(TorchFunctionMode):
    """One forward pass. A rule returns None to leave its call as it is."""

    def __init__(
        self,
        slots: dict[int, Slot],
        behind: Mapping[Slot, Behind],
        keys: Tensor | None,
        lanes: int = 0,
        level: int = 0,
    ) -> None:
        """`slots` is by the id of what the module holds. Dropout follows `keys` [...], if there are any."""
        super().__init__()
        self.slots, self.behind, self.keys, self.lanes, self.level = slots, behind, keys, lanes, level
        self.factors: list[Factors] = []
        """Filled by the backward pass."""
        self._rules = _STACK_RULES if lanes else _RULES
        self._dropouts = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        rule = self._rules.get(func)
        if rule is None:
            # A channels-last map cannot be viewed as the module expects, but can be reshaped.
            if func in _RESHAPES and not kwargs and not isinstance(args[1], torch.dtype):
                func = _RESHAPES[func]
            return _SAFE[func](*args, **kwargs) if func in _SAFE else func(*args, **kwargs)
        result = self._outside(rule, args, kwargs) if self.lanes else rule(self, *args, **kwargs)
        return func(*args, **kwargs) if result is None else result

    def _outside(self, rule: Rule, args: Any, kwargs: Any) -> Tensor | None:
        layer = functorch.pop_dynamic_layer_stack()
        try:
            y = rule(self, *args, **kwargs)
            if y is not None and y._base is not None:  # An in-place ReLU on a view would copy its gradient.
                y = torch.ops.aten._unsafe_view.default(y, y.shape)
        finally:
            functorch.push_dynamic_layer_stack(layer)
        return None if y is None else functorch._add_batch_dim(y, 0, self.level)

    def _all(self, tensor: Tensor) -> Tensor:
        """What the module sees as [*], as [..., *]."""
        return functorch._remove_batch_dim(tensor, self.level, self.lanes, 0) if self.lanes else tensor

    def _flat(self, tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else self._all(tensor).flatten()

    def _keep(self, weight: Tensor) -> Keep | None:
        slot = self.slots.get(id(weight))
        if slot is None or (len(slot.shape) == 4 and slot.strides[1] != 1):
            return None
        return Keep(partial(_keep, self.factors, slot), self.behind.get(slot))

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if weight.ndim != 2 or not input.numel() or (bias is not None and bias.ndim != 1):
            return None
        if not self.lanes and input.numel() * len(weight) < ONEDNN_FROM and weight.numel() < LARGE_WEIGHT:
            return None
        bias = None if bias is None else self._all(bias)
        y: Tensor = Linear.apply(self._all(input), self._all(weight), bias, self._keep(weight))
        return y

    def conv2d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        if input.ndim != 4:
            return None
        slot = self.slots.get(id(weight))
        cut = slot.cut if slot else None
        x, kernel = self._all(input), self._all(weight)
        window = find_window(x, cut.kernel if cut else kernel.shape[-2:], stride, padding, dilation, groups)
        require(
            not cut or (window and window.live == cut.live),
            "model: the size of a convolution's input changed from one batch to another. Keep it fixed.",
        )
        if window and (cut or not window.cuts) and suits_product(x, window):
            y = convolve(x, kernel, window, self._keep(weight))
            return y if bias is None else y + self._all(bias)[..., None, :, None, None].to(y.dtype)
        if not self.lanes:
            x = x.contiguous(memory_format=torch.channels_last) if x.is_cpu else x
            return pitfalls.conv2d(x, kernel, bias, stride, padding, dilation, groups)
        kernel = kernel.movedim(2, -1).flatten(0, 1).movedim(-1, 1)
        groups *= self.lanes
        y = pitfalls.conv2d(_side_by_side(x), kernel, self._flat(bias), stride, padding, dilation, groups)
        return _apart(y, self.lanes)

    def group_norm(
        self, input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> Tensor | None:
        x, groups = _side_by_side(self._all(input)), num_groups * self.lanes
        return _apart(torch.group_norm(x, groups, self._flat(weight), self._flat(bias), eps), self.lanes)

    def normalize(self, input: Tensor, *args: Any, function: Callable[..., Tensor], **kwargs: Any) -> Tensor:
        """Batch or instance norm. Every other tensor that they take has one number for each channel."""
        args, kwargs = tree_map_only(Tensor, self._flat, (args, kwargs))
        y = pitfalls.normalize(function, _side_by_side(self._all(input)), *args, **kwargs)
        return _apart(y, self.lanes)

    def max_pool2d(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
        if input.ndim != 4:
            return None
        return _apart(functional.max_pool2d(_side_by_side(self._all(input)), *args, **kwargs), self.lanes)

    def dropout(self, input: Tensor, p: float, training: bool, inplace: bool) -> Tensor | None:
        if self.keys is None or not training or not 0 < p < 1:
            return None
        x = self._all(input)
        self._dropouts += 1
        bits = _bits(self.keys + self._dropouts, math.prod(input.shape))
        mask = (bits >= int(p * 2**32) - 2**31).reshape(x.shape).to(x.dtype).div_(1 - p)
        return x.mul_(mask) if inplace else x * mask


def _keep(factors: list[Factors], slot: Slot, slopes: Tensor, rows: Tensor) -> None:
    factors.append((slot, slopes, rows.detach()))


_RESHAPES: dict[Any, Callable[..., Tensor]] = {Tensor.view: Tensor.reshape, Tensor.view_as: Tensor.reshape_as}
_NORMS: list[Any] = [functional.batch_norm, functional.instance_norm, torch.batch_norm, torch.instance_norm]
_SAFE: dict[Any, Callable[..., Tensor]] = {
    functional.conv_transpose2d: pitfalls.conv_transpose2d,
    **{norm: partial(pitfalls.normalize, norm) for norm in _NORMS},
}
_RULES: dict[Any, Rule] = {
    functional.linear: Rewrite.linear,
    functional.conv2d: Rewrite.conv2d,
    functional.dropout: Rewrite.dropout,
}
# vmap's own rules for these copy the map into another order.
_STACK_RULES: dict[Any, Rule] = _RULES | {
    functional.group_norm: Rewrite.group_norm,
    functional.max_pool2d: Rewrite.max_pool2d,
    **{norm: partial(Rewrite.normalize, function=norm) for norm in _NORMS},
}
