"""Reads a sweep back with MLflow's own client."""

import json

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import ViewType
from numpy.testing import assert_equal

STATUS = {"finished": "FINISHED", "diverged": "FINISHED", "failed": "FAILED", "unfinished": "KILLED"}


def experiment_id(folder):
    return json.loads((folder / "mlflow.json").read_text())["experiment_id"]


def runs_of(uri, folder, query="", view=ViewType.ACTIVE_ONLY):
    return MlflowClient(uri).search_runs([experiment_id(folder)], query, view)


def history(uri, run, metric):
    return [(m.step, m.value) for m in MlflowClient(uri).get_metric_history(run.info.run_id, metric)]


def assert_matches(uri, results):
    """Each run and each point of the folder is there once, under its setting, and nothing is left running."""
    parents = {run.info.run_id: run for run in runs_of(uri, results.folder, "tags.kind = 'setting'")}
    children = runs_of(uri, results.folder, "tags.kind = 'run'")
    assert len(parents) == results.runs["setting_key"].nunique()
    assert all(parent.info.status != "RUNNING" for parent in parents.values())
    assert len(children) == len(results.runs)
    identity = [*results.axes, "stepsize", "seed"]
    by_params = {tuple(run.data.params[name] for name in identity): run for run in children}
    statuses = results.runs.set_index(identity)["status"]
    for values, curve in results.curves.groupby(identity):
        run = by_params[tuple(map(str, values))]
        assert (run.data.tags["status"], run.info.status) == (statuses[values], STATUS[statuses[values]])
        assert parents[run.data.tags["mlflow.parentRunId"]].data.params.items() <= run.data.params.items()
        expected = curve[["round", "train_loss"]].replace(np.inf, np.nan).to_numpy()
        assert_equal(np.array(history(uri, run, "train_loss")), expected)
