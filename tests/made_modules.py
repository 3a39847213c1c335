"""Modules of every kind, with the paths and savings that each should get."""

import random
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from fedsweep.trainables.models import cnn, mlp, resnet18

CLASSES = 3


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

RANDOM = {
    "dropout": (around(lambda m, h: m.drop(m.drop(h)), drop=lambda: nn.Dropout(0.2, inplace=True)), ROW),
    "attention": (partial(transformer, 0.3), TOKENS),
    "python": (around(lambda m, h: h * random.random() * np.random.rand()), ROW),
}
