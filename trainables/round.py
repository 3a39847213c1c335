"""One synchronous round, for every algorithm, problem and placement."""

import copy
from collections.abc import Iterable
from contextlib import nullcontext

import torch
from torch import Tensor

from .algorithms.local_sgd import Local
from .algorithms.participation import Draw
from .chunks import Chunk, chunks
from .errors import require
from .problems.problem import Gradient, Problem
from .setting import Setting
from .stack import Stack
from .team import Team


class Round:
    """An actor takes its drawn nodes chunk by chunk and adds each into running sums, so memory follows
    the chunk and not the number of nodes. The team then adds up its sums, and every member updates its
    own copy of the server."""

    def __init__(self, setting: Setting, problem: Problem, team: Team, lanes: int) -> None:
        self.setting, self.problem, self.team, self.lanes = setting, problem, team, lanes
        self.algorithm = copy.copy(setting.algorithm)
        self.algorithm.prepare(problem, setting.federation, setting.local_steps)
        self.mine = team.share(len(setting.federation))
        self.plain = self.algorithm.takes_plain_steps and not setting.weight_decay
        self._spaces: dict[int, tuple[Tensor, Tensor, Tensor, list[Tensor]]] = {}

    def __call__(self, stack: Stack, round: int) -> None:
        # Autograd's bookkeeping is a good part of a small model's step, even where nothing needs a gradient.
        with nullcontext() if self.problem.uses_autograd else torch.inference_mode():
            self._play(stack, round)

    def _play(self, stack: Stack, round: int) -> None:
        algorithm, problem = self.algorithm, self.problem
        draw, parts, samples = self._draw(stack, round)
        phases = algorithm.phases(self.setting.local_steps, round)
        models, buffers, flat, (*sums, buffer_change, mean, square) = self._space(stack)
        for phase, count in enumerate(phases):
            flat.zero_()
            for chunk in parts:
                model, own = models[:, : chunk.width], buffers[:, : chunk.width]
                own.copy_(stack.buffers.unsqueeze(1))
                local = self._steps(stack, chunk, model, own, round, phase, count)
                if mean.numel():
                    away = local.model - local.start
                    _accumulate(mean, away, chunk.shares)
                    _accumulate(square, away.square_().sum(2, keepdim=True), chunk.shares)
                for total, value in zip(sums, algorithm.send(local), strict=True):
                    _accumulate(total, value, chunk.shares)
                if own.numel():
                    _accumulate(buffer_change, own.sub_(stack.buffers.unsqueeze(1)), chunk.shares)
                for name, value in local.memory.items():
                    if value.data_ptr() != stack.memory[name][:, chunk.first :].data_ptr():  # It is no view.
                        stack.memory[name][:, chunk.place] = value
            self.team.add_up(flat)
            algorithm.exchange(stack.memory, self.team)
            whole = float(draw.shares.sum()) or 1.0
            stack.buffers.add_(buffer_change, alpha=1 / whole)
            if mean.numel():
                stack.drift = (square.squeeze(1) / whole - (mean / whole).square().sum(1)).clamp_(min=0)
            if draw.growth:
                sums[0].add_(stack.server["model"], alpha=draw.growth)
            algorithm.update(stack.server, sums, phase)
            for name, value in stack.server.items():
                if value.untyped_storage().data_ptr() == flat.data_ptr():  # The sums are work space.
                    stack.server[name] = value.clone()
            stack.step += count
        stack.samples += samples * sum(phases)
        stack.bytes += (
            algorithm.messages(len(draw.nodes), phases) * problem.parameters * problem.dtype.itemsize
        )

    def _steps(
        self, stack: Stack, chunk: Chunk, model: Tensor, buffers: Tensor, round: int, phase: int, count: int
    ) -> Local:
        """Takes a chunk's nodes through `count` local steps."""
        algorithm, decay, step = self.algorithm, self.setting.weight_decay, stack.step

        def gradient(at: Tensor) -> Gradient:
            if chunk.idle:
                return lambda out, scale: None
            if self.problem.writes_weights:
                at = at if at is model else at.clone()
            elif step == stack.step and at is model and algorithm.poolable_steps and len(model) == 1:
                at = server["model"].expand_as(model)  # The same numbers, but read from memory only once.
            pending = [self.problem.gradient(at, buffers, chunk.batch(step))]
            pull = at * decay if decay else None

            def add(out: Tensor, scale: Tensor) -> None:
                require(
                    pending, "algorithm: a gradient is added once. To reuse it, add it to a tensor of zeros."
                )
                pending.pop()(out, scale)
                if pull is not None:
                    out.addcmul_(pull, scale)

            return add

        stepsize = stack.stepsizes if chunk.rates is None else stack.stepsizes * chunk.rates
        server = {name: value.unsqueeze(1) for name, value in stack.server.items()}
        memory = {name: value[:, chunk.place] for name, value in stack.memory.items()}
        local = Local(
            model, server, memory, gradient, chunk.nodes, chunk.importance, phase, stepsize, stack.step
        )
        algorithm.begin(local)
        with self.problem.plain_steps(model, stack.server["model"], count) if self.plain else nullcontext():
            for step in range(stack.step, stack.step + count):
                rate = algorithm.rate(round, step)
                local.step, local.stepsize = step, stepsize if rate == 1 else stepsize * rate
                algorithm.step(local)
                self.team.beat()
        return local

    def _width(self, stack: Stack) -> int:
        most = min(self.mine.stop - self.mine.start, self.algorithm.drawn or len(self.setting.federation))
        return max(1, min(most, self.lanes // len(stack.runs)))

    def _draw(self, stack: Stack, round: int) -> tuple[Draw, Iterable[Chunk], int]:
        """The round's nodes, this actor's chunks of them, and the samples that all use in one step."""
        if self.algorithm.redraws or "draw" not in stack.cache:
            setting = self.setting
            draw = self.algorithm.draw(setting.federation, int(stack.seeds[0]), round)
            sizes = setting.federation.sizes[draw.nodes]
            samples = int((sizes > 0).sum() * setting.batch_size if setting.batch_size else sizes.sum())
            parts = list(chunks(setting, self.problem, draw, self.mine, stack.seeds, self._width(stack)))
            stack.cache["draw"] = draw, parts, samples
        planned: tuple[Draw, list[Chunk], int] = stack.cache["draw"]
        return planned

    def _space(self, stack: Stack) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Work space, shared by the stacks of one size: models, buffers, and the sums whole and in parts."""
        runs, size = stack.server["model"].shape
        if runs not in self._spaces:
            drift = int(self.setting.evaluation.drift)
            sizes = [size] * self.algorithm.sends + [stack.buffers.shape[1], drift * size, drift]
            flat = stack.buffers.new_empty(runs * sum(sizes))
            parts = zip(flat.split([runs * size for size in sizes]), sizes, strict=True)
            models, buffers = (self.problem.stack(runs, self._width(stack), n) for n in (size, sizes[-3]))
            self._spaces[runs] = models, buffers, flat, [part.view(runs, size) for part, size in parts]
        return self._spaces[runs]

    def release(self) -> None:
        """Frees the work space. For when the stacks have changed in size."""
        self._spaces.clear()


def _accumulate(total: Tensor, values: Tensor, shares: Tensor) -> None:
    """total += sum of shares_i values_i: [run, size], [run, node, size], [node]."""
    if len(shares) == 1:
        torch.addcmul(total, values[:, 0], shares, out=total)
    else:
        total.view(-1).addmv_(values.transpose(0, 1).reshape(len(shares), -1).T, shares)
