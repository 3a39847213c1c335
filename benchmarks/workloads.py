"""What is timed, described once: as a spec, as fedsweep's round in this process, and as stock PyTorch.

It imports `trainables` straight from the checkout, so it needs only torch and torchvision.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import own_code
from trainables.algorithms import ALGORITHMS
from trainables.data.dataset import Data, Samples
from trainables.data.generated import hyperplane
from trainables.device import CPU
from trainables.federation import Federation
from trainables.losses import LOSSES
from trainables.problems.supervised import MODELS, Supervised
from trainables.setting import Setting
from trainables.training import Training


@dataclass(frozen=True)
class Workload:
    model: str = "resnet18"
    """A built-in model, or one of `own_code`. `linear` is the perceptron, on its own data and loss."""
    options: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] = (3, 32, 32)
    tokens: bool = False
    samples: int = 2000
    nodes: int = 20
    batch_size: int = 8
    local_steps: int = 5

    @property
    def loss_name(self) -> str:
        return "squared_hinge" if self.model == "linear" else "cross_entropy"

    @cached_property
    def data(self) -> Data:
        if self.model == "linear":
            data = hyperplane(samples=self.samples, features=self.shape[0])
            return Data(Samples(data.train.x.astype(np.float32), data.train.y), classes=data.classes)
        x, y = own_code.noise(list(self.shape), self.samples, self.tokens)
        return Data(Samples(x.numpy(), y.numpy()), classes=tuple(map(str, range(own_code.CLASSES))))

    @cached_property
    def federation(self) -> Federation:
        return Federation(np.array_split(np.arange(self.samples), self.nodes), equal=True)

    def spec(self, **keys: Any) -> dict[str, Any]:
        """A network's sweep with one seed and next to no evaluation."""
        own = f"{own_code.__file__}:"
        return {
            "data": {
                "name": f"{own}noise",
                "shape": self.shape,
                "samples": self.samples,
                "tokens": self.tokens,
            },
            "model": {"name": self.model if self.model in MODELS else own + self.model, **self.options},
            "loss": self.loss_name,
            "nodes": self.nodes,
            "weights": "equal",
            "batch_size": self.batch_size,
            "local_steps": self.local_steps,
            "seeds": [0],
            "evaluate": {"every": 10**9, "samples": 16},
            **keys,
        }

    def training(
        self,
        runs: list[tuple[float, int]],
        algorithm: str = "local_sgd",
        *,
        drawn: int | None = None,
        device: torch.device = CPU,
        dtype: torch.dtype = torch.float32,
        bfloat16: bool = False,
    ) -> Training:
        """What an actor computes for the (stepsize, seed) in `runs`."""
        method, builtin = ALGORITHMS[algorithm](drawn=drawn), self.model in MODELS
        factory = MODELS[self.model] if builtin else getattr(own_code, self.model)
        supervised = Supervised(factory, self.options, builtin, LOSSES[self.loss_name](), bfloat16)
        make = partial(
            supervised, dtype=dtype, batch_size=self.batch_size, cut_idle=method.ignores_idle_weights
        )
        setting = Setting(make, self.federation, method, self.local_steps, self.batch_size)
        return Training(setting, make(self.data, device=device), self.data, runs)

    def module(self) -> nn.Module:
        """The model as a peer's user would build it."""
        torch.manual_seed(0)
        if self.model == "linear":
            module: nn.Module = nn.Linear(self.shape[0], 1, bias=False)
        elif self.model == "resnet18":
            from torchvision.models import resnet18

            module = resnet18(num_classes=own_code.CLASSES, norm_layer=partial(nn.GroupNorm, 1))
            if self.options.get("stem") == "cifar":
                module.conv1, module.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
        elif self.model in MODELS:
            module = MODELS[self.model](self.shape, own_code.CLASSES, **self.options)
        else:
            module = getattr(own_code, self.model)()
        return module


def play(training: Training) -> int:
    """One more round of every run, without evaluation. Returns the node-steps taken."""
    samples = 0
    for stack in training.stacks:
        before = stack.samples
        training.play(stack, training.round)
        samples += (stack.samples - before) * len(stack.runs)
    training.round += 1
    return samples // (training.setting.batch_size or 1)


def first_model(training: Training) -> dict[str, Tensor]:
    stack = training.stacks[0]
    return training.problem.state_dict(stack.server["model"][0], stack.buffers[0], stack.runs[0][1])


def small_stepsizes(count: int) -> list[float]:
    """Up to 0.01, where no run diverges, so that every run takes every step."""
    return [round(0.01 * (place + 1) / count, 8) for place in range(count)]


PERCEPTRON = Workload("linear", {"bias": False}, (100,), samples=10_000, nodes=16, local_steps=20)
RESNET = Workload()
CIFAR_STEM = Workload(options={"stem": "cifar"}, nodes=4)

WORKLOADS = {
    "perceptron": PERCEPTRON,
    "resnet-k1": Workload(local_steps=1),
    "resnet-k5": RESNET,
    "resnet-k20": Workload(local_steps=20),
    # Where a step is slow, fewer nodes keep a round to a few seconds.
    "cifar-stem": CIFAR_STEM,
    "batch-64": Workload(batch_size=64, nodes=4),
    "64x64": Workload(shape=(3, 64, 64), nodes=8),
    "mlp": Workload("mlp", {"hidden": (200, 200)}, shape=(784,), batch_size=10),
    "cnn": Workload("cnn"),
    "1000-nodes": Workload("cnn", shape=(1, 28, 28), samples=10_000, nodes=1000, local_steps=2),
    "own-mlp": Workload("small_mlp", shape=(20,)),
    "own-lstm": Workload("LSTM", shape=(32,), tokens=True),
    "own-transformer": Workload("Transformer", shape=(32,), tokens=True),
    "own-batchnorm": Workload("batchnorm_cnn"),
}
