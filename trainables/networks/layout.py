"""Where each of a module's tensors lies in the model's two vectors."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .convolutions import Window
from .probe import Probe

LINE = 16
"""Large tensors and whole vectors are padded to this many numbers, so that they begin on a cache line."""


@dataclass(frozen=True, eq=False)
class Slot:
    names: tuple[str, ...]
    """More than one where the tensor is tied."""
    homes: tuple[tuple[dict[str, Any], str], ...]
    """The dictionaries in which its layers keep it, and its key in each."""
    tensor: Tensor
    """The module's own."""
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    cut: Window | None
    """Where the vector holds only the live taps of a kernel."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, vectors: Tensor) -> Tensor:
        """[..., size] -> [..., *shape]"""
        shape, strides = self.shape, self.strides
        if vectors.ndim == 2:
            shape, strides = (vectors.shape[0], *shape), (vectors.stride(0), *strides)
        return vectors.as_strided(shape, strides, self.offset + vectors.storage_offset())

    def matrix(self, vectors: Tensor) -> Tensor:
        """[..., size] -> [..., out, the rest as it lies]"""
        return vectors.narrow(-1, self.offset, self.size).view(*vectors.shape[:-1], self.shape[0], -1)

    def read(self, vectors: Tensor) -> Tensor:
        """`view`, or a rounded copy where the module wants whole numbers."""
        view = self.view(vectors)
        return view if self.tensor.is_floating_point() else view.round().to(self.tensor.dtype)

    def live(self, whole: Tensor) -> Tensor:
        return whole[:, :, *self.cut.live] if self.cut else whole


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    parameters = dict(module.named_parameters(remove_duplicate=False))
    return parameters | dict(module.named_buffers(remove_duplicate=False))


def _can_be_averaged(tensor: Tensor) -> bool:
    """Not so a mask of -inf, or an integer that float32 would round."""
    if tensor.is_complex() or tensor.is_sparse:
        return False
    return bool((tensor.isfinite() if tensor.is_floating_point() else tensor.double().abs() <= 2**24).all())


class Layout:
    """It follows from the module, the shape of a sample and `cut_idle`, and from nothing else."""

    def __init__(
        self, module: nn.Module, first: Mapping[str, Tensor], probe: Probe, cut_idle: bool, dtype: torch.dtype
    ) -> None:
        """`first` is the module's buffers as they were before the probe."""
        self.dtype = dtype
        tensors = named_tensors(module)
        aliases: dict[int, list[str]] = defaultdict(list)
        for name, tensor in tensors.items():
            aliases[id(tensor)].append(name)
        self.weights: list[Slot] = []
        self.buffers: list[Slot] = []
        self.constants: dict[str, Tensor] = {}
        """The buffers that no vector can hold. All lanes share them."""
        self.sizes = [0, 0]
        for names in aliases.values():
            tensor = tensors[names[0]]
            trained = isinstance(tensor, nn.Parameter) and tensor.requires_grad
            begun = tensor if isinstance(tensor, nn.Parameter) else first.get(names[0])
            if not trained and (begun is None or begun.shape != tensor.shape or not _can_be_averaged(begun)):
                self.constants |= dict.fromkeys(names, tensor.detach().cpu().clone())
                continue
            cut = probe.cut(names[0]) if cut_idle else None
            shape = tuple((tensor[:, :, *cut.live] if cut else tensor).shape)
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            if len(shape) == 4 and probe.is_kernel(names[0]):
                strides = (strides[0], 1, shape[3] * shape[1], shape[1])
            offset = _padded(self.sizes[not trained], math.prod(shape))
            homes = tuple(_home(module, name) for name in names)
            slot = Slot(tuple(names), homes, tensor, offset, shape, strides, cut)
            (self.weights if trained else self.buffers).append(slot)
            self.sizes[not trained] = offset + math.prod(shape)
        self.sizes = [_padded(size, size) for size in self.sizes]
        self.saved = list(module.state_dict())

    def pack(self, tensors: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The weights and the buffers, on the CPU."""
        x, buffers = (torch.zeros(size, dtype=self.dtype) for size in self.sizes)
        for slots, vector in (self.weights, x), (self.buffers, buffers):
            for slot in slots:
                slot.view(vector).copy_(slot.live(tensors[slot.names[0]].detach()))
        return x, buffers

    def unpack(self, x: Tensor, buffers: Tensor, initial: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Every tensor by every name, on the CPU. Dead taps come from `initial`."""
        tensors = dict(self.constants)
        for slots, vector in (self.weights, x.cpu().contiguous()), (self.buffers, buffers.cpu().contiguous()):
            for slot in slots:
                value = slot.read(vector)
                if slot.cut:
                    value = initial[slot.names[0]].detach().clone()
                    slot.live(value).copy_(slot.view(vector))
                elif not torch.equal(value.to(self.dtype), slot.view(vector)):
                    value = slot.view(vector)  # An average of counters need not be whole.
                tensors |= dict.fromkeys(slot.names, value.clone(memory_format=torch.contiguous_format))
        return tensors


def _padded(offset: int, size: int) -> int:
    return offset + -offset % LINE if size >= 256 * LINE else offset


def _home(module: nn.Module, name: str) -> tuple[Any, str]:
    path, _, key = name.rpartition(".")
    layer = module
    for step in filter(None, path.split(".")):
        layer = getattr(layer, step)
    return layer._parameters if key in layer._parameters else layer._buffers, key
