"""Linear layers as matrix products whose weight gradient stays in two thin factors.

Every tensor here may have a leading lane axis, written [...]: one lane has none, and a stack has one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Keep = Callable[[Tensor, Tensor], None]
"""Takes the factors of a weight's gradient, [..., row, out] and [..., row, in], in place of their product."""

ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
ONEDNN_FROM = 1_200_000
"""The multiplications that repay the fixed cost of a call to oneDNN."""


def _suits_onednn(a: Tensor, columns: int) -> bool:
    """torch.mm calls MKL, which runs at half of oneDNN's rate on AMD cores."""
    large = a.shape[-2] * a.shape[-1] * columns >= ONEDNN_FROM
    return large and ONEDNN and a.is_cpu and a.dtype == torch.float32


def _onednn(a: Tensor, b: Tensor) -> Tensor:
    linear = torch.ops.mkldnn._linear_pointwise.default
    # Its second operand is read in place, and only a dense one gets the fast kernel.
    columns = b.mT if b.is_contiguous() or b.mT.is_contiguous() else b.contiguous().mT
    product: Tensor = linear(a, columns, None, "none", [], "")
    return product


def _is_shared(matrix: Tensor) -> bool:
    """Whether all lanes have one and the same, as at a round's first step. Their rows then join."""
    return matrix.ndim == 3 and matrix.stride(0) == 0


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """[..., m, k] @ [..., k, n]"""
    if _is_shared(b):
        return torch.unflatten(multiply(a.flatten(0, 1), b[0]), 0, a.shape[:2])
    if not _suits_onednn(a, b.shape[-1]):
        return a @ b
    return _onednn(a, b) if a.ndim == 2 else torch.stack(list(map(_onednn, a, b)))


def project(rows: Tensor, weight: Tensor) -> Tensor:
    """[..., row, in] @ [..., out, in]^T"""
    if _is_shared(weight):
        return torch.unflatten(project(rows.flatten(0, 1), weight[0]), 0, rows.shape[:2])
    if 4 * rows.shape[-2] <= weight.shape[-2] and _suits_onednn(rows, weight.shape[-2]):
        return multiply(weight, rows.mT).mT.contiguous()  # oneDNN repacks its second operand: the small one.
    return multiply(rows, weight.mT)


def accumulate(out: Tensor, slopes: Tensor, rows: Tensor, scale: Tensor) -> None:
    """out [..., out, in] += scale [..., 1, 1] * slopes^T @ rows"""
    if slopes.dtype != out.dtype or (out.is_cpu and out.shape[-2] * out.shape[-1] < 4096):
        out.addcmul_(slopes.mT @ rows, scale)
        return
    left = (slopes * scale).mT
    if rows.shape[-2] > 12 and _suits_onednn(left, rows.shape[-1]):  # With fewer rows, memory is the limit.
        for lane, a, b in zip(out, left, rows, strict=True) if out.ndim == 3 else [(out, left, rows)]:
            lane.add_(_onednn(a, b))
    elif out.ndim == 3:
        out.baddbmm_(left, rows)
    else:
        out.addmm_(left, rows)


def weight_gradient(slopes: Tensor, rows: Tensor, keep: Keep | None) -> Tensor | None:
    if keep is None:
        return multiply(slopes.mT, rows)
    keep(slopes, rows)
    return None


def lowered(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors in the precision that autocast asks for, if it is on."""
    device = "cpu" if tensors[0].is_cpu else "cuda"
    if torch.is_autocast_enabled(device) and tensors[0].dtype != torch.float64:
        return tuple(tensor.to(torch.get_autocast_dtype(device)) for tensor in tensors)
    return tensors


class Linear(torch.autograd.Function):
    """x [..., *, in], weight [..., out, in], bias [..., out] -> [..., *, out]"""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, keep: Keep | None) -> Tensor:
        rows, weight = lowered(x.reshape(*weight.shape[:-2], -1, x.shape[-1]), weight)
        ctx.save_for_backward(rows, weight)
        ctx.shape, ctx.keep = x.shape, keep
        y = project(rows, weight)
        if bias is not None:
            y.add_(bias.unsqueeze(-2))
        return y.view(*x.shape[:-1], -1).detach()  # Autograd forbids changing a Function's view in place.

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        slopes = slopes.reshape(*rows.shape[:-1], -1).contiguous()
        needs_x, needs_weight, needs_bias, _ = ctx.needs_input_grad
        return (
            multiply(slopes, weight).view(ctx.shape) if needs_x else None,
            weight_gradient(slopes, rows, ctx.keep) if needs_weight else None,
            slopes.sum(-2) if needs_bias else None,
            None,
        )
