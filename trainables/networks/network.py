"""Any nn.Module as a problem, on the fastest path that is exact for it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from ..data.dataset import Data, Samples
from ..data.resident import Resident
from ..device import CPU
from ..errors import require
from ..losses import Loss
from ..models import require_size
from ..problems.problem import Batch, Gradient, Problem
from ..randomness import Purpose, keys
from ..seeding import seeded
from .backlog import Backlog
from .divergence import each_part
from .layout import Layout, named_tensors
from .objective import Measures, Objective, UserLoss
from .passes import Lanes, Passes
from .probe import SAMPLES, Probe, identical
from .replay import Replays, capture_cuda
from .rewrite import LARGE_WEIGHT
from .sizes import Sizes
from .stacks import Part, Parts, Pieces, as_lanes, split, write_back


def _varied_samples(data: Data, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """A few rows that differ, if there are such, with their inputs and targets."""
    spread = np.linspace(0, len(data.train) - 1, 32).astype(np.int64)
    rows = np.resize(list({data.train.x[row].tobytes(): row for row in spread}.values()), SAMPLES)
    few = Data(Samples(data.train.x[rows], data.train.y[rows]), standardize=data.standardize)
    return torch.from_numpy(rows), *Resident(few, dtype, CPU).take(torch.arange(SAMPLES))


class Network(Problem):
    uses_autograd = True

    def __init__(
        self,
        make_module: Callable[[], nn.Module],
        loss: Loss | UserLoss,
        data: Data,
        *,
        dtype: torch.dtype,
        device: torch.device,
        batch_size: int,
        cut_idle: bool,
        bfloat16: bool = False,
    ) -> None:
        """`batch_size` is a hint for `lanes`. `cut_idle` says that a weight without gradient never moves."""
        require(dtype == torch.float32 or not bfloat16, "bfloat16: it needs dtype float32. Drop one of them.")
        self.dtype, self.device, self._bfloat16 = dtype, torch.device(device), bfloat16
        self._make_module, self._data = make_module, data
        self._rows, self._inputs, target = _varied_samples(data, dtype)
        module = self._build(0)
        self._first = {name: buffer.clone() for name, buffer in module.named_buffers(remove_duplicate=False)}
        self.parameters = sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
        self._objective = objective = Objective(loss, data, dtype)
        with seeded(0), torch.enable_grad():
            self._probe = probe = Probe(module, self._inputs, lambda output: objective.check(output, target))
            if batch_size == 1 and "batch_norm" in probe.calls:
                module.train()(self._inputs[:1].clone())  # It may refuse a lone sample.
        # Moving a module replaces its buffers, so the layout comes after.
        for movable in module, objective.loss:
            if isinstance(movable, nn.Module):
                movable.to(self.device)
        self._layout = layout = Layout(module, self._first, probe, cut_idle, dtype)
        self._require_constants(self._first)
        self._passes = Passes(module, layout, probe, objective)
        self._train = Resident(data, dtype, self.device)
        large = (slot for slot in layout.weights if slot.size >= LARGE_WEIGHT and self.device.type == "cpu")
        self._may_wait = {slot for slot in large if probe.is_only_multiplied(slot.names[0]) and not bfloat16}
        self._backlog: Backlog | None = None
        self._sizes = Sizes(probe, layout, self.device, sum(slot.size for slot in self._may_wait))
        self._additive = probe.separable and isinstance(loss, Loss)
        self.writes_weights = probe.opaque
        self.flops = probe.flops
        samples = min(batch_size, self._sizes.chunk) if self._additive else batch_size
        self.lanes = self._sizes.offered(self._most_lanes(samples), samples)
        # Only a module that stacks is known to give a layer as many rows at every step: vmap refuses others.
        self.shares_weights = bool(self._may_wait) and self._most_lanes(samples) > 1
        self.pool = self._sizes.chunk if self._additive and not (probe.draws or probe.drops) else 0
        replayable = self.device.type == "cuda" and not probe.draws
        self._step = Replays(self._pieces, capture_cuda) if replayable else self._pieces

    def _build(self, seed: int) -> nn.Module:
        with seeded(seed):
            module = self._make_module()
            require(
                isinstance(module, nn.Module),
                f"model: the factory returned a {type(module).__name__}. Return a torch.nn.Module.",
            )
            # `to(dtype)` would also make complex buffers real.
            module = module.cpu().double() if self.dtype == torch.float64 else module.cpu().float()
            if any(map(nn.parameter.is_lazy, named_tensors(module).values())):
                module.eval()(self._inputs.clone())
        weights = list(module.parameters())
        layers = list(module) if isinstance(module, nn.Sequential) else []
        entry = next((layer for layer in layers if not isinstance(layer, nn.Flatten)), None)
        require(
            self._inputs.is_floating_point() or type(entry) not in (nn.Linear, nn.Conv2d),
            "model: its first layer needs real numbers, and the samples are integers. "
            "Save them as floats, or use a model of your own that embeds them.",
        )
        require(any(weight.requires_grad for weight in weights), "model: it has no trainable parameter.")
        require(not any(map(torch.is_complex, weights)), "model: keep complex parameters as pairs of reals.")
        require_size(sum(weight.numel() for weight in weights))
        return module

    def _require_constants(self, tensors: Mapping[str, Tensor]) -> None:
        for name, constant in self._layout.constants.items():
            given = tensors.get(name, constant)
            require(
                name not in self._probe.changed and identical(given, constant),
                f"model: the buffer {name} cannot be averaged, and yet differs between seeds or steps. "
                "Create it in __init__, in its final shape, real and finite, with integers within 2^24.",
            )

    def initial(self, seed: int) -> tuple[Tensor, Tensor]:
        tensors = named_tensors(self._build(seed))
        self._require_constants(tensors)
        return self.vectors(tensors)

    def state_dict(self, x: Tensor, buffers: Tensor, seed: int) -> dict[str, Tensor]:
        layout = self._layout
        cuts = any(slot.cut for slot in layout.weights + layout.buffers)
        tensors = layout.unpack(x, buffers, named_tensors(self._build(seed)) if cuts else {})
        return {name: tensors[name] for name in layout.saved if name in tensors}

    def vectors(self, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """A non-persistent buffer, which no `state` has, is as seed 0 begins it."""
        x, buffers = self._layout.pack(self._first | dict(state))
        return x.to(self.device), buffers.to(self.device)

    def _most_lanes(self, samples: int) -> int:
        lanes = self._sizes.lanes(samples)
        return lanes if lanes > 1 and self._stacks else 1

    @cached_property
    def _stacks(self) -> bool:
        """Whether the module runs under vmap, and there does what it does alone."""
        if self._probe.draws:
            return False
        x, buffers = (torch.stack(pair) for pair in zip(self.initial(0), self.initial(1), strict=True))
        # Weights that begin at zero would hide an error.
        x += 0.01 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x)
        rows, key = self._rows.expand(2, -1).to(self.device), torch.arange(2, device=self.device)
        passes, take = self._passes, self._train.take

        def results(part: Part, bfloat16: bool = False) -> list[Tensor]:
            own, out = buffers[part].clone(), torch.zeros_like(x[part])
            pieces = passes.gradient(Lanes(x[part], own, *take(rows[part]), key[part], bfloat16), 1)
            pieces.add_to(out, out.new_ones(out.shape[:-1]))
            found = [slot.view(out) for slot in self._layout.weights] + [own]
            if isinstance(self._objective.loss, Loss):
                found.append(passes.measure(Lanes(x[part], own, *take(rows[part]), key[part]))[0])
            return found

        alone = [torch.stack(pair) for pair in zip(results(0), results(1), strict=True)]
        try:
            stacked = results(slice(2))
            if self._bfloat16:
                results(slice(2), bfloat16=True)
        except Exception:  # vmap refuses in many ways, and the module has just run without it.
            return False
        # A tensor that the stack missed is wholly wrong, whereas rounding can at most flip a few ReLUs.
        floor = 1e-5 * sum(each.norm() for each in alone[: len(self._layout.weights)])
        return all((a - b).norm() <= 0.05 * b.norm() + floor for a, b in zip(stacked, alone, strict=True))

    def _keys(self, *coordinates: np.ndarray | int) -> Tensor:
        """Seeding takes them on the host, and dropout on the device."""
        made = torch.from_numpy(keys(Purpose.LAYERS, *coordinates).view(np.int64))
        return made if self._probe.draws else made.to(self.device, non_blocking=True)

    def gradient(self, x: Tensor, buffers: Tensor, batch: Batch) -> Gradient:
        key = None
        if self._probe.draws or self._probe.drops:
            key = self._keys(np.broadcast_to(batch.seeds, len(x)), batch.nodes[:, None], batch.step).flatten()
        parts = self._step(x, buffers, batch.rows, batch.shares, key)
        return partial(self._backlog.add_to, parts) if self._backlog else parts.add_to

    @contextmanager
    def plain_steps(self, x: Tensor, start: Tensor, count: int) -> Iterator[None]:
        lanes = as_lanes(x)
        if self.shares_weights and count > 1 and lanes.data_ptr() == x.data_ptr():
            self._backlog = Backlog(lanes, start, count, self._may_wait)
        try:
            yield
            if self._backlog:
                self._backlog.settle()
        finally:
            self._backlog = None

    def _pieces(
        self, x: Tensor, buffers: Tensor, rows: Tensor, shares: Tensor | None, key: Tensor | None
    ) -> Parts:
        samples = rows.shape[-1]
        chunk = min(samples, self._sizes.chunk) if self._additive else samples
        models, state, rows = as_lanes(x), as_lanes(buffers), as_lanes(rows.expand(*x.shape[:2], -1))

        def whole(gradient: Tensor) -> Pieces:
            return Pieces([(slot, slot.view(gradient)) for slot in self._layout.weights], [])

        def compute(part: Part) -> Pieces:
            model, own, total = models[part], state[part], None
            behind = self._backlog.behind(part) if self._backlog else {}
            for start in range(0, samples, chunk):
                some = slice(start, start + chunk)
                inputs, target = self._train.take(rows[part, some])
                share = 1 / samples if shares is None else shares[some]
                own_key = None if key is None else key[part] + (start << 20)  # Each chunk has its own masks.
                lanes = Lanes(model, own, inputs, target, own_key, self._bfloat16, behind)
                pieces = self._passes.gradient(lanes, share)
                if chunk < samples:  # Factors grow with the samples, and their sum does not.
                    total = model.new_zeros(model.shape) if total is None else total
                    pieces.add_to(total, model.new_ones(model.shape[:-1]))
            return pieces if total is None else whole(total)

        groups = split(len(models), self._most_lanes(chunk))
        parts = Parts(each_part(groups, len(models), compute, lambda lane: whole(models[lane] * math.nan)))
        write_back(buffers, state)
        return parts

    @cached_property
    def _test(self) -> Resident:
        return Resident(self._data, self.dtype, self.device, test=True)

    def evaluate(self, x: Tensor, buffers: Tensor, rows: Tensor, test: bool) -> tuple[Tensor, Tensor | None]:
        if len(rows) == 1:  # A loss that squeezes its output cannot take a lone sample.
            losses, correct = self.evaluate(x, buffers, rows.repeat(2), test)
            return losses[:, :1], None if correct is None else correct[:, :1]
        samples, builtin = self._test if test else self._train, isinstance(self._objective.loss, Loss)
        chunk = self._sizes.chunk if builtin and self._probe.separable_in_eval else self._sizes.whole
        chunks = rows.tensor_split(max(1, math.ceil(len(rows) / chunk)))
        x, buffers, key = as_lanes(x[:, None]), as_lanes(buffers[:, None]), self._keys(np.zeros(len(x), int))

        def measure(part: Part, some: Tensor) -> Measures:
            inputs, target = samples.take(some.expand(*x[part].shape[:-1], -1))
            return self._passes.measure(Lanes(x[part], buffers[part], inputs, target, key[part]))

        by_part = each_part(
            split(len(x), self._most_lanes(len(chunks[0])) if builtin else 1),
            len(x),
            lambda part: _joined([measure(part, some) for some in chunks], torch.hstack),
            lambda lane: (x.new_full(rows.shape, math.nan), None),
        )
        return _joined([measures for _, measures in by_part], torch.vstack)


def _joined(measures: list[Measures], join: Callable[[list[Tensor]], Tensor]) -> Measures:
    losses = join([each for each, _ in measures])
    if all(each is None for _, each in measures):
        return losses, None
    return losses, join([loss if each is None else each for loss, each in measures])  # Such a loss is NaN.
