"""The built-in networks. Each is `make(shape, outputs, **parameters)`, where `shape` is one sample's."""

import math
from collections import OrderedDict
from collections.abc import Callable
from itertools import pairwise
from typing import Literal

from torch import Tensor, nn

from .errors import require

MOST_PARAMETERS = 2_000_000_000


def require_size(parameters: int) -> None:
    require(
        parameters <= MOST_PARAMETERS,
        f"model: {parameters:,} parameters or more is past the limit of {MOST_PARAMETERS:,}. "
        "Use a smaller model.",
    )


def _require_widths(name: str, widths: tuple[int, ...]) -> None:
    require(all(width > 0 for width in widths), f"model.{name}: every width must be 1 or more.")
    require(len(widths) <= 1000, f"model.{name}: {len(widths):,} layers is past the limit of 1,000.")


def _require_images(name: str, shape: tuple[int, ...]) -> None:
    require(
        len(shape) == 3,
        f"model: {name} needs images, [channel, height, width], and a sample is {list(shape)}. Use mlp.",
    )


def _dense(widths: tuple[int, ...]) -> list[nn.Module]:
    require_size(sum((before + 1) * after for before, after in pairwise(widths)))
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return [nn.Flatten(), *layers[:-1]]


def mlp(shape: tuple[int, ...], outputs: int, *, hidden: tuple[int, ...] = (200,)) -> nn.Module:
    """Linear layers with ReLU between them, on the flattened sample."""
    _require_widths("hidden", hidden)
    require(shape, "model: mlp needs a row of features for each sample. Give x the shape [sample, 1].")
    return nn.Sequential(*_dense((math.prod(shape), *hidden, outputs)))


def cnn(
    shape: tuple[int, ...],
    outputs: int,
    *,
    channels: tuple[int, ...] = (32, 64),
    hidden: tuple[int, ...] = (512,),
) -> nn.Module:
    """A 5x5 convolution, 2x2 max-pool and ReLU for each of `channels`, and then an MLP."""
    _require_images("cnn", shape)
    _require_widths("channels", channels)
    _require_widths("hidden", hidden)
    height, width = (side >> len(channels) for side in shape[1:])
    require(
        height and width,
        f"model.channels: {shape[1]}x{shape[2]} images cannot be halved {len(channels)} times. List fewer.",
    )
    widths = (shape[0], *channels)
    require_size(sum(25 * before * after for before, after in pairwise(widths)))
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        # ReLU commutes with the max-pool, and has a quarter of the work behind it.
        layers += [nn.Conv2d(before, after, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()]
    return nn.Sequential(*layers, *_dense((widths[-1] * height * width, *hidden, outputs)))


def _conv(before: int, after: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, stride, padding=kernel // 2, bias=False)


class _Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        # Drawn first and registered last, so that a seed gives torchvision's weights.
        shortcut = [_conv(before, after, 1, stride), nn.GroupNorm(1, after)] if stride > 1 else []
        self.conv1, self.bn1 = _conv(before, after, 3, stride), nn.GroupNorm(1, after)
        self.conv2, self.bn2 = _conv(after, after, 3), nn.GroupNorm(1, after)
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


def resnet18(
    shape: tuple[int, ...], outputs: int, *, stem: Literal["imagenet", "cifar"] = "imagenet", width: int = 64
) -> nn.Module:
    """torchvision's ResNet18 with GroupNorm(1, channels). The `cifar` stem is 3x3, without max-pool."""
    _require_images("resnet18", shape)
    _require_widths("width", (width,))
    require_size(2724 * width**2)
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=_conv(shape[0], width, 7, 2) if stem == "imagenet" else _conv(shape[0], width, 3),
        bn1=nn.GroupNorm(1, width),
        maxpool=nn.MaxPool2d(3, 2, padding=1) if stem == "imagenet" else nn.Identity(),
        relu=nn.ReLU(inplace=True),
    )
    for stage, (before, after) in enumerate(pairwise(width * times for times in (1, 1, 2, 4, 8)), 1):
        first = _Block(before, after, after // before)
        layers[f"layer{stage}"] = nn.Sequential(first, _Block(after, after, 1))
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(8 * width, outputs))
    model = nn.Sequential(layers)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return model


MODELS: dict[str, Callable[..., nn.Module]] = {"mlp": mlp, "cnn": cnn, "resnet18": resnet18}
