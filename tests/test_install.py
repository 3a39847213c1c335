"""The product as a user gets it: installed elsewhere, and running the examples."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest
from commands import TINY, complete

ROOT = Path(__file__).parents[1]


def call(*command, cwd=None):
    subprocess.run([*map(str, command)], cwd=cwd, check=True, capture_output=True)


def environment(folder, requirement):
    """A new environment with fedsweep installed. It borrows this one's libraries, but not its fedsweep."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    pip = ["-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    call(folder / "bin/python", *pip, "--ignore-installed", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    copy = tmp_path_factory.mktemp("repository")
    for name in ("fedsweep", "orchestrator", "sweeps", "trainables"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    call("git", "init", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test", cwd=copy)
    return copy


@pytest.fixture
def project(tmp_path):
    """A user's folder, with a space in its name and packages named like ours."""
    folder = tmp_path / "my project"
    for name in ("sweeps", "orchestrator", "trainables"):
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("raise RuntimeError('this is the wrong package')")
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


def assert_learns(folder):
    curves = pd.read_parquet(folder / "curves.parquet").query("stepsize == stepsize.min()")
    assert curves.groupby("round").train_loss.mean().iloc[[0, -1]].diff().iloc[-1] < 0
    assert (folder / "report.html").exists()


def test_from_a_wheel(repository, project, tmp_path):
    call(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, repository
    )
    programs = environment(tmp_path / "env", *tmp_path.glob("*.whl"))
    where = complete(
        "-c", "import fedsweep.sweeps as s; print(s.__file__)", cwd=project, program=[programs / "python"]
    )
    assert where.startswith(str(tmp_path / "env"))
    script = shutil.copy(project / "examples/language_model/sweep.py", project)
    output = complete(
        script,
        "rounds=3",
        "local_steps=2",
        "stepsize=1",
        "seeds=0",
        cwd=project,
        program=[programs / "python"],
    )
    assert re.search("The best model writes: ['\"]Return ", output)  # What follows is random.
    assert_learns(project / "results/characters")


def test_from_a_git_url(repository, project, tmp_path):
    command = [environment(tmp_path / "env", f"git+{repository.as_uri()}") / "fedsweep"]
    assert "0.01, stop: 0.50" in complete("presets", TINY[0], cwd=project, program=command)
    cut = "rounds=5", "local_steps=2", "stepsize=0.05"
    complete("run", "examples/own_algorithm/sweep.yaml", *cut, cwd=project, program=command)
    assert_learns(project / "results/momentum")
    assert "speed-up" in complete("report", "results/momentum", cwd=project, program=command)
