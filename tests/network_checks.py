"""Builds a Network on made-up data, and compares its steps with plain autograd."""

from functools import partial

import numpy as np
import torch
from made_modules import CLASSES
from torch.nn import functional
from torch.testing import assert_close

from fedsweep.trainables.data.dataset import Data, Samples
from fedsweep.trainables.losses import CrossEntropy
from fedsweep.trainables.networks.network import Network
from fedsweep.trainables.problems.problem import Batch


def make_data(shape, count=40):
    """A shape of None gives sequences of tokens, with a target for each."""
    rng = np.random.default_rng(0)
    x = rng.integers(CLASSES, size=(count, 4)) if shape is None else rng.normal(size=(count, *shape))
    y = rng.integers(CLASSES, size=(count, 4) if shape is None else count)
    return Data(Samples(x, y), Samples(x[::-1].copy(), y), classes=tuple("abc"))


def network(make, shape, loss=None, *, dtype=torch.float64, lanes=None, device="cpu", **options):
    options = {"batch_size": 4, "cut_idle": True} | options
    data = shape if isinstance(shape, Data) else make_data(shape)
    problem = Network(make, loss or CrossEntropy(), data, dtype=dtype, device=torch.device(device), **options)
    if lanes:
        problem._sizes.lanes = lambda samples: lanes
    return problem


def batch(rows, step=0, shares=None, seeds=None, nodes=None):
    seeds = np.arange(len(rows)) if seeds is None else np.array(seeds)
    return Batch(rows, shares, seeds, np.arange(rows.shape[1]) if nodes is None else np.array(nodes), step)


def draw(*shape, seed=0):
    return torch.randint(40, shape, generator=torch.Generator().manual_seed(seed))


def start(problem, seeds, nodes):
    """The stacks of weights and buffers, with a run for each seed."""
    vectors = zip(*map(problem.initial, seeds), strict=True)
    stacks = [torch.stack(each)[:, None] for each in vectors]
    return [problem.stack(len(seeds), nodes, each.shape[2]).copy_(each) for each in stacks]


def cross_entropy(output, target):
    return functional.cross_entropy(output.flatten(0, -2), target.flatten())


def tensors(samples, dtype=torch.float64):
    x, y = torch.from_numpy(samples.x), torch.from_numpy(samples.y)
    return x.to(dtype) if x.is_floating_point() else x, y


def assert_trains_as_plain(problem, make, loss=cross_entropy, samples=4, steps=3, tolerance=1e-9):
    """Two seeds by two nodes take some steps in place, and are then evaluated."""
    x, buffers = start(problem, [0, 1], 2)
    rows, stepsizes = draw(steps, 2, 2, samples), torch.tensor([0.02, 0.01], dtype=problem.dtype)
    for step in range(steps):
        scale = -stepsizes.view(2, 1, 1).to(x.device)
        problem.gradient(x, buffers, batch(rows[step].to(x.device), step))(x, scale)
    inputs, targets = tensors(problem._data.train, problem.dtype)
    close = partial(assert_close, rtol=tolerance, atol=tolerance, check_device=False, check_dtype=False)
    for run, node in (0, 1), (1, 0):
        torch.manual_seed(run)
        module = make().to(problem.dtype)
        for some in rows[:, run, node]:
            module.zero_grad()
            loss(module(inputs[some]), targets[some]).backward()
            for weight in module.parameters():
                if weight.grad is not None:
                    weight.data -= stepsizes[run] * weight.grad
        state = problem.state_dict(x[run, node], buffers[run, node], run)
        close(state, dict(module.state_dict()))
        assert_close(problem.vectors(state), (x[run, node], buffers[run, node]), rtol=0, atol=0)
        losses, _ = problem.evaluate(
            x[:, node], buffers[:, node], torch.arange(6, device=x.device), test=True
        )
        tests, answers = tensors(problem._data.test, problem.dtype)
        close(losses[run].mean(), loss(module.eval()(tests[:6]), answers[:6]).detach())


def gradient(problem, rows, x=None, **options):
    """[run, node, weight], at seed 0's model unless `x` is given."""
    model, buffers = start(problem, [0] * len(rows), rows.shape[1])
    out = torch.zeros_like(model)
    add = problem.gradient(model if x is None else x, buffers, batch(rows, **options))
    add(out, out.new_ones(len(rows), 1, 1))
    return out
