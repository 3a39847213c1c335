"""The commands, specs and Python that the manual shows, cut to two rounds of one K and one seed."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import complete
from typer.testing import CliRunner

from fedsweep.sweeps.assembly import Assembly
from fedsweep.sweeps.cli import app
from fedsweep.sweeps.spec import load

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CUT = ["rounds=2", "local_steps=2", "seeds=0", "placement.stepsizes_per_trial=100"]


def blocks(language):
    found = (re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES)
    return [block for some in found for block in some]


def shown():
    """Each command that needs no cluster, and `run` for each whole spec. test_ui.py has `ui`."""
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    for words in dict.fromkeys(tuple(shlex.split(line, comments=True)) for line in lines):
        if words[:1] == ("fedsweep",) and words[1] != "ui" and "--address" not in words:
            yield pytest.param(list(words[1:]), "", id=" ".join(words[1:])[:60])
    for block in blocks("yaml"):
        if "rounds:" in block:
            yield pytest.param(["run", "spec.yaml"], block, id=block.splitlines()[0])


def sweep_of(words):
    return load(words[1], [word for word in words[2:] if "=" in word])


def stand_in(words):
    """The override that replaces data which would have to be fetched."""
    data = sweep_of(words).spec.data
    if not (data and re.search("cifar|mnist|image_folder|libsvm", data.name)):
        return []
    np.savez("images.npz", x=np.random.default_rng(0).normal(size=(400, 3, 4, 4)), y=np.arange(400) % 10)
    return ["data=images.npz"]


@pytest.mark.parametrize(("words", "spec"), list(shown()))
def test_a_command(here, shared_ray, words, spec):
    shutil.copytree(ROOT / "examples", "examples")
    (here / "spec.yaml").write_text(spec)
    if words[0] in ("run", "plan"):
        words = [*words, *stand_in(words)]
        assert Assembly(sweep_of(words)).cells  # Every setting is checked before the cut.
        words += CUT
    if words[0] != "run":
        assert {"plan": "node-steps", "presets": "perceptron"}[words[0]] in complete(*words, cwd=here)
        return
    result = CliRunner().invoke(app, words, catch_exceptions=False)  # Here torch is loaded already.
    assert result.exit_code == 0 and "report.html" in result.output
    (runs,) = map(pd.read_csv, here.glob("results/*/runs.csv"))
    assert (runs.query("status == 'finished'").rounds_done == 2).any()


def test_the_python(here, shared_ray):
    (script,) = blocks("python")
    assert "best_stepsize" in complete("-c", script, cwd=here, program=[sys.executable])


def test_the_links():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall("^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
