"""Whole sweeps, on real Ray and real MLflow."""

import ipaddress
import json
import re
import shutil
import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from commands import TINY, Command, complete, contents
from in_process import Case
from mlflow_checks import assert_matches
from pandas.testing import assert_frame_equal
from plain_loop import plain_loop, squared_hinge
from torch import nn
from torch.testing import assert_close

import fedsweep
from fedsweep.orchestrator.session import embedded_environment
from fedsweep.sweeps import manifest
from fedsweep.sweeps.reading import read

SWEEP = (*TINY, "dtype=float64", "stepsize=[0.07, 0.1, 1e25]", "seeds=[0, 1]")

# Stands in for the network in every Python process of a sweep: it notes and refuses what is not loopback.
RECORDER = """
import sys

def record(event, arguments):
    address = arguments[0] if event == "socket.getaddrinfo" else None
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        address = arguments[1][0]
    if address and not str(address).startswith(("127.", "localhost", "::1")):
        with open({log!r}, "a") as log:
            print(event, address, sys.orig_argv[:4], file=log)
        raise ConnectionRefusedError(address)

sys.addaudithook(record)
with open({log!r}, "a"), open({log!r} + ".watched", "a") as watched:
    print(sys.orig_argv, file=watched)
"""


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """One sweep in the default placement, watched as it runs."""
    root = tmp_path_factory.mktemp("first")
    for name in ("home", "site", "work"):
        (root / name).mkdir()
    (root / "site/sitecustomize.py").write_text(RECORDER.format(log=str(root / "requests")))
    # MLflow sends no telemetry under pytest or CI, which would hide a missing opt-out.
    plain = dict.fromkeys(["CI", "PYTEST_CURRENT_TEST", "MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK"])
    env, listeners = {**plain, "HOME": str(root / "home"), "PYTHONPATH": str(root / "site")}, set()
    with Command("run", *SWEEP, cwd=root / "work", env=env) as command:
        while command.process.poll() is None:
            for process in command.processes():
                with suppress(psutil.Error):
                    listeners |= {
                        each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"
                    }
            time.sleep(0.5)
        output = command.expect(0)
    return {
        "root": root,
        "folder": root / "work/results/perceptron",
        "output": output,
        "listeners": listeners,
    }


def curves(folder):
    return pd.read_parquet(folder / "curves.parquet")


def test_the_tables(first):
    runs, summary = (pd.read_csv(first["folder"] / name, dtype=str) for name in ("runs.csv", "summary.csv"))
    assert list(runs) == ["local_steps", "stepsize", "seed", "status", "rounds_done", "train_loss"]
    assert set(zip(runs.stepsize, runs.status, strict=True)) == {
        ("0.07", "finished"),
        ("0.1", "finished"),
        ("1e+25", "diverged"),
    }
    assert (runs.query("status == 'diverged'").rounds_done.astype(int) < 12).all()
    assert {"local_steps", "best_stepsize", "loss_mean", "loss_std", "speedup"} <= set(summary)
    points = curves(first["folder"]).query("local_steps == 3 and stepsize == 0.1 and seed == 1")
    assert list(points["round"]) == list(range(13))
    assert (points.step == 3 * points["round"]).all()


def test_the_perceptron_matches_a_plain_loop(first):
    case, outcome = Case(read(SWEEP[0], SWEEP[1:]), local_steps=3), fedsweep.load(first["folder"])
    module = nn.Linear(8, 1, bias=False)
    nn.init.zeros_(module.weight)
    expected = plain_loop(case, module, squared_hinge, 0.07, seed=1)
    assert_close(
        outcome.state_dict(local_steps=3, stepsize=0.07, seed=1), expected.state_dict(), rtol=1e-11, atol=0
    )
    loss = squared_hinge(expected(torch.tensor(case.data.train.x)), torch.tensor(case.data.train.y))
    run = outcome.runs.query("local_steps == 3 and stepsize == 0.07 and seed == 1")
    assert run.train_loss.item() == pytest.approx(loss.item(), rel=1e-11)
    with pytest.raises(fedsweep.InputError, match="non-finite"):
        outcome.state_dict(local_steps=3, stepsize=1e25, seed=1)


def test_mlflow_and_tensorboard_hold_the_sweep(first):
    assert_matches(f"sqlite:///{first['root']}/work/mlflow.db", fedsweep.load(first["folder"]))
    trials = manifest.read(first["folder"]).trials
    assert {file.parent.name for file in first["folder"].glob("tune/*/*/events.*")} == {
        t.name for t in trials
    }
    assert len(list(first["folder"].glob("tensorboard/K=*/stepsize=*/events.*"))) == 6


def test_the_output_is_ours_alone(first):
    assert "report.html" in first["output"] and "fedsweep ui" in first["output"]
    assert not re.search("INFO|WARN|Warning|Traceback|pid=", first["output"])
    assert "Started a local Ray instance" in (first["folder"] / "fedsweep.log").read_text()
    assert {path.name for path in (first["root"] / "work").iterdir()} <= {
        "results",
        "mlflow.db",
        ".mlflow.db.lock",
    }


def test_nothing_leaves_the_machine(first):
    assert (first["root"] / "requests").read_text() == ""
    watched = (first["root"] / "requests.watched").read_text()
    assert all(process in watched for process in ("dashboard.py", "conductor", "follower", "default_worker"))
    addresses = [ipaddress.ip_address(each.removeprefix("::ffff:")) for each in first["listeners"]]
    assert addresses and all(address.is_loopback for address in addresses)
    assert not (first["root"] / "home/.ray").exists()


def test_an_actor_per_node_and_a_trial_per_stepsize_give_the_same_curves(first, here):
    fedsweep.run(*SWEEP, "placement={nodes_per_actor: 1, stepsizes_per_trial: 1}", out="out", quiet=True)
    assert [(len(trial.runs), trial.shape.actors) for trial in manifest.read(here / "out").trials] == [
        (2, 4)
    ] * 6
    assert_frame_equal(curves(here / "out"), curves(first["folder"]), rtol=1e-9)


def test_a_shorter_sweep_extends_to_the_same_curves(first, here, shared_ray):
    fedsweep.run(
        *SWEEP, "rounds=5", "local_steps=3", "stepsize=[0.1, 0.2, 1e25]", "seeds=1", out="out", quiet=True
    )
    before, short = contents(here / "out/trials"), curves(here / "out")
    outcome = fedsweep.run(*SWEEP, out="out", quiet=True)
    assert_frame_equal(curves(here / "out"), curves(first["folder"]), rtol=1e-9)
    assert_matches(f"sqlite:///{here}/mlflow.db", outcome)
    assert before.items() <= contents(here / "out/trials").items()
    continued = [trial for trial in manifest.read(here / "out").trials if trial.source]
    assert (0.1, 1) in [run for trial in continued for run in trial.runs]
    back = fedsweep.run(
        *SWEEP, "rounds=5", "local_steps=3", "stepsize=[0.1, 0.2, 1e25]", "seeds=1", out="out", quiet=True
    )
    assert_frame_equal(back.curves, short, check_exact=True)


def test_a_finished_sweep_computes_nothing_and_may_be_narrowed(first, here):
    shutil.copytree(first["folder"], "moved")
    before = contents("moved/trials") | contents("moved/tune")
    outcome = fedsweep.run(*SWEEP, "stepsize=0.1", "target_loss=0.5", out="moved", quiet=True)
    assert contents("moved/trials") | contents("moved/tune") == before
    assert_frame_equal(
        outcome.curves, curves(first["folder"]).query("stepsize == 0.1").reset_index(drop=True)
    )


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("batch_size=2", "batch_size was 1 and is now 2"),
        ("data.seed=1", "data.seed was 0 and is now 1"),
        ("rounds=11", "at round 12 already"),
        ("evaluate.every=2", "evaluate.every"),
        ("weights=size", "weights was"),
    ],
)
def test_another_change_is_refused_and_loses_nothing(first, here, override, cause):
    before = contents(first["folder"])
    with pytest.raises(fedsweep.InputError, match=f"{cause}.*--out"):
        fedsweep.run(*SWEEP, override, out=first["folder"])
    assert contents(first["folder"]) == before


def test_plan(first, here):
    output = complete("plan", *SWEEP, cwd=here)
    assert [line.split()[0] for line in output.splitlines()] == [
        "runs",
        "trials",
        "placement",
        "memory",
        "disk",
        "time",
    ]
    assert f"12 to compute, {6 * (1 + 3) * 4 * 12:,} node-steps" in output
    assert not list(here.iterdir())


def test_resnet18_over_two_actors_matches_a_plain_loop_on_torchvisions(here, shared_ray):
    from torchvision.models import resnet18

    rng = np.random.default_rng(0)
    images = rng.normal(size=(12, 3, 32, 32)), np.arange(12) % 10
    spec = {
        **read("cifar10-resnet18"),
        "data": lambda: images,
        "dtype": "float64",
        "nodes": 3,
        "batch_size": 2,
    }
    spec |= {"rounds": 2, "local_steps": 2, "stepsize": 0.01, "seeds": 1, "evaluate": {"every": 2}}
    outcome = fedsweep.run(spec, "placement.nodes_per_actor=2", quiet=True)
    torch.manual_seed(1)
    module = resnet18(num_classes=10, norm_layer=lambda channels: nn.GroupNorm(1, channels))
    expected = plain_loop(Case(spec), module, nn.functional.cross_entropy, 0.01, seed=1)
    assert_close(outcome.state_dict(seed=1), expected.state_dict(), rtol=1e-8, atol=1e-11)
    loss = nn.functional.cross_entropy(expected(torch.tensor(images[0])), torch.tensor(images[1]))
    assert outcome.runs.train_loss.item() == pytest.approx(loss.item(), rel=1e-9)


def test_the_published_ridge_numbers(here):
    complete("run", "fedavg-ridge", "algorithm=fedavg", cwd=here)
    points = curves(here / "results/fedavg-ridge").set_index("round")
    assert list(points.train_loss[1]) == pytest.approx([-0.014719360, -0.023340616, -0.026618587], abs=1e-9)
    assert list(points.train_loss[10_000]) == pytest.approx(
        [-0.094793015, -0.093437281, -0.091307436], abs=1e-9
    )
    assert list(points.distance[10_000]) == pytest.approx([7.52e-8, 0.14021456, 0.23812239], abs=1e-8)


CALLER = """
import os, sys, mlflow, ray, fedsweep

ray.init("local", num_cpus=2, num_gpus=2, include_dashboard=False)
job = ray.get_runtime_context().get_job_id()
mlflow.set_tracking_uri("sqlite:///callers.db")
with mlflow.start_run() as mine:
    environment = dict(os.environ)
    fedsweep.run(*sys.argv[1:], out="out", quiet=True)
    assert mlflow.active_run() is mine and mlflow.get_tracking_uri() == "sqlite:///callers.db"
    assert dict(os.environ) == environment
assert ray.get_runtime_context().get_job_id() == job and ray.get(ray.remote(lambda: 7).remote()) == 7
ray.shutdown()
"""


def test_actors_are_pinned_to_the_gpus_of_a_callers_ray_which_stays_as_it_was(first, here, short_folder):
    env = {**embedded_environment(short_folder), "CUDA_VISIBLE_DEVICES": None}
    if torch.cuda.device_count() == 1:
        pytest.skip("a second, fake GPU would fail beside a real one")
    complete(*SWEEP, "placement.nodes_per_actor=1", cwd=here, program=(sys.executable, "-c", CALLER), env=env)
    assert {(trial.shape.actors, trial.shape.gpus) for trial in manifest.read(here / "out").trials} == {
        (4, 0.5)
    }
    (places,) = re.findall("node actors: (.*)", (here / "out/fedsweep.log").read_text())
    assert sorted(int(gpu) for place in json.loads(places) for gpu in place["gpus"]) == [0, 0, 1, 1]
    assert_frame_equal(curves(here / "out"), curves(first["folder"]), rtol=1e-9)
