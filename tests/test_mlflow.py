"""The MLflow mirror, read back with MLflow's own client from real databases and a real server."""

import json
import math
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from made_folder import made_folder
from made_results import linear_speedup
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow_checks import assert_matches, experiment_id, history, runs_of
from numpy.testing import assert_allclose

from fedsweep.sweeps import ui
from fedsweep.sweeps.mirrors import background
from fedsweep.sweeps.mirrors.background import Mirror, Outcome
from fedsweep.sweeps.mirrors.experiment import Experiment
from fedsweep.sweeps.mirrors.series import arrange
from fedsweep.sweeps.mirrors.uris import redact, scrub, sqlite_uri, tracking_uri
from fedsweep.sweeps.mirrors.writers import create_database
from fedsweep.trainables.errors import InputError

AWKWARD = "a'b\" 100%/<i>é` $x"


def by_seed(run, rounds):
    return linear_speedup(run, rounds) * (1 + run.seed / 10)


def sweep(folder, **changes):
    small = {"loss": by_seed, "local_steps": [1, 2], "stepsizes": [0.05, 0.1], "seeds": [0, 1], "rounds": 10}
    return made_folder(folder, **small | changes)


def halfway(run):
    return "unfinished", 5


def mirror(uri, results, closing=True, bulk=True):
    Experiment(uri, bulk=bulk).write(arrange(results), closing)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def running(file):
    """How many runs a SQLite store has open."""
    if not file.exists():
        return 0
    with closing(sqlite3.connect(file, timeout=20)) as database:
        return database.execute("SELECT count(*) FROM runs WHERE status = 'RUNNING'").fetchone()[0]


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    create_database(file)
    return file


@pytest.fixture
def uri(empty_database, tmp_path):
    return sqlite_uri(shutil.copy(empty_database, tmp_path / "mlflow.db"))


def test_a_setting_has_its_best_stepsize_its_mean_curve_and_the_report(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = sweep(tmp_path / "out", name=AWKWARD)
    (results.folder / "report.html").write_text("the report")
    mirror(uri, results)
    assert_matches(uri, results)
    [parent] = runs_of(uri, results.folder, "tags.kind = 'setting' and params.local_steps = '2'")
    best = results.curves.query("local_steps == 2 and stepsize == 0.1").groupby("round")["train_loss"]
    assert_allclose(history(uri, parent, "train_loss_mean"), best.mean().reset_index(), rtol=1e-12)
    assert_allclose(history(uri, parent, "train_loss_std"), best.std().reset_index(), rtol=1e-12)
    figures = [parent.data.metrics[name] for name in ("best_stepsize", "loss_mean", "loss_std", "speedup")]
    assert figures == pytest.approx([0.1, best.mean().iloc[-1], best.std().iloc[-1], 2])
    assert (parent.data.tags["spec.rounds"], parent.data.tags["version.fedsweep"]) == ("10", "0.1.0")
    client = MlflowClient(uri)
    assert client.get_experiment(parent.info.experiment_id).name == AWKWARD
    assert Path(client.download_artifacts(parent.info.run_id, "report.html")).read_text() == "the report"
    assert not list(tmp_path.rglob("mlruns"))


def test_both_writers_give_the_same_content_through_a_sweeps_life(uri, tmp_path):
    def mishaps(run):
        return {(1, 0.1, 0): ("diverged", 4), (2, 0.05, 1): ("failed", 6)}.get(
            (run.local_steps, run.stepsize, run.seed)
        )

    def metrics(run, rounds, loss):
        return {"distance": loss * (np.nan if run.local_steps == 1 else 2), "objective": loss + 1}

    def content(folder):
        runs = runs_of(uri, folder, view=ViewType.ALL)
        names = {run.info.run_id: run.info.run_name for run in runs}
        described = [
            (
                run.info.run_name,
                run.info.lifecycle_stage,
                run.info.status,
                run.info.user_id,
                run.info.artifact_uri.replace(run.info.run_id, "ID").replace(folder.name, "FOLDER"),
                sorted(run.data.params.items()),
                sorted((name, names.get(value, value)) for name, value in run.data.tags.items()),
                sorted((name, value, history(uri, run, name)) for name, value in run.data.metrics.items()),
            )
            for run in runs
        ]
        return sorted(map(repr, described))

    life = [
        ({"stop": halfway}, False),
        ({"stop": mishaps}, True),
        ({"stepsizes": [0.1, 0.2], "local_steps": [2], "algorithm": ["local_sgd", AWKWARD]}, True),
    ]
    for changes, ending in life:
        for writer in ("by-bulk", "by-client"):
            results = sweep(tmp_path / writer, id=writer, metrics=metrics, **changes)
            mirror(uri, results, ending, bulk=writer == "by-bulk")
        assert content(tmp_path / "by-bulk") == content(tmp_path / "by-client")
        if ending:
            assert_matches(uri, results)


def test_resuming_continues_the_same_runs(uri, tmp_path):
    mirror(uri, sweep(tmp_path, stop=halfway), closing=False)
    before = {run.info.run_id for run in runs_of(uri, tmp_path, "attributes.status = 'RUNNING'")}
    for changes in ({"stop": halfway}, {}, {}):
        results = sweep(tmp_path, **changes)
        mirror(uri, results)
        assert_matches(uri, results)
    assert {run.info.run_id for run in runs_of(uri, tmp_path, view=ViewType.ALL)} == before


@pytest.mark.parametrize(
    ("extension", "best"),
    [
        ({"stepsizes": [0.05, 0.1, 0.2]}, 0.2),
        ({"seeds": [0, 1, 2]}, 0.1),
        ({"rounds": 17}, 0.1),
        ({"algorithm": ["local_sgd", "scaffold"]}, 0.1),
    ],
)
def test_an_extension_keeps_the_runs_and_corrects_the_mean_curve(uri, tmp_path, extension, best):
    mirror(uri, sweep(tmp_path))
    before = {run.info.run_id for run in runs_of(uri, tmp_path, "tags.kind = 'run'")}
    results = sweep(tmp_path, **extension)
    mirror(uri, results)
    assert_matches(uri, results)
    assert before <= {run.info.run_id for run in runs_of(uri, tmp_path)}
    parent = runs_of(uri, tmp_path, "tags.kind = 'setting' and params.local_steps = '1'")[0]
    mean = (
        results.curves.query("local_steps == 1 and stepsize == @best").groupby("round")["train_loss"].mean()
    )
    assert history(uri, parent, "best_stepsize") == [(0, best)]
    assert_allclose(history(uri, parent, "train_loss_mean"), mean.reset_index(), rtol=1e-12)


def test_a_narrowed_sweep_drops_its_own_runs_only(uri, tmp_path):
    mirror(uri, sweep(tmp_path))
    own = MlflowClient(uri).create_run(experiment_id(tmp_path)).info.run_id
    results = sweep(tmp_path, local_steps=[2], rounds=5)
    mirror(uri, results)
    assert_matches(uri, results)
    assert MlflowClient(uri).get_run(own).info.lifecycle_stage == "active"


def test_an_algorithm_without_a_stepsize_has_a_mean_curve_and_no_stepsize(uri, tmp_path):
    mirror(uri, sweep(tmp_path, loss=lambda run, rounds: 1 / (1 + rounds), stepsizes=[math.nan]))
    parent = runs_of(uri, tmp_path, "tags.kind = 'setting'")[0]
    assert parent.data.metrics["train_loss_mean"] == 1 / 11 and "best_stepsize" not in parent.data.metrics
    assert runs_of(uri, tmp_path, "tags.kind = 'run'")[0].data.params.keys() == {"local_steps", "seed"}


def test_a_deleted_experiment_is_left_deleted_and_replaced(uri, tmp_path):
    results, client = sweep(tmp_path), MlflowClient(uri)
    mirror(uri, results)
    client.delete_experiment(experiment_id(tmp_path))
    mirror(uri, results)
    assert_matches(uri, results)
    assert {each.name for each in client.search_experiments()} == {"Default", "made (2)"}


def test_the_artifacts_follow_a_moved_folder(uri, tmp_path):
    mirror(uri, sweep(tmp_path / "old"), closing=False)
    results = sweep((tmp_path / "old").rename(tmp_path / "new 100% é"))
    mirror(uri, results)
    parent = runs_of(uri, results.folder, "tags.kind = 'setting'")[0]
    spec = Path(MlflowClient(uri).download_artifacts(parent.info.run_id, "spec.json"))
    assert json.loads(spec.read_text()) == results.spec
    assert not (tmp_path / "old").exists()


def test_two_sweeps_of_one_name_start_on_one_new_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mlflow.py").write_text("raise SystemExit('the current folder was on the path')")
    uri = tracking_uri("sqlite:///new folder/100%25.db")
    one, two = sweep(tmp_path / "one", id="one"), sweep(tmp_path / "two", id="two", seeds=[5])
    with Mirror(one.folder, uri, Path("log")) as first, Mirror(two.folder, uri, Path("log")) as second:
        assert [first.finish(), second.finish()] == [Outcome(True)] * 2
    assert Path("new folder/100%.db").exists()
    assert_matches(uri, one)
    assert_matches(uri, two)


def test_the_process_of_a_killed_sweep_goes_and_the_next_one_catches_up(uri, tmp_path):
    folder = sweep(tmp_path / "out", stop=halfway).folder
    script = (
        "import sys; from pathlib import Path; from fedsweep.sweeps.mirrors.background import Mirror\n"
        "with Mirror(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[1], 'log')): sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", script, folder, uri], stdin=subprocess.PIPE) as parent:
        until(lambda: running(tmp_path / "mlflow.db") == 10)
        [orphan] = psutil.Process(parent.pid).children()
        assert uri not in " ".join(orphan.cmdline())
        assert orphan.environ()["MLFLOW_DISABLE_TELEMETRY"] == "true"
        parent.kill()
    results = sweep(folder)
    with Mirror(folder, uri, tmp_path / "log") as successor:
        assert successor.finish().caught_up
    until(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE, seconds=10)
    assert_matches(uri, results)


def test_a_locked_database_is_given_up_on_and_tensorboard_is_still_written(uri, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "PATIENCE", 1.5)
    folder = sweep(tmp_path / "out").folder
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with Mirror(folder, uri, tmp_path / "log") as locked_out:
            until(lambda: len(list(folder.rglob("events.*"))) == 4)
            outcome = locked_out.finish()
    assert not outcome.caught_up and "locked" in outcome.why


def test_a_server_that_stops_midway_is_caught_up_and_its_password_is_kept_secret(uri, tmp_path):
    command = ["mlflow", "server", "--backend-store-uri", uri, "--workers", "1"]
    command += ["--artifacts-destination", str(tmp_path / "served")]
    folder, log = sweep(tmp_path / "out", stop=halfway).folder, tmp_path / "server.log"
    with ui.running("MLflow", command, 0, log) as server:
        address = server.address(log).replace("//", "//ada:s3cr%40t@")
        with Mirror(folder, address, folder / "log") as cut_off:
            until(lambda: running(tmp_path / "mlflow.db") >= 4)
            os.killpg(server.process.pid, signal.SIGKILL)
            results = sweep(folder)
            outcome = cut_off.finish()
    assert not outcome.caught_up and "Connection" in outcome.why and "\n" not in outcome.why
    with ui.running("MLflow", command, 0, log) as server:
        address = server.address(log).replace("//", "//ada:s3cr%40t@")
        with Mirror(folder, address, folder / "log") as again:
            assert again.finish() == Outcome(True)
    assert_matches(uri, results)
    assert len(list((tmp_path / "served").rglob("spec.json"))) == 2
    stored = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(b"s3cr" in content for content in [*stored, outcome.why.encode()])


def test_the_uri_is_the_given_one_else_the_environments_else_a_file_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+psycopg://db/runs")
    assert tracking_uri("sqlite:///a.db") == f"sqlite:///{tmp_path}/a.db"
    assert tracking_uri(None) == "postgresql+psycopg://db/runs"
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert tracking_uri(None) == f"sqlite:///{tmp_path}/mlflow.db"


@pytest.mark.parametrize(
    "given",
    [
        *("mlflow.db", "./mlruns", "file:///runs", "localhost:5000", "htp://host", "http://", "http://[::1"),
        *("sqlite://", "sqlite://a.db", "sqlite:///:memory:", "sqlite:////", "http://ada:s3cr/t@host"),
        *("ada:s3cr@host:5000", "sqlite:////dev/null/a.db"),
    ],
)
def test_an_unusable_uri_is_refused(given):
    with pytest.raises(InputError, match=r"--tracking-uri: .*sqlite:///mlflow\.db") as refusal:
        tracking_uri(given)
    assert "s3cr" not in str(refusal.value)


@pytest.mark.parametrize(
    ("secret", "shown"),
    [
        ("postgresql://ada:s3cr@t/#@db:5432/runs", "postgresql://ada:***@db:5432/runs"),
        ("https://s3cr@host/mlflow", "https://***@host/mlflow"),
        ("mysql://db/runs?user=ada&password=s3cr&ssl=1", "mysql://db/runs?user=ada&password=***&ssl=1"),
        ("sqlite:////home/ada@lab/a:b@c.db", "sqlite:////home/ada@lab/a:b@c.db"),
        ("http://host:5000", "http://host:5000"),
    ],
)
def test_passwords_are_redacted(secret, shown):
    assert redact(secret) == shown
    assert scrub(f"cannot reach {secret}", secret) == f"cannot reach {shown}"
