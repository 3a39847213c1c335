"""A sweep as both mirrors see it: settings, their runs, and each run's curve as arrays."""

import math
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fedsweep.sweeps.results import Results

SPACING = 1.08
"""Mirrored rounds are at least about this factor apart. Every round of the default schedule passes."""


@dataclass(frozen=True)
class Curve:
    rounds: NDArray[np.int64]
    values: NDArray[np.float64]
    """[metric, round], with NaN for anything that is not finite."""
    ended: bool

    def shown(self) -> NDArray[np.bool_]:
        """The rounds to mirror. No choice depends on later rounds, so a growing curve only gains points."""
        band = np.floor(np.log(np.maximum(self.rounds, 0.5)) / math.log(SPACING))
        shown = np.ones(len(band), dtype=bool)
        shown[1:] = band[1:] > band[:-1]
        shown[-1:] |= self.ended
        return shown


@dataclass(frozen=True)
class Run:
    key: str
    seed: int
    status: str
    curve: Curve


@dataclass(frozen=True)
class Setting:
    key: str
    axes: dict[str, object]
    runs: dict[float | None, list[Run]] = field(default_factory=dict)
    """By stepsize, which is None for an algorithm that has none."""

    @property
    def labels(self) -> list[str]:
        return [f"{'K' if axis == 'local_steps' else axis}={value}" for axis, value in self.axes.items()]

    @property
    def statuses(self) -> set[str]:
        return {run.status for runs in self.runs.values() for run in runs}


@dataclass(frozen=True)
class Sweep:
    results: Results
    metrics: list[str]
    """`train_loss` comes first. `objective` is left out where it only repeats it."""
    settings: list[Setting]

    @property
    def ended(self) -> bool:
        return not self.results.runs["status"].eq("unfinished").any()


def arrange(results: Results) -> Sweep:
    runs, identity = results.runs, [*results.axes, "stepsize", "seed"]
    metrics = sorted(results.metrics, key=lambda name: name != "train_loss")
    if "objective" in metrics and np.allclose(
        results.curves["objective"], results.curves["train_loss"], rtol=1e-6, atol=0, equal_nan=True
    ):
        metrics.remove("objective")
    numbered = runs[identity].assign(_run=np.arange(len(runs)))
    curves = results.curves.merge(numbered, on=identity).sort_values(["_run", "round"])
    bounds = np.searchsorted(curves["_run"], np.arange(len(runs) + 1))
    rounds, values = curves["round"].to_numpy(np.int64), curves[metrics].to_numpy(np.float64).T
    # MLflow would store infinity as 1.8e308, which reads as a number and flattens every chart.
    values = np.where(np.isfinite(values), values, np.nan)

    settings: dict[str, Setting] = {}
    for row, start, stop in zip(runs.to_dict("records"), bounds, bounds[1:], strict=False):
        key = row["setting_key"]
        setting = settings.setdefault(key, Setting(key, {axis: row[axis] for axis in results.axes}))
        curve = Curve(rounds[start:stop], values[:, start:stop], row["status"] != "unfinished")
        run = Run(row["key"], row["seed"], row["status"], curve)
        setting.runs.setdefault(stepsize_of(row["stepsize"]), []).append(run)
    return Sweep(results, metrics, list(settings.values()))


def stepsize_of(cell: float) -> float | None:
    return None if math.isnan(cell) else float(cell)


def over_seeds(runs: list[Run]) -> tuple[Curve, Curve]:
    """The mean and the standard deviation, at the rounds that every seed has reached."""
    curves = [run.curve for run in runs]
    rounds = reduce(lambda a, b: np.intersect1d(a, b, assume_unique=True), (c.rounds for c in curves))
    values = np.stack([curve.values[:, np.searchsorted(curve.rounds, rounds)] for curve in curves])
    ended = all(curve.ended for curve in curves)
    # A seed that turned non-finite may have stopped at a round at which the others were not evaluated.
    stops = [curve.rounds[-1] for curve in curves if np.isnan(curve.values[0, -1:]).any()]
    if ended and stops and min(stops) not in rounds:
        rounds = np.append(rounds, min(stops))
        values = np.pad(values, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = values.std(0, ddof=1) if len(curves) > 1 else np.full_like(values[0], np.nan)
        return Curve(rounds, values.mean(0), ended), Curve(rounds, spread, ended)
