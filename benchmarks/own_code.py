"""Data and models as a user would write them. Specs name them as `own_code.py:name`."""

import torch
from torch import Tensor, nn

CLASSES, TOKENS = 10, 64


def noise(shape: list[int], samples: int, tokens: bool = False) -> tuple[Tensor, Tensor]:
    """Random inputs with random labels: the time of a step does not depend on what it learns."""
    generator, size = torch.Generator().manual_seed(0), (samples, *shape)
    x = torch.randint(TOKENS, size, generator=generator) if tokens else torch.randn(size, generator=generator)
    return x, torch.randperm(samples, generator=generator) % CLASSES


def pictures(samples: int) -> tuple[Tensor, Tensor]:
    """The same, as grey images of bytes."""
    x, y = noise([1, 28, 28], samples)
    return (x > 1).byte(), y


def small_mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, CLASSES))


def batchnorm_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in (3, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, CLASSES))


class LSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.lstm = nn.Embedding(TOKENS, 32), nn.LSTM(32, 128, batch_first=True)
        self.head = nn.Linear(128, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(self.embed(tokens))[0][:, -1])
        return logits


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(TOKENS, 64), nn.Linear(64, CLASSES)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(self.embed(tokens)).mean(1))
        return logits
