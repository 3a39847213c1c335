"""Trains a spec's one setting in this process, through the product's own assembly and round, without Ray."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import torch

from fedsweep.sweeps import spec
from fedsweep.sweeps.assembly import Assembly
from fedsweep.trainables.team import Team
from fedsweep.trainables.training import Training

PERCEPTRON = {
    "data": {"name": "hyperplane", "samples": 300, "features": 8},
    "model": "linear",
    "loss": "squared_hinge",
    "nodes": 6,
    "partition": "slabs",
    "batch_size": 2,
    "local_steps": 3,
    "stepsize": 0.05,
    "seeds": [0],
    "rounds": 6,
    "dtype": "float64",
}
RIDGE = {"problem": "tridiagonal_ridge", "seeds": [0], "dtype": "float64"}


class Case:
    def __init__(self, base, **changes):
        self.assembly = Assembly(spec.load({**base, **changes}))
        (self.cell,) = self.assembly.cells.values()
        self.setting, self.data, self.spec = self.cell.setting, self.assembly.data, self.assembly.sweep.spec
        self.runs = [(stepsize, seed) for stepsize in self.cell.stepsizes for seed in self.spec.seeds]

    def problem(self):
        return self.setting.make_problem(self.data, device=torch.device("cpu"))

    def training(self, runs=None, problem=None, **options):
        return Training(self.setting, problem or self.problem(), self.data, runs or self.runs, **options)

    def curves(self, **options):
        return table(self.training(**options).advance(self.spec.rounds))

    def model(self):
        training = self.training()
        training.advance(self.spec.rounds)
        return training.stacks[0].server["model"][0]

    def batch(self, seed, node, step):
        """The rows that a node trains on at a step."""
        at = (np.array([each]) for each in (seed, node, step))
        return self.setting.federation.minibatches(*at, self.setting.batch_size).ravel()


def table(points):
    return pd.concat(map(pd.DataFrame, points)).set_index(["run", "round"]).sort_index()


def as_team(size, work):
    """Calls `work(team)` on `size` threads that stand for actors, and returns their results."""
    barrier, parts = threading.Barrier(size, timeout=60), [None] * size

    def member(rank):
        def add_up(tensor):
            parts[rank] = tensor.clone()
            barrier.wait()
            tensor.copy_(sum(parts))
            barrier.wait()

        return work(Team(rank, size, add_up))

    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(member, range(size)))
