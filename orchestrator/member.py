"""The work of a node actor: its share of a trial's nodes, on its device."""

import logging
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import ray
import torch

from fedsweep.orchestrator import collective
from fedsweep.orchestrator.job import Job
from fedsweep.trainables import device
from fedsweep.trainables.data.dataset import Array, Data
from fedsweep.trainables.problems.problem import Problem
from fedsweep.trainables.schedule import Run
from fedsweep.trainables.setting import Setting
from fedsweep.trainables.team import Team
from fedsweep.trainables.training import Points, Training


class Member:
    """Lives from trial to trial, with its data, its process group and its last problem."""

    problem: Problem
    training: Training

    def __init__(self, rank: int, size: int, beat: Callable[[], None]) -> None:
        self.team = Team(rank, size, beat=beat)
        self.host = ray.util.get_node_ip_address()
        self.maker: object = None

    def settle(self, job: Job, threads: int, data: Data, settings: bytes) -> dict[str, object]:
        """Takes the device and the data. Returns where this member is."""
        with suppress(OSError):
            os.chdir(job.cwd)
            os.environ["HOME"] = job.home
        # An actor without a GPU still sees them all; one with a GPU sees it as cuda:0.
        gpus = ray.get_gpu_ids()
        self.device = device.claim(gpu=bool(gpus), threads=threads)
        if gpus and self.device.type == "cpu":
            logging.warning("Ray gave this actor a GPU that torch cannot use, so it trains on the CPU.")
        self.data = data
        self.settings: dict[str, Setting] = pickle.loads(settings)
        name = torch.cuda.get_device_name() if self.device.type == "cuda" else "cpu"
        return {"host": self.host, "pid": os.getpid(), "gpus": gpus, "device": name}

    def listen(self) -> tuple[str, int] | None:
        if self.team.rank:
            return None
        self.store = collective.listen(self.host)
        return self.host, self.store.port

    def join(self, meeting: tuple[str, int], nccl: bool) -> None:
        add_up = collective.join(self.host, meeting, self.team.rank, self.team.size, nccl)
        self.team = replace(self.team, add_up=add_up)

    def prepare(self, key: str) -> int:
        """Builds a setting's problem. Returns how many lanes suit it here."""
        vars(self).pop("training", None)
        self.setting = self.settings[key]
        if self.maker is not self.setting.make_problem:
            vars(self).pop("problem", None)
            self.problem = self.setting.make_problem(self.data, device=self.device)
            self.maker = self.setting.make_problem
        return self.problem.lanes

    def begin(
        self, runs: list[Run], lanes: int, round: int, alive: list[Run], state: dict[str, Array]
    ) -> None:
        self.training = Training(self.setting, self.problem, self.data, runs, self.team, lanes)
        if round:
            self.training.load(round, alive, state)

    def advance(self, until: int, last: bool) -> tuple[list[Points], list[int]] | None:
        points = self.training.advance(until, last=last)
        return None if self.team.rank else (points, self.training.alive)

    def save(self) -> dict[str, Array]:
        return self.training.save()
