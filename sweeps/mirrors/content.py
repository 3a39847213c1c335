"""What MLflow should hold, and the least change that gets it there."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NAME
from numpy.typing import NDArray

from fedsweep.sweeps.mirrors.series import Curve, Setting, Sweep, over_seeds, stepsize_of
from fedsweep.sweeps.report.summary import summarize

KEY = "fedsweep.key"
"""The tag by which a run is found again."""
BEST = ("best_stepsize", "loss_mean", "loss_std")
"""The summary's figures that depend on one setting alone."""
STATUS = {"finished": "FINISHED", "diverged": "FINISHED", "failed": "FAILED", "unfinished": "RUNNING"}


class Series(NamedTuple):
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    shown: NDArray[np.bool_]

    def admits(self, step: int, value: float, ended: bool) -> bool:
        """Whether the point can be on this curve. A step that it skips was the end of a shorter sweep."""
        at = self.steps.searchsorted(step)
        if at == len(self.steps):
            return not ended
        if self.steps[at] != step:
            return True
        own = self.values[at]
        return math.isclose(own, value, rel_tol=1e-12) or (math.isnan(own) and math.isnan(value))

    def after(self, step: int) -> tuple[list[int], list[float]]:
        new = self.shown & (self.steps > step)
        return self.steps[new].tolist(), self.values[new].tolist()


@dataclass
class Stored:
    """A run as MLflow holds it."""

    id: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    latest: dict[str, tuple[int, float]]
    """Each metric's last step and value."""


@dataclass(frozen=True)
class Change:
    id: str | None
    """None for a run that is yet to be made."""
    name: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    points: dict[str, tuple[list[int], list[float]]]


@dataclass(frozen=True)
class Wanted:
    """A run as the folder has it."""

    key: str
    name: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, Series]

    def continues(self, stored: Stored) -> bool:
        """Whether adding to `stored` can give this run: MLflow cannot change a param or a point."""
        return all(self.params.get(name, value) == value for name, value in stored.params.items()) and all(
            self.metrics[name].admits(step, value, ended=self.status == "FINISHED")
            for name, (step, value) in stored.latest.items()
            if name in self.metrics
        )

    def change(self, stored: Stored | None) -> Change | None:
        old = stored or Stored("", "", {}, {}, {})
        tags = {**self.tags, KEY: self.key, MLFLOW_RUN_NAME: self.name}
        tags = {name: value for name, value in tags.items() if old.tags.get(name) != value}
        params = {name: value for name, value in self.params.items() if name not in old.params}
        points = {
            name: new
            for name, series in self.metrics.items()
            if (new := series.after(old.latest.get(name, (-1,))[0]))[0]
        }
        if tags or params or points or self.status != old.status:
            return Change(old.id or None, self.name, self.status, params, tags, points)
        return None


def parents(sweep: Sweep, closing: bool) -> Iterator[Wanted]:
    """A run per setting. A figure is left out while it can still change."""
    results = sweep.results
    table = summarize(results).table
    rows: dict[tuple[object, ...], dict[Any, Any]] = {
        tuple(row[axis] for axis in results.axes): row for row in table.to_dict("records")
    }
    numeric = [str(name) for name in table.select_dtypes("number") if name not in results.axes]
    figures = numeric if sweep.ended else BEST
    tags = {
        "kind": "setting",
        **{f"spec.{name}": json.dumps(value, default=str)[:5000] for name, value in results.spec.items()},
        **{f"version.{name}": version for name, version in results.versions.items()},
    }
    for place, setting in enumerate(sweep.settings):
        statuses, metrics = setting.statuses, {}
        if "unfinished" not in statuses:
            row = rows[tuple(setting.axes.values())]
            metrics = _best_curves(sweep, setting, row) | {name: _figure(row[name]) for name in figures}
        status = next((worst for worst in ("unfinished", "failed") if worst in statuses), "finished")
        name = _name(setting.labels)
        # The UI sorts params as text, which puts K=10 before K=2.
        own = tags | {"order": f"{place:05}"}
        yield Wanted(f"setting {setting.key}", name, _status(status, closing), _params(setting), own, metrics)


def children(sweep: Sweep, parent_ids: list[str], closing: bool) -> Iterator[Wanted]:
    """A run per stepsize and seed, once it has started."""
    for setting, parent in zip(sweep.settings, parent_ids, strict=True):
        labels, params = setting.labels, _params(setting)
        for stepsize, runs in setting.runs.items():
            for run in runs:
                if run.status == "unfinished" and not len(run.curve.rounds):
                    continue
                own = {"stepsize": str(stepsize), "seed": str(run.seed)}
                if stepsize is None:
                    del own["stepsize"]
                yield Wanted(
                    key=f"run {run.key}",
                    name=_name([*labels, *(f"{name}={value}" for name, value in own.items())]),
                    status=_status(run.status, closing),
                    params=params | own,
                    tags={"kind": "run", "status": run.status, MLFLOW_PARENT_RUN_ID: parent},
                    metrics=_series(sweep.metrics, run.curve),
                )


def _name(labels: list[str]) -> str:
    """The UI's list has room for about 20 characters, and an algorithm's name speaks for itself."""
    return " ".join(labels).removeprefix("algorithm=")[-240:]


def _status(status: str, closing: bool) -> str:
    return "KILLED" if closing and status == "unfinished" else STATUS[status]


def _params(setting: Setting) -> dict[str, str]:
    return {axis: str(value)[:500] for axis, value in setting.axes.items()}


def _series(names: list[str], curve: Curve) -> dict[str, Series]:
    """A NaN loss is kept, or a diverged run would show its last finite one. Other NaNs are gaps."""
    shown = curve.shown()
    return {
        name: Series(curve.rounds, values, shown if name == "train_loss" else shown & ~np.isnan(values))
        for name, values in zip(names, curve.values, strict=True)
    }


def _best_curves(sweep: Sweep, setting: Setting, row: dict[str, Any]) -> dict[str, Series]:
    runs = setting.runs.get(stepsize_of(row["best_stepsize"]))
    if not runs or math.isnan(row["loss_mean"]):
        return {}
    mean, spread = over_seeds(runs)
    spreads = _series([f"{name}_std" for name in sweep.metrics], spread)
    means = _series([f"{name}_mean" for name in sweep.metrics], mean)
    return means | {"train_loss_std": spreads["train_loss_std"]}


def _figure(value: float | None) -> Series:
    values = np.array([value], dtype=np.float64)
    return Series(np.zeros(1, dtype=np.int64), values, np.isfinite(values))
