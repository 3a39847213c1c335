"""Linear layers as matrix products whose weight gradient stays in two thin factors.

Every tensor here may have a leading lane axis, written [...]: one lane has none, and a stack has one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
ONEDNN_FROM = 1_200_000
"""The multiplications that repay the fixed cost of a call to oneDNN."""


@dataclass(frozen=True, slots=True)
class Behind:
    """A matrix whose updates wait in a `Backlog`. In truth it is `start + slopes^T @ rows`."""

    start: Tensor | None
    """[run, out, in] for whole nodes of a stack, or [out, in] for one lane. None is the matrix as given."""
    slopes: Tensor
    rows: Tensor


@dataclass(frozen=True, slots=True)
class Keep:
    """For a matrix that is one of the model's weights."""

    take: Callable[[Tensor, Tensor], None]
    """Takes the factors of its gradient, [..., row, out] and [..., row, in], in place of their product."""
    behind: Behind | None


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
    if a.ndim == 2:
        return _onednn(a, b)
    return torch.stack(list(map(_onednn, a, b))) if len(a) > 1 else _onednn(a[0], b[0])[None]


def project(rows: Tensor, weight: Tensor) -> Tensor:
    """[..., row, in] @ [..., out, in]^T"""
    if _is_shared(weight):
        return torch.unflatten(project(rows.flatten(0, 1), weight[0]), 0, rows.shape[:2])
    if 4 * rows.shape[-2] <= weight.shape[-2] and _suits_onednn(rows, weight.shape[-2]):
        return multiply(weight, rows.mT).mT.contiguous()  # oneDNN repacks its second operand: the small one.
    return multiply(rows, weight.mT)


def forward_product(rows: Tensor, weight: Tensor, keep: Keep | None) -> Tensor:
    """`project`, by the weight as it is in truth."""
    if not (keep and (behind := keep.behind)):
        return project(rows, weight)
    return _caught_up(project, rows, weight, behind.start, behind.rows, behind.slopes)


def backward_product(slopes: Tensor, weight: Tensor, keep: Keep | None) -> Tensor:
    """`multiply`, by the weight as it is in truth."""
    if not (keep and (behind := keep.behind)):
        return multiply(slopes, weight)
    return _caught_up(multiply, slopes, weight, behind.start, behind.slopes, behind.rows)


def _caught_up(
    product: Callable[[Tensor, Tensor], Tensor],
    a: Tensor,
    weight: Tensor,
    start: Tensor | None,
    near: Tensor,
    far: Tensor,
) -> Tensor:
    """product(a, start) + a @ near^T @ far"""
    if start is None or a.ndim == 2:
        result = product(a, weight if start is None else start)
    else:
        by_run = product(a.unflatten(0, (-1, len(start))).transpose(0, 1).flatten(1, 2), start)
        result = by_run.unflatten(1, (-1, a.shape[1])).transpose(0, 1).flatten(0, 1)
    if near.shape[-2]:
        (result.baddbmm_ if a.ndim == 3 else result.addmm_)(a @ near.mT, far)
    return result


def accumulate(out: Tensor, slopes: Tensor, rows: Tensor, scale: Tensor | None = None) -> None:
    """out [..., out, in] += scale [..., 1, 1] * slopes^T @ rows"""
    is_small = out.is_cpu and out.shape[-2] * out.shape[-1] < 4096
    if scale is not None and (slopes.dtype != out.dtype or is_small):
        out.addcmul_(slopes.mT @ rows, scale)
        return
    left = (slopes if scale is None else slopes * scale).mT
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
    keep.take(slopes, rows)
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
        y = forward_product(rows, weight, keep)
        if bias is not None:
            y.add_(bias.unsqueeze(-2))
        return y.view(*x.shape[:-1], -1).detach()  # Autograd forbids changing a Function's view in place.

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        slopes = slopes.reshape(*rows.shape[:-1], -1).contiguous()
        needs_x, needs_weight, needs_bias, _ = ctx.needs_input_grad
        return (
            backward_product(slopes, weight, ctx.keep).view(ctx.shape) if needs_x else None,
            weight_gradient(slopes, rows, ctx.keep) if needs_weight else None,
            slopes.sum(-2) if needs_bias else None,
            None,
        )
