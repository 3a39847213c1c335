"""Writes the results folder of a sweep that never ran, in the product's own format."""

import hashlib
import shutil

import numpy as np
from made_results import made_results

from fedsweep.orchestrator import checkpoint
from fedsweep.orchestrator.job import Shape, Trial
from fedsweep.sweeps.folder import load
from fedsweep.sweeps.manifest import Entry, Manifest
from fedsweep.sweeps.results import COUNTERS


def made_folder(folder, *, id="made", name="made", **sweep):
    """Replaces the results in `folder` by `made_results(**sweep)`, and returns them as loaded from it."""
    made = made_results(spec={"name": name, "evaluate": {"every": 1}}, **sweep)
    shutil.rmtree(folder / "trials", ignore_errors=True)
    settings, trials, failures = {}, [], {}
    runs = made.runs.assign(failed=made.runs["status"] == "failed")
    for values, group in runs.groupby([*made.axes, "failed"], sort=False):
        axes = group[made.axes].to_dict("records")[0]
        # A setting keeps its key when its algorithm becomes an axis.
        key = hashlib.sha256(str({"algorithm": "local_sgd"} | axes).encode()).hexdigest()[:12]
        stepsizes = [None if np.isnan(size) else size for size in runs["stepsize"].unique().tolist()]
        settings[key] = Entry(axes=axes, stepsizes=stepsizes, least_loss=None)
        pairs = [(None if np.isnan(run.stepsize) else run.stepsize, run.seed) for run in group.itertuples()]
        trials.append(Trial(f"trial-{len(trials)}", key, pairs, Shape(1, 1, 0, 0)))
        if values[-1]:
            failures[trials[-1].name] = "made to fail"
        identity, columns = [*made.axes, "stepsize", "seed"], ["run", *COUNTERS, *made.metrics]
        points = group[identity].assign(run=range(len(group))).merge(made.curves, on=identity)[columns]
        saved = checkpoint.Checkpoint(pairs, pairs, int(group["rounds_done"].max()), columns=columns)
        saved.curves = points.to_numpy(float)
        checkpoint.write(folder, trials[-1], saved)
    Manifest(
        id=id,
        spec=made.spec,
        axes=made.axes,
        versions=made.versions,
        digests={},
        settings=settings,
        holdings={column: [] for column in made.holdings},
        trials=trials,
        failures=failures,
    ).write(folder)
    return load(folder)
