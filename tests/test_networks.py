"""Every kind of module, on every path, against plain autograd."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from fedsweep.trainables.data.dataset import Data, Samples
from fedsweep.trainables.losses import CrossEntropy
from fedsweep.trainables.models import cnn, mlp, resnet18
from fedsweep.trainables.networks.network import Network
from fedsweep.trainables.problems.problem import Batch

CLASSES = 3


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


class Custom(nn.Module):
    """A module from a function of (self, x), and its layers and buffers by name."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_buffer = type(part) is torch.Tensor
            self.register_buffer(name, part) if is_buffer else setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def around(function, **parts):
    """`function` between two linear layers."""
    return lambda: Custom(
        lambda m, x: m.last(function(m, m.first(x))),
        first=nn.Linear(6, 6),
        last=nn.Linear(6, CLASSES),
        **{name: make() for name, make in parts.items()},
    )


def tied():
    module = nn.Sequential(nn.Embedding(CLASSES, 5), nn.Tanh(), nn.Linear(5, CLASSES))
    module[2].weight = module[0].weight
    return module


def frozen():
    module = cnn((2, 2, 2), CLASSES, channels=(4,), hidden=(5,))
    module[0].requires_grad_(False)
    return module


def listed():
    module = around(lambda m, h: h * m.kept[0], gain=lambda: nn.Parameter(torch.randn(6)))()
    module.kept = [module.gain]
    return module


def listed_buffer():
    module = around(lambda m, h: h * m.kept[0], gain=lambda: torch.randn(6, dtype=torch.float64))()
    module.kept = [module.gain]
    return module


def recurrent():
    layers = {"embed": nn.Embedding(CLASSES, 4, sparse=True), "lstm": nn.LSTM(4, 5, 2, batch_first=True)}
    return Custom(lambda m, x: m.last(m.lstm(m.embed(x))[0]), **layers, last=nn.Linear(5, CLASSES))


def transformer(dropout=0.0):
    return Custom(
        lambda m, x: m.last(m.layer(m.embed(x) + m.places, m.mask, is_causal=True)),
        embed=nn.Embedding(CLASSES, 8),
        places=nn.Parameter(torch.zeros(4, 8)),
        layer=nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True),
        last=nn.Linear(8, CLASSES),
        mask=nn.Transformer.generate_square_subsequent_mask(4),
    )


def track(m, h):
    if m.training:
        m.mean = 0.9 * m.mean + 0.1 * h.detach().mean(0)
    return h - m.mean


def convolutions(function, **layers):
    """`function` makes 12 numbers of an image."""
    return lambda: Custom(
        lambda m, x: m.last(function(m, x).view(len(x), -1)),
        **{name: make() for name, make in layers.items()},
        last=nn.Linear(12, CLASSES),
    )


def conv(*args, **kwargs):
    return partial(nn.Conv2d, *args, **kwargs)


def double_one_channel(m, x):
    y = m.conv(x)
    y.view(len(x), -1)[:, :4].mul_(2)
    return y


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, slope):
        return -slope / slope.norm()


WIDE = conv(2, 3, 5, padding=2)
ROW, TOKENS, TINY = (6,), None, (2, 2, 2)
# name: (factory, the shape of a sample, whether it stacks, whether it pools, whether taps are cut)
KINDS = {
    "mlp": (partial(mlp, ROW, CLASSES, hidden=(200, 200)), ROW, True, True, False),
    "cnn": (partial(cnn, (1, 12, 12), CLASSES, channels=(3, 4), hidden=(5,)), (1, 12, 12), True, True, False),
    "resnet": (partial(resnet18, (3, 32, 32), CLASSES, width=4), (3, 32, 32), True, True, True),
    "resnet, large maps": (partial(resnet18, (1, 20, 18), 3, stem="cifar", width=2), (1, 20, 18), 1, 1, 0),
    "batch norm": (around(lambda m, h: m.norm(h), norm=lambda: nn.BatchNorm1d(6)), ROW, True, False, False),
    "cumulative batch norm": (
        around(lambda m, h: m.norm(h), norm=lambda: nn.BatchNorm1d(6, momentum=None)), ROW, 0, 0, 0
    ),
    "replaced buffer": (around(track, mean=lambda: torch.zeros(6)), ROW, True, False, False),
    "index buffer": (around(lambda m, h: h[:, m.order], order=lambda: torch.randperm(6)), ROW, 1, 1, 0),
    "unused": (around(lambda m, h: h.relu_(), spare=lambda: nn.Linear(2, 2)), ROW, True, True, False),
    "reused": (around(lambda m, h: m.first(h.tanh())), ROW, True, True, False),
    "weight as input": (around(lambda m, h: h @ m.first(m.first.weight)), ROW, True, True, False),
    "weight in a list": (listed, ROW, False, True, False),
    "buffer in a list": (listed_buffer, ROW, False, True, False),
    "lazy": (lambda: nn.Sequential(nn.LazyLinear(CLASSES)), ROW, True, True, False),
    "control flow": (around(lambda m, h: h.sin() if h.sum() > 0 else m.first(h)), ROW, False, False, False),
    "own backward": (around(lambda m, h: Reverse.apply(h)), ROW, False, False, False),
    "tied": (tied, TOKENS, True, True, False),
    "lstm": (recurrent, TOKENS, False, True, False),
    "transformer": (transformer, TOKENS, True, True, False),
    "frozen": (frozen, TINY, True, True, True),
    "dead taps": (convolutions(lambda m, x: m.conv(x).relu_(), conv=WIDE), TINY, True, True, True),
    "kernel read elsewhere": (
        convolutions(lambda m, x: m.conv(x) * m.conv.weight.sum(), conv=WIDE), TINY, True, True, False
    ),
    "kernel on two sizes": (
        convolutions(lambda m, x: m.conv(x) + m.conv(x.repeat(1, 1, 2, 2))[:, :, :2, :2], conv=WIDE),
        *(TINY, True, True, False),
    ),
    "odd geometry": (
        convolutions(
            lambda m, x: m.b(m.a(x)),
            a=conv(2, 2, (4, 2), padding="same", dilation=(2, 1)),
            b=conv(2, 12, (3, 5), (2, 3), (1, 2)),
        ),
        *(TINY, True, True, True),
    ),
    "reflected padding": (
        convolutions(lambda m, x: m.conv(x), conv=conv(2, 3, 3, padding=1, padding_mode="reflect")),
        *(TINY, True, True, False),
    ),
    "groups and batch norm": (
        convolutions(
            lambda m, x: m.norm(m.a(x)), a=conv(2, 12, 3, 2, 1, groups=2), norm=partial(nn.BatchNorm2d, 12)
        ),
        *(TINY, True, False, False),
    ),
    "weight norm": (
        convolutions(lambda m, x: m.conv(x), conv=lambda: nn.utils.parametrizations.weight_norm(WIDE())),
        *(TINY, True, False, False),
    ),
    "view changed in place": (convolutions(double_one_channel, conv=WIDE), TINY, False, False, False),
    "checkpointing": (
        convolutions(lambda m, x: checkpoint(m.conv, x, use_reentrant=False), conv=WIDE), TINY, 0, 0, 0
    ),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("lanes", [1, 3], ids=["alone", "stacked"])
@pytest.mark.parametrize("kind", KINDS)
def test_trains_as_plain_autograd_does(kind, lanes):
    make, shape, stacks, pools, cuts = KINDS[kind]
    problem = network(make, shape, lanes=lanes)
    assert_trains_as_plain(problem, make)
    slots = problem._layout.weights + problem._layout.buffers
    assert (problem._stacks, problem.pool > 0, any(slot.cut for slot in slots)) == (stacks, pools, cuts)


def gradient(problem, rows, x=None, **options):
    """[run, node, weight], at seed 0's model unless `x` is given."""
    model, buffers = start(problem, [0] * len(rows), rows.shape[1])
    out = torch.zeros_like(model)
    add = problem.gradient(model if x is None else x, buffers, batch(rows, **options))
    add(out, out.new_ones(len(rows), 1, 1))
    return out
