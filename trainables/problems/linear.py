"""Linear models, with gradients derived by hand: a step of a whole stack is two batched products."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ..data.dataset import Array, Data
from ..data.resident import Resident
from ..errors import require
from ..losses import Loss, SquaredHinge
from ..networks.products import project
from .problem import Batch, Constants, Gradient, Problem, distance_from

CACHE_BYTES = 1 << 20
"""A stack or a block of outputs this size stays in a core's own cache."""


class Linear(Problem):
    """output = W x + b, from W = 0. The model is [output, feature], with the bias as a last feature."""

    def __init__(self, data: Data, loss: Loss, *, bias: bool, dtype: torch.dtype, device: torch.device):
        self.data, self.loss, self.bias, self.dtype, self.device = data, loss, bias, dtype, device
        require(
            data.train.y.ndim == 1 + (loss.task == "values"),
            f"model: linear needs one target a sample, and the data's targets are {data.train.y.shape}.",
        )
        self.train = Resident(data, dtype, device)
        self.test = Resident(data, dtype, device, test=True) if data.test else None
        self._one = torch.ones(1, dtype=dtype, device=device)
        self.outputs, self.features = loss.outputs(data), math.prod(data.train.x.shape[1:]) + bias
        self.parameters = self.outputs * self.features
        budget = CACHE_BYTES * (1 if device.type == "cpu" else 256)
        self.lanes = max(budget // (self.parameters * dtype.itemsize), min(64, 2**26 // self.parameters), 1)
        self.flops, self.pool = 4 * self.parameters, 4096

    def initial(self, seed: int) -> tuple[Tensor, Tensor]:
        x = torch.zeros(self.parameters, dtype=self.dtype, device=self.device)
        return x, x.new_empty(0)

    def _take(self, samples: Resident, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs [*rows, feature], and targets with a unit axis that broadcasts over runs."""
        inputs, targets = samples.take(rows)
        if inputs.ndim != rows.ndim + 1 or inputs.dtype != self.dtype:
            inputs = inputs.reshape(*rows.shape, -1).to(self.dtype)
        if self.bias:
            inputs = torch.cat([inputs, self._one.expand(*rows.shape, 1)], -1)
        return inputs, targets.unsqueeze(rows.ndim)

    def gradient(self, x: Tensor, buffers: Tensor, batch: Batch) -> Gradient:
        # The runs that share a minibatch become the columns of one product: `block` is (node, group).
        groups, nodes, size = batch.rows.shape
        blocks, runs = nodes * groups, len(x)
        inputs, targets = self._take(self.train, batch.rows.transpose(0, 1).reshape(blocks, size))
        weights = x.transpose(0, 1).reshape(blocks, -1, self.features)
        samples_last = self.outputs > 1 and size >= 16  # A loss is slow along a few outputs.
        outputs = torch.bmm(weights, inputs.mT).mT if samples_last else torch.bmm(inputs, weights.mT)
        slope = self.loss.slope(outputs.view(blocks, size, -1, self.outputs), targets)
        if batch.shares is not None:
            slope.mul_(batch.shares.view(size, 1, 1))
        mean = 1 / size if batch.shares is None else 1

        def add(out: Tensor, scale: Tensor) -> None:
            scale = scale.expand(runs, nodes, 1).transpose(0, 1).reshape(blocks, 1, -1, 1)
            factor, by_node = slope.mul_(scale).view(blocks, size, -1).mT, out.transpose(0, 1)
            if by_node.is_contiguous():
                by_node.view(blocks, -1, self.features).baddbmm_(factor, inputs, alpha=mean)
            else:
                by_node.add_(torch.bmm(factor, inputs).view(by_node.shape), alpha=mean)

        return add

    def evaluate(self, x: Tensor, buffers: Tensor, rows: Tensor, test: bool) -> tuple[Tensor, Tensor | None]:
        weights, losses, hits = x.view(-1, self.features), [], []
        for part in rows.split(max(256, CACHE_BYTES // (2 * len(weights) * self.dtype.itemsize))):
            inputs, targets = self._take(self.test if test and self.test else self.train, part)
            outputs, targets = project(weights, inputs).view(len(x), self.outputs, -1).mT, targets[:, 0]
            losses.append(self.loss.values(outputs, targets))
            if (correct := self.loss.correct(outputs, targets)) is not None:
                hits.append(correct)
        return torch.cat(losses, 1), torch.cat(hits, 1) if hits else None

    def state_dict(self, x: Tensor, buffers: Tensor, seed: int) -> dict[str, Tensor]:
        weights = x.view(self.outputs, self.features)
        return {"weight": weights[:, :-1], "bias": weights[:, -1]} if self.bias else {"weight": weights}

    def vectors(self, state: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        x = torch.column_stack([state["weight"], state["bias"]]) if self.bias else state["weight"]
        return x.flatten(), x.new_empty(0)

    def constants(self, weights: Array) -> Constants:
        rows = torch.arange(len(self.data.train), device=self.device).split(4096)
        longest = max(float(self._take(self.train, part)[0].square().sum(1).max()) for part in rows)
        smoothness = self.loss.curvature * longest
        if self.data.separator is None or not isinstance(self.loss, SquaredHinge):
            return Constants(smoothness)
        return Constants(smoothness, optimum=self._zero_loss_point(), least=0.0, interpolates=True)

    def _zero_loss_point(self) -> Tensor:
        """The labelling plane's normal, stretched until the least margin is 1."""
        normal = self.data.separator
        assert normal is not None
        point = np.pad(normal / np.abs(self.data.train.x @ normal).min(), (0, self.bias))
        return torch.tensor(point, dtype=self.dtype, device=self.device)


class StronglyConvexPerceptron(Linear):
    """The squared hinge plus (mu/2)|w - w*|^2, where w* has zero loss: a ridge that keeps interpolation."""

    def __init__(self, data: Data, *, mu: float, dtype: torch.dtype, device: torch.device):
        require(data.separator is not None, "problem: strongly_convex_perceptron needs `data: hyperplane`.")
        super().__init__(data, SquaredHinge(), bias=False, dtype=dtype, device=device)
        self.mu, self.optimum = mu, self._zero_loss_point()

    def gradient(self, x: Tensor, buffers: Tensor, batch: Batch) -> Gradient:
        hinge, away = super().gradient(x, buffers, batch), x - self.optimum

        def add(out: Tensor, scale: Tensor) -> None:
            hinge(out, scale)
            out.addcmul_(away, scale, value=self.mu)

        return add

    def evaluate(self, x: Tensor, buffers: Tensor, rows: Tensor, test: bool) -> tuple[Tensor, Tensor | None]:
        hinge, correct = super().evaluate(x, buffers, rows, test)
        return hinge + self.mu / 2 * (x - self.optimum).square().sum(1, keepdim=True), correct

    def constants(self, weights: Array) -> Constants:
        smoothness = (super().constants(weights).smoothness or 0) + self.mu
        # E|g|^2 <= 2L (f - f*) <= (L/mu) |grad f|^2, by interpolation and strong convexity.
        growth = smoothness / self.mu
        return Constants(smoothness, self.mu, growth, self.optimum, 0.0, True, distance_from(self.optimum))


class LinearModule(nn.Linear):
    """The same model as a module, for a loss whose derivative only autograd knows."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1).to(self.weight.dtype))
