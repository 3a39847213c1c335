"""The Ray Tune grid search over settings and stepsizes."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import ray
from ray import tune
from ray.tune.logger import JsonLoggerCallback, TBXLoggerCallback

from fedsweep.orchestrator.driver import RETRIES, Driver
from fedsweep.orchestrator.job import Event, Job, Trial
from fedsweep.orchestrator.lookout import Lookout
from fedsweep.orchestrator.relay import Relay
from fedsweep.orchestrator.ticker import name_of


def search(job: Job, data: object, settings: bytes, tell: Callable[[Event], None]) -> None:
    """Runs the job's trials. `fit` also returns when trials failed, so the results folder is the judge."""
    driver = tune.with_parameters(Driver, job=job, inputs=[ray.put(data), ray.put(settings)])
    driver.__qualname__ = "Driver"  # What `ps` and the Ray Dashboard show.
    tune.Tuner(
        driver,
        param_space=grid(job),
        tune_config=tune.TuneConfig(
            reuse_actors=True, trial_name_creator=name_of, trial_dirname_creator=name_of
        ),
        run_config=tune.RunConfig(
            name=time.strftime("%Y-%m-%d_%H-%M-%S"),
            storage_path=str(job.folder / "tune"),
            callbacks=[Relay(job, tell), Lookout(job, tell), JsonLoggerCallback(), TBXLoggerCallback()],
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
