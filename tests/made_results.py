"""Builds the Results of a sweep that never ran, from a formula for its loss."""

from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from fedsweep.sweeps.results import COUNTERS, Results

BYTES_PER_ROUND = 800


def linear_speedup(run, rounds):
    """1/loss grows by K a round at stepsize 0.2, and more slowly at any other."""
    return 1 / (1 + run.local_steps * rounds / (1 + np.log(run.stepsize / 0.2) ** 2))


def made_results(
    loss=linear_speedup,
    *,
    folder=Path("unused"),
    stepsizes=(0.1, 0.2, 0.4),
    seeds=(0, 1, 2),
    rounds=1000,
    stop=lambda run: None,
    metrics=lambda run, rounds, loss: {},
    spec=None,
    holdings=(),
    least_loss=None,
    **axes,
):
    """`loss(run, rounds)` gives a run's curve. `stop(run)` may give a status and the round it came at.

    Other keywords are axes with their values.
    """
    local_steps = axes.pop("local_steps", (1, 2, 5))
    axes["local_steps"] = local_steps
    evaluated = np.unique(np.r_[0, np.round(1.1 ** np.arange(200)).clip(max=rounds)]).astype(int)
    keys = [*axes, "stepsize", "seed"]
    runs, curves = [], []
    for values in product(*axes.values(), stepsizes, seeds):
        names = dict(zip(keys, values, strict=True))
        run = SimpleNamespace(**names)
        status, last = stop(run) or ("finished", rounds)
        at = evaluated[evaluated <= last]
        curve = np.broadcast_to(loss(run, at), at.shape).astype(float)
        if status == "diverged":
            curve[-1] = np.inf
        steps = at * run.local_steps
        counters = dict(zip(COUNTERS, (at, steps, 16 * steps, BYTES_PER_ROUND * at), strict=True))
        measured = {"train_loss": curve, "objective": curve} | metrics(run, at, curve)
        curves.append({key: np.full(len(at), value) for key, value in names.items()} | counters | measured)
        done = {"rounds_done": max(last, 0), "train_loss": curve[-1] if len(at) else np.nan}
        runs.append(names | {"status": status} | done)
    grid = None if np.isnan(stepsizes[0]) else list(stepsizes)
    defaults = {"name": "made", "rounds": rounds, "seeds": list(seeds), "stepsize": grid, "target_loss": None}
    return Results(
        folder=folder,
        id="made",
        spec=defaults | (spec or {}),
        versions={"fedsweep": "0.1.0"},
        axes=list(axes),
        curves=pd.DataFrame({name: np.concatenate([curve[name] for curve in curves]) for name in curves[0]}),
        runs=pd.DataFrame(runs),
        holdings=pd.DataFrame(list(holdings), columns=["partition", "nodes", "node", "label", "samples"]),
        least_loss=least_loss,
    )
