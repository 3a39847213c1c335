"""The Ray Tune grid search over settings and stepsizes."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.logger import JsonLoggerCallback, TBXLoggerCallback

from fedsweep.orchestrator.driver import RETRIES, Driver
from fedsweep.orchestrator.job import Event, Failure, Job, Notice, Progress, Trial
from fedsweep.orchestrator.lookout import Lookout

SILENT = 4
"""A driver that has not reported for this many times the patience is taken for frozen."""


def search(job: Job, data: object, settings: bytes, tell: Callable[[Event], None]) -> None:
    """Runs the job's trials. `fit` also returns when trials failed, so the results folder is the judge."""
    driver = tune.with_parameters(Driver, job=job, inputs=[ray.put(data), ray.put(settings)])
    driver.__qualname__ = "Driver"  # What `ps` and the Ray Dashboard show.
    tune.Tuner(
        driver,
        param_space=grid(job),
        tune_config=tune.TuneConfig(reuse_actors=True, trial_name_creator=_name, trial_dirname_creator=_name),
        run_config=tune.RunConfig(
            name=time.strftime("%Y-%m-%d_%H-%M-%S"),
            storage_path=str(job.folder / "tune"),
            callbacks=[
                Relay(tell, job.patience_seconds),
                Lookout(job, tell),
                JsonLoggerCallback(),
                TBXLoggerCallback(),
            ],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            verbose=0,
        ),
    ).fit()


def grid(job: Job) -> dict[str, Any]:
    """Settings by stepsizes. Each setting has its own inner grid, as a resumed sweep misses only some."""
    trials: dict[str, list[dict[str, Any]]] = {}
    for trial in job.trials.values():
        trials.setdefault(trial.setting, []).append(
            {"name": trial.name, **_stepsizes(trial), **asdict(trial.shape)}
        )
    cells = [{**job.axes[key], "trial": tune.grid_search(some)} for key, some in trials.items()]
    return {"setting": tune.grid_search(cells)}


def _stepsizes(trial: Trial) -> dict[str, float]:
    stepsizes = {stepsize for stepsize, _ in trial.runs if stepsize is not None}
    return {"stepsize": min(stepsizes), "last_stepsize": max(stepsizes)} if stepsizes else {}


def _name(trial: TuneTrial) -> str:
    return str(trial.config["setting"]["trial"]["name"])


class Relay(tune.Callback):
    """Passes news to the main process, and ends silent drivers. It must be quick, and never raise."""

    def __init__(self, tell: Callable[[Event], None], patience: float) -> None:
        self.tell, self.patience = tell, patience
        self.silent: dict[TuneTrial, int] = {}
        self.checked = time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for.

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.silent[trial] = 0

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        name, self.silent[trial] = _name(trial), 0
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
        self.tell(Notice(f"{_name(trial)}: lost an actor; retrying from the checkpoint"))

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if time.monotonic() < self.checked + 1:
            return
        self.checked = time.monotonic()
        self.silent = {trial: n + 1 for trial, n in self.silent.items() if trial.status == TuneTrial.RUNNING}
        for trial, seconds in self.silent.items():
            if seconds > SILENT * self.patience and trial.temporary_state.ray_actor:
                ray.kill(trial.temporary_state.ray_actor)
                self.silent[trial] = 0
