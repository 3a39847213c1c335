"""What a module does, learnt by recording its torch calls on a few samples."""

import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .convolutions import Window, find_window

SAMPLES, PART = 5, slice(1, 3)
"""The probe's batch, and the part of it that is also run alone."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FACTS = _names("dtype device is_cuda is_cpu is_nested is_sparse is_floating_point requires_grad ndim dim")
_SIZES = _names("shape size len numel is_contiguous")
_OPAQUE = _names(
    "bool int float_ index item tolist numpy array contains equal allclose is_nonzero nonzero "
    "grad backward register_hook requires_grad_ data set data_ptr stride as_strided"
)
"""Calls through which values, strides or the autograd graph reach Python."""
_KNOWN = _names(
    "linear bilinear conv1d conv2d conv3d conv_transpose1d conv_transpose2d embedding one_hot matmul bmm mm "
    "einsum lstm gru rnn_tanh rnn_relu lstm_cell gru_cell multi_head_attention_forward "
    "scaled_dot_product_attention group_norm layer_norm rms_norm instance_norm batch_norm normalize dropout "
    "dropout1d dropout2d max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d interpolate pad "
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool1d adaptive_max_pool2d relu relu6 leaky_relu "
    "prelu elu selu celu gelu silu mish glu tanh sigmoid hardtanh hardswish hardsigmoid softplus softmax "
    "log_softmax add radd iadd sub rsub isub mul rmul imul div truediv itruediv rdiv neg pow square sqrt "
    "rsqrt exp log abs sin cos clamp eq ne lt le gt ge where masked_fill sum mean amax var std view reshape "
    "flatten unflatten squeeze unsqueeze transpose permute t T mT expand repeat contiguous clone getitem cat "
    "stack chunk split unbind to type_as float double long zeros ones full new_zeros zeros_like arange triu "
    "tril invert and or assert max min log1p logsumexp norm view_as reshape_as expand_as narrow select detach"
)
"""Calls that treat the rows of an axis alike and apart, if they do so on the probe's samples."""


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> Iterator[Tensor]:
    return (leaf for leaf in _leaves(value) if isinstance(leaf, Tensor))


def identical(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(a.to_dense(), b.to_dense(), rtol=0, atol=0, equal_nan=True)


def _close(a: Tensor, b: Tensor) -> bool:
    """Equal but for rounding, which is measured against the largest entry."""
    if a.shape != b.shape or not a.is_floating_point() or not a.numel():
        return torch.equal(a, b)
    largest = float(b.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(a, b, rtol=0, atol=largest * torch.finfo(a.dtype).eps ** 0.5)


@dataclass(frozen=True)
class _Call:
    name: str
    inputs: list[torch.Size]
    outputs: list[Tensor]


class Trace(TorchFunctionMode):
    """One forward pass, with its dropout left out."""

    def __init__(self, module: nn.Module, x: Tensor) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.uses: dict[int, list[Window | str]] = defaultdict(list)
        """By parameter's id: the window where it is a kernel on a small map, "matrix" where it is a
        linear layer's, and else the call's name."""
        self.opaque = any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules())
        self.drops = False
        self.products = self.activations = self.largest_product = 0
        self._parameters = {id(parameter) for parameter in module.parameters()}
        with self:
            self.output = module(x.clone())
        # The loss may read a weight, as a penalty does. An object of the user's may hold any of them.
        plain = all(isinstance(leaf, Tensor | float | int | str | None) for leaf in _leaves(self.output))
        for key in map(id, tensors_in(self.output)) if plain else self._parameters:
            self.uses[key].append("output")

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name  # type: ignore[attr-defined]
        in_place = (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace", False)
        name = {"__float__": "float_", "requires_grad_": "requires_grad_"}.get(name, name.strip("_"))
        if func is nn.functional.dropout:
            self.drops |= kwargs["training"] and kwargs["p"] > 0
            kwargs = kwargs | {"training": False}
        result = func(*args, **kwargs)
        if name in _FACTS:
            return result
        inputs, outputs = list(tensors_in((args, kwargs))), list(tensors_in(result))
        weights = [tensor for tensor in inputs if id(tensor) in self._parameters]
        window = None
        if func is torch.conv2d and len(args) > 1 and args[0].ndim == 4:
            options = {key: value for key, value in kwargs.items() if key != "bias"}
            window = find_window(args[0], args[1].shape[2:], *args[3:], **options)
        for weight in weights:
            is_matrix = len(args) > 1 and weight is args[1] and weight is not args[0]
            kind = window or ("matrix" if func is nn.functional.linear else name)
            self.uses[id(weight)].append(kind if is_matrix else name)
        if name in _SIZES:
            return result
        # A map that is rewritten in another memory order would no longer share memory with its views.
        base = inputs[0]._base if inputs and (in_place or name == "setitem") else None
        self.opaque |= name in _OPAQUE or (base is not None and base.ndim == 4) or _hidden_from_autograd()
        # vmap gets these options of an embedding wrong, and max_norm writes the weight.
        usual = {"padding_idx": None, "max_norm": None, "scale_grad_by_freq": False}
        self.opaque |= any(kwargs.get(key, plain) != plain for key, plain in usual.items())
        self._count(name, inputs, weights, outputs, window)
        self.activations += 0 if in_place else sum(out.numel() for out in outputs if out._base is None)
        self.calls.append(_Call(name, [t.shape for t in inputs], [out.detach().clone() for out in outputs]))
        return result

    def _count(
        self,
        name: str,
        inputs: list[Tensor],
        weights: list[Tensor],
        outputs: list[Tensor],
        window: Window | None,
    ) -> None:
        if name in ("linear", "conv1d", "conv2d", "conv3d"):
            taps = inputs[1].shape[1] * window.taps if window else inputs[1][0].numel()
            self.products += outputs[0].numel() * taps
            self.largest_product = max(self.largest_product, inputs[1].numel())
        elif outputs and name != "embedding" and (matrices := sum(w.numel() for w in weights if w.ndim == 2)):
            self.products += outputs[0].shape[:-1].numel() * matrices


def _hidden_from_autograd() -> bool:
    """Inside a custom Function or activation checkpointing, the backward pass is the user's own."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return not torch.is_grad_enabled() or hooks is not None


def _has_own_backward(output: Any) -> bool:
    pending, seen = [tensor.grad_fn for tensor in tensors_in(output)], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in seen)


def _keeps_apart(whole: _Call, part: _Call) -> bool:
    """Whether a call gave some samples the same results alone as it did among others."""
    if whole.name != part.name or whole.name not in _KNOWN or len(whole.outputs) != len(part.outputs):
        return False
    for among, alone in zip(whole.outputs, part.outputs, strict=True):
        axes = [axis for axis, (a, b) in enumerate(zip(among.shape, alone.shape, strict=False)) if a != b]
        if len(axes) == 1 and among.shape[axes[0]] % SAMPLES == 0:
            each = among.shape[axes[0]] // SAMPLES
            among = among.narrow(axes[0], PART.start * each, (PART.stop - PART.start) * each)
        elif whole.inputs != part.inputs:
            return False  # It reduced over the samples, even if these few agree on the result.
        if not _close(alone, among):
            return False
    return True


def _separable(whole: Trace, part: Trace) -> bool:
    alike = isinstance(whole.output, Tensor) and len(whole.calls) == len(part.calls) and not whole.opaque
    return alike and whole.output.shape[:1] == (SAMPLES,) and all(map(_keeps_apart, whole.calls, part.calls))


def _python_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


class Probe:
    """The facts that decide which savings are exact for a module. Probing alters its weights and buffers."""

    def __init__(self, module: nn.Module, x: Tensor, finish: Callable[[Any], object]) -> None:
        """`x` is SAMPLES samples, and `finish` takes their output to the loss."""
        for weight in module.parameters():
            if weight.is_floating_point() and not weight.any():
                weight.data.normal_(std=0.1)  # Zeros would hide whatever they multiply.
        before = {name: buffer.clone() for name, buffer in module.named_buffers()}
        generators = torch.get_rng_state(), _python_generators()
        train = Trace(module.train(), x)
        before = {name: buffer.clone() for name, buffer in module.named_buffers()} | before
        train_part = Trace(module, x[PART])
        finish(train.output)
        # Without autograd a transformer takes a fused path, so these passes keep it on too.
        test, test_part = Trace(module.eval(), x), Trace(module, x[PART])
        traces = train, train_part, test, test_part
        after = dict(module.named_buffers())

        self.changed = {name for name, buffer in before.items() if not identical(buffer, after[name])}
        """The buffers that a forward pass writes."""
        self.draws_in_python = generators[1] != _python_generators()
        self.opaque = self.draws_in_python or train.opaque or test.opaque or _has_own_backward(train.output)
        """Whether other samples might take other calls, so that the module has to run just as written."""
        self.draws = self.opaque or not torch.equal(generators[0], torch.get_rng_state())
        """Whether it may draw random numbers otherwise than by plain dropout."""
        self.drops = train.drops or test.drops
        varied = not self.opaque and bool((x != x[0]).any())
        self.separable = varied and not self.changed and _separable(train, train_part)
        """Whether samples are known not to interact in training."""
        self.separable_in_eval = varied and _separable(test, test_part)
        self.flops = (6 * train.products + 10 * train.activations) / SAMPLES
        self.activations = max(1, train.activations // SAMPLES)
        """How many numbers one sample's forward pass makes."""
        self.calls = [call.name for call in train.calls]
        self.attends = any("attention" in name for name in self.calls)
        self.largest_product = train.largest_product
        self.uses = {
            name: [use for trace in traces for use in trace.uses[id(weight)]]
            for name, weight in module.named_parameters()
        }

    def is_kernel(self, name: str) -> bool:
        """Whether conv2d, and nothing else, reads this parameter."""
        uses = self.uses.get(name, [])
        return bool(uses) and not self.opaque and all(isinstance(u, Window) or u == "conv2d" for u in uses)

    def is_only_multiplied(self, name: str) -> bool:
        """Whether nothing reads this parameter but linear, or conv2d on small maps, as their matrix."""
        uses = self.uses[name]
        return bool(uses) and not self.opaque and all(isinstance(u, Window) or u == "matrix" for u in uses)

    def cut(self, name: str) -> Window | None:
        """The window of a kernel that has dead taps, the same ones wherever it is used."""
        uses = self.uses[name] if self.is_kernel(name) else [""]
        first = uses[0]
        agree = isinstance(first, Window) and all(
            isinstance(u, Window) and u.live == first.live for u in uses
        )
        return first if agree and isinstance(first, Window) and first.cuts else None
