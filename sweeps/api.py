"""The Python interface."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fedsweep.orchestrator import checkpoint
from fedsweep.sweeps import folder as folders
from fedsweep.sweeps import manifest, runner, spec
from fedsweep.sweeps.progress import plain_console
from fedsweep.sweeps.report.summary import summarize
from fedsweep.sweeps.results import Results
from fedsweep.trainables.errors import require

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Outcome(Results):
    """A sweep's `curves`, `runs` and `summary` as DataFrames, and its models."""

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per setting, as in summary.csv."""
        return summarize(self).table

    def state_dict(self, **which: float | str) -> "dict[str, Tensor]":
        """The latest model of one run, selected as in `local_steps=5, stepsize=0.1, seed=0`."""
        import torch

        keys, runs = [*self.axes, "stepsize", "seed"], self.runs
        for key, value in which.items():
            require(key in keys, f"{key} does not select a run. The choices are: {', '.join(keys)}.")
            runs = runs[runs[key].astype(str).eq(str(value)) | runs[key].eq(value)]
        require(len(runs) == 1, f"{len(runs)} runs match {which}. Select one by {', '.join(keys)}.")
        (row,) = runs.to_dict("records")
        run = None if pd.isna(row["stepsize"]) else row["stepsize"], row["seed"]
        holders = manifest.read(self.folder).holders()
        trials = [trial for trial, held in holders if trial.setting == row["setting_key"] and run in held]
        require(trials and row["rounds_done"], "That run has no checkpoint yet.")
        saved = checkpoint.read(
            self.folder, replace(trials[0], runs=[run]), lambda name: name.startswith("model/")
        )
        require(
            saved.round <= self.spec["rounds"], f"That run has gone on to round {saved.round}. Set rounds so."
        )
        require(saved.alive, f"That run turned non-finite by round {row['rounds_done']}, so it has no model.")
        return {name.removeprefix("model/"): torch.tensor(value[0]) for name, value in saved.state.items()}


def run(
    sweep: str | Path | Mapping[str, Any],
    /,
    *overrides: str,
    out: str | Path | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    quiet: bool = False,
) -> Outcome:
    """`fedsweep run`, of a preset, a YAML file or a mapping whose components may be functions and classes.

    Bad input raises InputError. Runs that failed have that `status` in the outcome's `runs`.
    """
    data = sweep.get("data") if isinstance(sweep, Mapping) else None
    if isinstance(sweep, Mapping) and (
        isinstance(data, list) or (isinstance(data, Mapping) and "train" in data)
    ):
        sweep = {**sweep, "data": lambda: data}  # In a spec, a list or a mapping would mean something else.
    checked, folder = spec.load(sweep, overrides), Path(out) if out else None
    results = runner.run(checked, folder, address, tracking_uri, False, plain_console(quiet=quiet))
    return Outcome(**vars(replace(results, folder=results.folder.absolute())))


def load(folder: str | Path) -> Outcome:
    """Opens a results folder, also of a running sweep. It runs no code from there."""
    return Outcome(**vars(folders.load(Path(folder).expanduser().absolute())))
