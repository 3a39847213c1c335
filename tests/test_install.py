"""The product as a user gets it: installed elsewhere, and following the examples and the docs."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import TINY, complete

from fedsweep.sweeps.assembly import Assembly
from fedsweep.sweeps.spec import load
from fedsweep.trainables.training import Training

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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
    assert "The best model writes: 'Return " in output
    assert_learns(project / "results/characters")
    cut = "rounds=5", "local_steps=2", "stepsize=0.05"
    complete("run", "examples/own_algorithm/sweep.yaml", *cut, cwd=project, program=[programs / "fedsweep"])
    assert_learns(project / "results/momentum")


def test_from_a_git_url(repository, project, tmp_path):
    command = [environment(tmp_path / "env", f"git+{repository.as_uri()}") / "fedsweep"]
    assert "0.01, stop: 0.50" in complete("presets", TINY[0], cwd=project, program=command)
    complete(
        "run", "examples/csv_model/sweep.yaml", "rounds=5", "local_steps=2", cwd=project, program=command
    )
    assert_learns(project / "results/spirals")
    assert "speed-up" in complete("report", "results/spirals", cwd=project, program=command)


def blocks(language):
    found = (re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES)
    return [block for some in found for block in some]


def shown_sweeps():
    """The spec and overrides of each `run` and `plan` in the docs that needs no download or cluster."""
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    for line in dict.fromkeys(lines):
        words = shlex.split(line, comments=True)
        is_sweep = words[:1] in (["fedsweep"], [".venv/bin/fedsweep"]) and words[1] in ("run", "plan")
        if is_sweep and "--address" not in line:
            overrides = [word for word in words[3:] if "=" in word and not word.startswith("-")]
            yield pytest.param(words[2], overrides, id=" ".join(words[2:])[:60])
    for block in blocks("yaml"):
        if "rounds:" in block:
            yield pytest.param(block, [], id=block.splitlines()[0])


@pytest.mark.parametrize(("spec", "overrides"), list(shown_sweeps()))
def test_the_sweeps_that_the_docs_show(here, spec, overrides):
    """Each trains for two rounds in this process. Data that must be fetched is stood in for."""
    shutil.copytree(ROOT / "examples", "examples")
    if "\n" in spec:
        (here / "spec.yaml").write_text(spec)
        spec = "spec.yaml"
    sweep = load(spec, [*overrides, "rounds=2"])
    if sweep.spec.data and re.search("cifar|mnist|image_folder|libsvm", sweep.spec.data.name):
        rng = np.random.default_rng(0)
        np.savez("images.npz", x=rng.normal(size=(400, 3, 8, 8)), y=np.arange(400) % 10)
        sweep = load(spec, [*overrides, "rounds=2", "data=images.npz"])
    assembly = Assembly(sweep)
    cell = next(iter(assembly.cells.values()))
    problem = cell.setting.make_problem(assembly.data, device=torch.device("cpu"))
    points = Training(cell.setting, problem, assembly.data, [(cell.stepsizes[0], 0)]).advance(2)
    assert np.isfinite(points[-1]["train_loss"]).all() and points[-1]["round"] == 2


def test_the_python_that_the_docs_show(here):
    (script,) = blocks("python")
    assert "best_stepsize" in complete("-c", script, cwd=here, program=[sys.executable])


def test_the_docs_link_to_what_exists():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall("^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
