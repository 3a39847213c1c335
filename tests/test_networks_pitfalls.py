"""Convolutions and norms in float32, where torch takes other kernels than in float64, on awkward shapes."""

from functools import partial

import numpy as np
import pytest
import torch
from made_modules import CLASSES, KINDS
from network_checks import assert_trains_as_plain, network
from torch import nn


class BareNorm(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x, None, None, None, None, True, 0.1, 1e-5, False)


class NumPyStride(nn.Conv2d):
    def forward(self, x):
        return torch.conv2d(x, self.weight, self.bias, np.int64(2), np.int64(0))


LAYERS = {
    "strided 1x1": lambda: [nn.Conv2d(3, 17, 1, 2)],
    "strided 1x1 along one axis": lambda: [nn.Conv2d(3, 7, 3, padding=1), nn.Conv2d(7, 4, 1, (1, 2))],
    "strided 1x1 with padding": lambda: [nn.Conv2d(3, 4, 1, 2, 1)],
    "strided 1x1 by NumPy's integers": lambda: [nn.Conv2d(3, 4, 1), NumPyStride(4, 4, 1)],
    "transposed 1x1": lambda: [nn.Conv2d(3, 9, 1), nn.ConvTranspose2d(9, 4, 1, 2, output_padding=1)],
    "instance norm": lambda: [nn.Conv2d(3, 5, 3), nn.InstanceNorm2d(5), nn.Conv2d(5, 3, 3)],
    "instance norm with statistics": lambda: [
        nn.Conv2d(3, 5, 3), nn.InstanceNorm2d(5, affine=True, track_running_stats=True), nn.Conv2d(5, 3, 3)
    ],
    "torch.instance_norm": lambda: [nn.Conv2d(3, 5, 3), BareNorm(torch.instance_norm), nn.Conv2d(5, 3, 3)],
    "torch.batch_norm": lambda: [nn.Conv2d(3, 1, 1, padding=2), BareNorm(torch.batch_norm)],
    "batch norm of one channel": lambda: [nn.Conv2d(3, 1, 1, padding=2), nn.BatchNorm2d(1)],
}  # fmt: skip


def classifier(layers):
    body = nn.Sequential(*layers(), nn.Tanh(), nn.Flatten())
    with torch.no_grad():
        width = body.eval()(torch.zeros(1, 3, 16, 16)).shape[1]
    return nn.Sequential(body, nn.Linear(width, CLASSES)).train()


@pytest.mark.parametrize("lanes", [1, 2], ids=["alone", "stacked"])
@pytest.mark.parametrize("samples", [1, 8])
@pytest.mark.parametrize("kind", LAYERS)
def test_layers_that_torch_gets_wrong_with_channels_last(kind, samples, lanes):
    make = partial(classifier, LAYERS[kind])
    problem = network(make, (3, 16, 16), dtype=torch.float32, lanes=lanes)
    assert_trains_as_plain(problem, make, samples=samples, steps=1, tolerance=2e-5)
    assert problem._stacks


@pytest.mark.parametrize("lanes", [1, 2], ids=["alone", "stacked"])
@pytest.mark.parametrize("samples", [1, 8])
@pytest.mark.parametrize("kind", ["cnn", "resnet", "resnet, large maps"])
def test_the_built_in_networks(kind, samples, lanes):
    make, shape, *_ = KINDS[kind]
    problem = network(make, shape, dtype=torch.float32, lanes=lanes)
    assert_trains_as_plain(problem, make, samples=samples, steps=1, tolerance=2e-5)
