"""Passes the trials' news to the main process, and ends drivers that have fallen silent."""

from collections.abc import Callable
from typing import Any

import ray
from ray.tune.experiment import Trial as TuneTrial

from fedsweep.orchestrator.job import Event, Failure, Job, Notice, Progress
from fedsweep.orchestrator.ticker import Ticker, name_of

SILENT = 4
"""A driver that has not reported for this many times the patience is taken for frozen."""


class Relay(Ticker):
    """It must be quick, and never raise."""

    def __init__(self, job: Job, tell: Callable[[Event], None]) -> None:
        super().__init__(job, tell)
        self.silent: dict[TuneTrial, int] = {}

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.silent[trial] = 0

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        name, self.silent[trial] = name_of(trial), 0
        if "notice" in result:
            self.tell(Notice(f"{name}: {result['notice']}"))
        if "unwritable" in result:
            self.tell(OSError(*result["unwritable"]))
        elif "failure" in result:
            self.tell(Failure(name, result["failure"]))
        else:
            self.tell(Progress(name, result["timesteps_total"], result["done"]))

    def on_trial_recover(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        self.tell(Notice(f"{name_of(trial)}: lost an actor; retrying from the checkpoint"))

    def tick(self, trials: list[TuneTrial]) -> None:
        self.silent = {trial: n + 1 for trial, n in self.silent.items() if trial.status == TuneTrial.RUNNING}
        for trial, seconds in self.silent.items():
            if seconds > SILENT * self.job.patience_seconds and trial.temporary_state.ray_actor:
                ray.kill(trial.temporary_state.ray_actor)
                self.silent[trial] = 0
