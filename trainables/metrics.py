"""What is measured of a stack at an evaluated round. The team shares the work."""

import numpy as np
import torch
from torch import Tensor

from .data.dataset import Array, Data
from .problems.problem import Batch, Problem
from .randomness import Purpose, generator
from .setting import Setting
from .stack import Stack
from .team import Team

BLOCK = 2048
"""Samples summed in the model's precision before the sum moves to float64."""


def _subset(count: int, most: int | None) -> Array:
    if most is None or most >= count:
        return np.arange(count)
    return np.sort(generator(Purpose.EVALUATION).choice(count, most, replace=False))


class Metrics:
    def __init__(self, setting: Setting, problem: Problem, data: Data, team: Team) -> None:
        self.setting, self.problem, self.team = setting, problem, team
        self.known = setting.constants(problem, data)
        federation, most = setting.federation, setting.evaluation.samples
        chosen = _subset(len(federation.rows), most)
        weights = federation.row_weights[chosen] * (len(federation.rows) / len(chosen))
        self.pooled_is_objective = np.allclose(weights, 1 / len(chosen), rtol=1e-13, atol=0)
        # Where samples interact, a batch must not span two nodes.
        borders = [] if problem.pool else np.searchsorted(chosen, federation.starts[1:])
        self.train = self._blocks(federation.rows[chosen], weights, borders), len(chosen)
        self.test = None
        if data.test:
            rows = _subset(len(data.test), most)
            self.test = self._blocks(rows, np.zeros(len(rows)), []), len(rows)
        self._starts: dict[int, tuple[float, float]] = {}

    def _blocks(self, rows: Array, weights: Array, borders: Array | list[int]) -> list[tuple[Tensor, Tensor]]:
        """This member's blocks of (rows, their weights in the objective)."""
        size = min(BLOCK, -(-len(rows) // self.team.size)) if self.problem.pool else BLOCK
        blocks = [
            part[start : start + size]
            for part in np.split(np.arange(len(rows)), borders)
            for start in range(0, len(part), size)
        ]
        device, dtype = self.problem.device, self.problem.dtype
        return [
            (
                torch.tensor(rows[block], device=device),
                torch.tensor(weights[block], dtype=dtype, device=device),
            )
            for block in blocks[self.team.rank :: self.team.size]
        ]

    def _means(self, model: Tensor, buffers: Tensor, test: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        """The mean loss, the objective and the accuracy: [run] each, in float64."""
        blocks, count = self.test if test and self.test else self.train
        sums = torch.zeros(4, len(model), dtype=torch.float64, device=model.device)
        for rows, weights in blocks:
            losses, correct = self.problem.evaluate(model, buffers, rows, test)
            losses = losses.to(weights.dtype)
            sums[0] += losses.sum(1)
            if not self.pooled_is_objective:
                sums[1] += losses @ weights
            if correct is not None:
                sums[2] += correct.sum(1, dtype=weights.dtype)
                sums[3] = 1
            self.team.beat()
        self.team.add_up(sums)
        loss = sums[0] / count
        objective = loss if self.pooled_is_objective else sums[1]
        if decay := self.setting.weight_decay:
            held = float(self.setting.federation.row_weights.sum())  # An empty node has no loss at all.
            objective = objective + held * decay / 2 * model.double().square().sum(1)
        return loss, objective, sums[2] / count if sums[3, 0] else None

    def __call__(self, stack: Stack) -> dict[str, Array]:
        """Each metric, [run]."""
        model = stack.server["model"].clone() if self.problem.writes_weights else stack.server["model"]
        asked, theorem = self.setting.evaluation, self.setting.theorem
        loss, objective, accuracy = self._means(model, stack.buffers, test=False)
        values = {"train_loss": loss, "objective": objective, "train_accuracy": accuracy}
        if self.test:
            values["test_loss"], _, values["test_accuracy"] = self._means(model, stack.buffers, test=True)
        if self.known.distance:
            values["distance"] = self.known.distance(model)
        if asked.drift:
            values["drift"] = self._drift(stack)
        if asked.gradient_norm or (theorem and theorem.theorem == "non_convex"):
            values["gradient_norm"] = self._gradient(stack, model).double().norm(dim=1)
        metrics = {
            name: value.double().numpy(force=True) for name, value in values.items() if value is not None
        }
        return metrics | self._bound(stack, metrics)

    def _drift(self, stack: Stack) -> Tensor:
        """The mean squared distance of the nodes from their mean, before a server averages them."""
        if "model" not in stack.memory:
            return stack.buffers.new_zeros(len(stack.runs)) if stack.drift is None else stack.drift
        total = (stack.memory["model"] - stack.server["model"].unsqueeze(1)).square_().sum((1, 2))
        self.team.add_up(total)
        return total / len(self.setting.federation)

    def _gradient(self, stack: Stack, model: Tensor) -> Tensor:
        """The gradient of the objective, [run, weight]."""
        federation = self.setting.federation
        total, nodes = torch.zeros_like(model), np.flatnonzero(federation.sizes)
        for node in nodes[self.team.share(len(nodes)), None]:
            rows = torch.tensor(federation.everything(node), device=model.device)
            batch = Batch(rows.expand(len(stack.seeds), -1, -1), None, stack.seeds, node, stack.step)
            add = self.problem.gradient(model.unsqueeze(1), stack.buffers.unsqueeze(1).clone(), batch)
            add(total.unsqueeze(1), torch.full_like(stack.stepsizes, federation.weights[node[0]]))
            self.team.beat()
        self.team.add_up(total)
        return total.add_(model, alpha=self.setting.weight_decay * federation.row_weights.sum())

    def _bound(self, stack: Stack, metrics: dict[str, Array]) -> dict[str, Array]:
        """The theorem's bound, and the quantity whose expectation it bounds."""
        theorem, optimum, least = self.setting.theorem, self.known.optimum, self.known.least or 0.0
        if theorem is None or theorem.theorem == "fedavg":
            return {}
        if theorem.theorem == "non_convex":
            bounded = metrics["gradient_norm"] ** 2
        elif optimum is None:
            return {}
        elif theorem.theorem == "convex":
            average = self._means(stack.server["average"], stack.buffers, test=False)[1]
            bounded = average.numpy(force=True) - least
        else:
            bounded = (stack.server["model"] - optimum).double().square().sum(1).numpy(force=True)
        for seed in sorted({seed for _, seed in stack.runs} - self._starts.keys()):
            x, buffers = self.problem.initial(seed)
            gap = float(self._means(x[None], buffers[None], test=False)[1]) - least
            self._starts[seed] = np.nan if optimum is None else float((x - optimum).square().sum()), gap
        starts = np.array([self._starts[seed] for _, seed in stack.runs]).T
        return {"bound": theorem.bound(self.setting.local_steps, stack.step, *starts), "bounded": bounded}
