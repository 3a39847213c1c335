"""Runs that are computed together, with all that they carry from one round to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .algorithms.local_sgd import LocalSGD, State
from .data.dataset import Array
from .problems.problem import Problem
from .schedule import Run


@dataclass(eq=False)
class Stack:
    runs: list[Run]
    server: State
    """[run, ...] each. "model" is always there."""
    buffers: Tensor
    """[run, buffer]"""
    memory: State
    """[run, this actor's node, weight] each."""
    step: int = 0
    samples: int = 0
    bytes: int = 0
    drift: Tensor | None = None
    """[run]: a measurement of the last round, if it was asked for."""

    def __post_init__(self) -> None:
        seeds = [seed for _, seed in self.runs]
        self.seeds = np.array(seeds[:1] if len(set(seeds)) == 1 else seeds)
        """[group]"""
        stepsizes = [1.0 if stepsize is None else stepsize for stepsize, _ in self.runs]
        self.stepsizes = self.buffers.new_tensor(stepsizes).view(-1, 1, 1)
        self.cache: dict[str, Any] = {}

    @classmethod
    def begin(cls, runs: list[Run], problem: Problem, algorithm: LocalSGD, nodes: int) -> "Stack":
        starts = {seed: problem.initial(seed) for seed in {seed for _, seed in runs}}
        model, buffers = (torch.stack([starts[seed][part] for _, seed in runs]) for part in (0, 1))
        memory = {
            name: problem.stack(len(runs), nodes, value.shape[1]).copy_(value.unsqueeze(1))
            for name, value in algorithm.node_state(model).items()
        }
        return cls(runs, {"model": model, **algorithm.server_state(model.clone())}, buffers, memory)

    def only(self, keep: Sequence[int]) -> "Stack":
        places = list(keep)
        server = {name: value[places] for name, value in self.server.items()}
        memory = {
            name: value.transpose(0, 1)[:, places].transpose(0, 1) for name, value in self.memory.items()
        }
        runs = [self.runs[place] for place in places]
        return Stack(runs, server, self.buffers[places], memory, self.step, self.samples, self.bytes)

    def save(self, problem: Problem, *, server: bool) -> dict[str, Array]:
        """[run, ...] each. Models are saved as their module names them, so that they open without it."""
        tensors = {f"memory/{name}": value for name, value in self.memory.items()}
        if server:
            models = zip(self.server["model"], self.buffers, self.runs, strict=True)
            states = [problem.state_dict(x, buffers, seed) for x, buffers, (_, seed) in models]
            tensors |= {f"model/{name}": torch.stack([state[name] for state in states]) for name in states[0]}
            tensors |= {f"server/{name}": value for name, value in self.server.items() if name != "model"}
            tensors["buffers"] = self.buffers
            tensors["counters"] = torch.tensor([[self.step, self.samples, self.bytes]] * len(self.runs))
        return {name: value.numpy(force=True) for name, value in tensors.items()}

    def load(self, saved: Mapping[str, Array], places: list[int], problem: Problem, nodes: slice) -> None:
        """Takes this stack's state from rows `places` of what stacks saved."""

        def tensor(array: Array) -> Tensor:
            return torch.tensor(array, device=problem.device)

        names = [name.removeprefix("model/") for name in saved if name.startswith("model/")]
        for model, place in zip(self.server["model"], places, strict=True):
            model.copy_(problem.vectors({name: tensor(saved[f"model/{name}"][place]) for name in names})[0])
        for name in self.server.keys() - {"model"}:
            self.server[name] = tensor(saved[f"server/{name}"][places])
        for name, value in self.memory.items():
            for row, place in zip(value, places, strict=True):
                row.copy_(tensor(saved[f"memory/{name}"][place, nodes]))
        self.buffers = tensor(saved["buffers"][places])
        self.step, self.samples, self.bytes = saved["counters"][places[0]].tolist()
