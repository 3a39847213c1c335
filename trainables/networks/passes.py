"""A module's forward and backward pass at given vectors: for one lane, or for a stack of lanes at once.

Tensors are [..., *], where [...] is the lane axis of a stack, and is absent for one lane.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _functorch as functorch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..seeding import seeded
from .layout import Layout, Slot
from .objective import Measures, Objective
from .probe import Probe
from .products import Behind
from .rewrite import LARGE_WEIGHT, Rewrite
from .stacks import Factors, Pieces

_AS_IS = nullcontext()


@dataclass(frozen=True, slots=True)
class Lanes:
    """The lanes of one pass, and their samples."""

    x: Tensor
    buffers: Tensor
    inputs: Tensor
    target: Tensor
    keys: Tensor | None
    """[...]: they decide whatever is random."""
    bfloat16: bool = False
    behind: Mapping[Slot, Behind] = field(default_factory=dict)


class Passes:
    def __init__(self, module: nn.Module, layout: Layout, probe: Probe, objective: Objective) -> None:
        self.module, self.layout, self.probe, self.objective = module, layout, probe, objective
        self._slots = {id(slot.tensor): slot for slot in layout.weights + layout.buffers}
        self._written = [slot for slot in layout.buffers if slot.names[0] in probe.changed]
        kernels = any(map(probe.is_kernel, probe.uses))
        gains = kernels or probe.largest_product >= LARGE_WEIGHT or (probe.drops and not probe.draws)
        self._rewrites = gains and not probe.opaque
        self._bound, self._trains = 0, False

    def gradient(self, lanes: Lanes, shares: Tensor | float) -> Pieces:
        """Updates the buffers in place."""
        x, target, slots, axis = lanes.x, lanes.target, self.layout.weights, lanes.x.ndim - 1
        self._switch(train=True)
        with torch.enable_grad(), self._seeded(lanes):
            if axis:
                leaves = [slot.view(x).requires_grad_() for slot in slots]
                inside, factors = self._stacked(lanes, leaves)
                gradients = _backward(inside, self.objective.slope(inside, target, shares, axis), leaves)
            else:
                inside, factors = self._alone(lanes)
                if inside.requires_grad:  # Into `grad`, as checkpointing and hooks expect.
                    _backward(inside, self.objective.slope(inside, target, shares, axis), [])
                gradients = [slot.tensor.grad for slot in slots]
                for slot in slots:
                    slot.tensor.grad = None
        dense = [(slot, g.to_dense()) for slot, g in zip(slots, gradients, strict=True) if g is not None]
        return Pieces(dense, [(slot, slopes, _own(rows, lanes)) for slot, slopes, rows in factors])

    def measure(self, lanes: Lanes) -> Measures:
        """In eval mode."""
        self._switch(train=False)
        with torch.no_grad(), self._seeded(lanes):
            if lanes.x.ndim == 1:
                output, _ = self._alone(lanes)
            else:
                output, _ = self._stacked(lanes, [slot.view(lanes.x) for slot in self.layout.weights])
            return self.objective.measure(output, lanes.target, lanes.x.ndim - 1)

    def _switch(self, *, train: bool) -> None:
        self._trains = train
        if self.module.training != train:
            self.module.train(train)

    def _forward(self, inputs: Tensor, target: Tensor, rewrite: Rewrite | None, lower: bool) -> Any:
        with rewrite or nullcontext():
            with torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False) if lower else _AS_IS:
                output = self.module(inputs)
            return self.objective.inside(output, target) if self._trains else output

    def _alone(self, lanes: Lanes) -> tuple[Any, list[Factors]]:
        """The module's own tensors become views of the vectors, so every reference to them stays true."""
        x, buffers, keys = lanes.x, lanes.buffers, None if self.probe.draws else lanes.keys
        # Opaque modules, and RNNs on a GPU, may have pointed their weights elsewhere.
        if x.data_ptr() != self._bound or self.probe.opaque or not x.is_cpu:
            for slot in self.layout.weights:
                slot.tensor.data = slot.view(x)
            self._bound = x.data_ptr()
        for slot in self.layout.buffers:
            slot.tensor.data = slot.read(buffers)
        rewrite = Rewrite(self._slots, lanes.behind, keys) if self._rewrites else None
        result = self._forward(lanes.inputs, lanes.target, rewrite, lanes.bfloat16)
        for slot in self.layout.weights if self.probe.opaque else ():
            if slot.tensor.data_ptr() != slot.view(x).data_ptr():  # `weight.data = ...`, as for a max-norm.
                slot.view(x).copy_(slot.tensor.detach())
        for slot in self.layout.buffers:
            home, key = slot.homes[0]
            if home[key] is not slot.tensor or not slot.tensor.is_floating_point():
                if self._trains:
                    slot.view(buffers).copy_(home[key].detach())
                home[key] = slot.tensor
        return result, rewrite.factors if rewrite else []

    def _stacked(self, lanes: Lanes, weights: list[Tensor]) -> tuple[Tensor, list[Factors]]:
        """The forward pass under vmap, which leaves an ordinary graph for the backward pass."""
        slots, buffers, count = self.layout.weights + self.layout.buffers, lanes.buffers, len(lanes.x)
        # Statistics are flattened over the lanes, and an update must reach them through that view.
        values = weights + [
            slot.read(buffers).clone(memory_format=torch.contiguous_format)
            if slot in self._written
            else slot.read(buffers)
            for slot in self.layout.buffers
        ]
        with _vmap(count) as level, sdpa_kernel(SDPBackend.MATH) if self.probe.attends else _AS_IS:
            seen = [functorch._add_batch_dim(value, 0, level) for value in values]
            rewrite = Rewrite(
                dict(zip(map(id, seen), slots, strict=True)), lanes.behind, lanes.keys, count, level
            )
            try:
                _install(slots, seen)
                inputs, target = (functorch._add_batch_dim(t, 0, level) for t in (lanes.inputs, lanes.target))
                results = [self._forward(inputs, target, rewrite, lanes.bfloat16)]
                results += [slot.homes[0][0][slot.homes[0][1]] for slot in self._written]
            finally:
                _install(slots, [slot.tensor for slot in slots])
            result, *written = (functorch._remove_batch_dim(tensor, level, count, 0) for tensor in results)
        if self._trains:
            for slot, value in zip(self._written, written, strict=True):
                slot.view(buffers).copy_(value.detach())
        return result, rewrite.factors

    def _seeded(self, lanes: Lanes) -> Any:
        if lanes.keys is None or not self.probe.draws:
            return _AS_IS
        return seeded(int(lanes.keys), lanes.x.device, python=self.probe.draws_in_python)


def _own(rows: Tensor, lanes: Lanes) -> Tensor:
    """Where a layer's input is itself a weight, it may change before the factors are multiplied."""
    vectors = (each.untyped_storage().data_ptr() for each in (lanes.x, lanes.buffers))
    return rows.clone() if rows.untyped_storage().data_ptr() in vectors else rows


def _backward(output: Tensor, slope: Tensor, leaves: list[Tensor]) -> list[Tensor | None]:
    """autograd.grad, or without leaves autograd.backward. Given a slope, both would import SymPy."""
    run: Any = torch.autograd.Variable._execution_engine.run_backward
    options = {"allow_unreachable": True, "accumulate_grad": not leaves}
    return list(run((output,), (slope,), False, False, tuple(leaves), **options) or ())


def _install(slots: list[Slot], tensors: list[Tensor]) -> None:
    for slot, tensor in zip(slots, tensors, strict=True):
        for home, key in slot.homes:
            home[key] = tensor


@contextmanager
def _vmap(lanes: int) -> Iterator[int]:
    """torch.vmap without its wrapping of arguments, which costs more than a small model's step."""
    warn = functorch._set_vmap_fallback_warning_enabled  # type: ignore[attr-defined]
    warn(False)  # A call without a rule is looped over, exactly.
    level = functorch._vmap_increment_nesting(lanes, "error")
    try:
        yield level
    finally:
        functorch._vmap_decrement_nesting()
        warn(True)
