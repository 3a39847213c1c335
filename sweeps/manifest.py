"""sweep.json: what a results folder holds, and whether a new command may add to it."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, field_validator

from fedsweep.orchestrator.files import replacing
from fedsweep.orchestrator.job import Trial
from fedsweep.sweeps.reading import is_path
from fedsweep.sweeps.spec import AXES
from fedsweep.trainables.errors import InputError, require
from fedsweep.trainables.schedule import Run

FILE = "sweep.json"
FORMAT = 1

FREE = {"local_steps", "stepsize_range", "seeds", "rounds", "target_loss", "placement", "recovery"}
"""The keys that may change while every stored result still holds."""


class Entry(BaseModel):
    """One setting of the spec as last run."""

    axes: dict[str, int | str]
    stepsizes: list[float | None]
    least_loss: float | None


class Manifest(BaseModel):
    format: int = FORMAT
    id: str
    spec: dict[str, Any]
    axes: list[str]
    versions: dict[str, str]
    digests: dict[str, str]
    settings: dict[str, Entry]
    holdings: dict[str, list[int | str]]
    past_axes: list[str] = []
    past_rounds: list[int] = []
    """The axes and the `rounds` of every spec that ran here."""
    trials: list[Trial] = []
    """Of every spec that ran here, oldest first. A run belongs to the last trial that lists it."""
    failures: dict[str, str] = {}

    @field_validator("trials")
    @classmethod
    def _stay_in_the_folder(cls, trials: list[Trial]) -> list[Trial]:
        if any("/" in f"{trial.name}{trial.source}" for trial in trials):
            raise ValueError("a trial's name is a path")
        return trials

    def wanted(self) -> dict[str, list[Run]]:
        """The runs of the spec, by setting."""
        seeds = self.spec["seeds"]
        return {
            key: [(size, seed) for size in entry.stepsizes for seed in seeds]
            for key, entry in self.settings.items()
        }

    def count_runs(self) -> int:
        return sum(map(len, self.wanted().values()))

    def holders(self) -> list[tuple[Trial, list[Run]]]:
        """Each trial that holds runs of the spec, with those runs."""
        unclaimed, found = {key: set(runs) for key, runs in self.wanted().items()}, []
        for trial in reversed(self.trials):
            if runs := [run for run in trial.runs if run in unclaimed.get(trial.setting, ())]:
                unclaimed[trial.setting] -= set(runs)
                found.append((trial, runs))
        return found[::-1]

    def write(self, folder: Path) -> None:
        with replacing(folder / FILE) as temporary:
            temporary.write_text(json.dumps(self.model_dump()))


def read(folder: Path) -> Manifest:
    path = folder / FILE
    require(path.is_file(), f"{folder}: not a results folder, since it has no {FILE}.")
    try:
        raw = json.loads(path.read_bytes())
        require(raw["format"] <= FORMAT, f"{folder} was written by a newer fedsweep. Upgrade to open it.")
        return Manifest.model_validate(raw)
    except (ValueError, ValidationError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is damaged: {str(error).splitlines()[0]}. Restore it from a copy."
        ) from None


def change(old: Manifest, new: Manifest) -> str | None:
    """What differs, such that the old results would not be the new spec's."""
    for key in {**old.spec, **new.spec}:
        before, after = old.spec.get(key), new.spec.get(key)
        if key in FREE or (key == "stepsize" and isinstance(before, list) and isinstance(after, list)):
            continue
        if key in AXES and key in (*old.axes, *old.past_axes, *new.axes):
            continue
        if difference := _difference(key, before, after):
            return difference + (f" (as a list, {key} would be an axis)" if key in AXES else "")
    changed = (name for name, digest in new.digests.items() if old.digests.get(name, digest) != digest)
    return next((f"{name} has changed" for name in changed), None)


def _difference(place: str, before: Any, after: Any) -> str | None:
    if isinstance(before, dict) and isinstance(after, dict):
        # Data files may move. The data's digest tells whether they changed.
        keys = [key for key in {**before, **after} if not (place == "data" and is_path(key))]
        found = (_difference(f"{place}.{key}", before.get(key), after.get(key)) for key in keys)
        return next(filter(None, found), None)
    if before == after or str(before) == str(after) == "nan":
        return None
    return f"{place} was {json.dumps(before):.80} and is now {json.dumps(after):.80}"
