"""Specs and overrides: what they mean, and how bad ones are refused."""

import sys

import numpy as np
import pytest
from commands import TINY, complete
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsweep.sweeps.assembly import Assembly
from fedsweep.sweeps.reading import presets, read
from fedsweep.sweeps.spec import Spec, load
from fedsweep.trainables.errors import InputError

CLEAN = presets()["perceptron"]


def test_stepsizes_are_exact_decimals():
    assert [repr(each) for each in load("perceptron").spec.stepsize] == [str(n / 100) for n in range(1, 51)]
    assert load("perceptron", ["stepsize=[1e-2, 0.07000000000000001, 2]"]).spec.stepsize == [0.01, 0.07, 2]
    assert load("perceptron", ["stepsize={start: 1e-1, stop: 0.35, step: .1}"]).spec.stepsize == [
        0.1,
        0.2,
        0.3,
    ]


def test_numbers_are_read_as_people_mean_them():
    spec = load("perceptron", ["rounds=1e3", "seeds=[010, 09]", "nodes=1_000", "name=2027-01-02"]).spec
    assert (spec.rounds, spec.seeds, spec.nodes, spec.name) == (1000, [10, 9], [1000], "2027-01-02")


def test_a_list_makes_an_axis():
    assert load("perceptron").axes == ["local_steps"]
    assert load({**read("perceptron"), "nodes": np.array([4, 8])}).axes == ["nodes", "local_steps"]
    assert load("perceptron", ["batch_size=[1, full]", "nodes=[4]"]).axes == [
        "nodes",
        "batch_size",
        "local_steps",
    ]


def test_dotted_overrides_reach_into_names_and_lists():
    spec = load("perceptron", ["algorithm=[fedavg, scaffold]", "algorithm.drawn=2", "model.bias=null"]).spec
    assert [(each.name, each.arguments) for each in spec.algorithm] == [
        ("fedavg", {"drawn": 2}),
        ("scaffold", {"drawn": 2}),
    ]
    assert spec.model.arguments == {}


def test_paths_are_relative_to_the_file_and_in_overrides_to_the_current_folder(here):
    (here / "specs").mkdir()
    (here / "specs/mine.yaml").write_text(
        "data: {name: csv, path: a.csv}\nmodel: m.py:make\nloss: mse\nrounds: 1"
    )
    spec = load("specs/mine.yaml", ["data.test_path=b.csv"]).spec
    assert spec.data.arguments == {"path": str(here / "specs/a.csv"), "test_path": str(here / "b.csv")}
    assert (spec.model.name, spec.name) == (f"{here}/specs/m.py:make", "mine")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n\n{CLEAN}\n\n".replace("\nloss", "  \n\nloss").encode(),
    ],
)
def test_a_spec_as_people_save_it(here, saved):
    (here / "spec.yaml").write_bytes(saved)
    assert load("spec.yaml") == load("perceptron")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "rounds: 5\n", "line 15: .*rounds is given twice"),
        (
            CLEAN.replace("local_steps", "local_step"),
            "spec.yaml: local_step: unknown key. Did you mean local_steps?",
        ),
        (CLEAN.replace("[1, 2, 5, 10, 20]", "[1, 2"), "line 13: not valid YAML"),
        (CLEAN.replace("rounds: 1000\n", ""), "rounds: missing"),
        ("", "a spec is lines of `key: value`"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: &a [*a]", "not plain YAML"),
        ("a: &a [1]\nb: [" + "*a, " * 30 + "]", "aliases"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_refused(here, text, cause):
    (here / "spec.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load("spec.yaml")


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("rounds", "key=value"),
        ("rounds=many", "rounds: must be a valid integer"),
        ("rounds=true", "rounds: must be a number"),
        ("rounds=0", "rounds: must be greater"),
        ("seeds=[]", "seeds: the list is empty"),
        ("local_steps=[1, 1]", "1 is listed twice"),
        ("local_steps.x=1", "has no key x"),
        ("batch_size=all", "a number or `full`"),
        ("stepsize=0,01", "stepsize: must be a valid number"),
        ("stepsize=.inf", "stepsize: must be a finite"),
        ("stepsize.stop=0.001", "the grid is empty"),
        ("stepsize.step=1e-12", "more than 100,000"),
        ("stepsize.step=1e-5", "runs, and the limit is 100,000"),
        ("stepsize.stpo=1", "stepsize.stpo: unknown key. Did you mean stop?"),
        ("stepsize=null", "needs a `stepsize`"),
        ("evaluate.evry=1", "evaluate.evry: unknown key. Did you mean every?"),
        ("placement.gpus_per_actor=0.4", "1/k"),
        ("model=resnet", "Did you mean resnet18?"),
        ("model=resnet18", "needs images"),
        ("model.bais=true", "model.bais: unknown key. Did you mean bias?"),
        ("model={name: mlp, hidden: [1000000, 1000000]}", "past the limit"),
        ("model=nowhere.py:make", "no such file"),
        ("data={name: csv, path: nowhere.csv, label: y}", "nowhere.csv"),
        ("data=nowhere.csv", "no such file"),
        ("data.samples=1e12", "limit"),
        ("problem=pca", "stands in for"),
        ("algorithm={name: fedprox, mu: -1}", "mu must not be negative"),
        ("partition=[even, {name: even}]", "listed twice"),
    ],
)
def test_bad_input_is_refused_with_its_place(override, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        Assembly(load(TINY[0], [*TINY[1:], override]))
    assert "Traceback" not in str(refusal.value)


@pytest.mark.parametrize("name", [name for name in presets() if "cifar" not in name and "mnist" not in name])
def test_every_preset_that_needs_no_download_assembles(name):
    assert Assembly(load(name)).cells and load(name).spec.name == name


def test_the_command_line_exits_2_and_writes_nothing(here):
    assert complete("run", "perceptron", "round=3", cwd=here, status=2).startswith(
        "error: perceptron: round: unknown"
    )
    assert "Did you mean perceptron?" in complete("run", "perceptorn", cwd=here, status=2)
    assert "sees no GPU" in complete(
        "run", *TINY, "placement.gpus_per_actor=1", cwd=here, status=2, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert not list(here.iterdir())


def test_presets_are_listed_and_printed(here):
    assert [line.split()[0] for line in complete("presets", cwd=here).splitlines()] == list(presets())
    assert complete("presets", "perceptron", cwd=here) == CLEAN


def test_help_and_a_typo_load_no_heavy_library(here):
    code = "import sys, fedsweep.sweeps.cli, fedsweep.sweeps.runner; print(*sys.modules)"
    loaded = complete("-c", code, cwd=here, program=[sys.executable]).split()
    assert not {"torch", "ray", "mlflow", "pandas", "numpy"} & set(loaded)


def test_a_driver_loads_no_torch(here):
    code = "import sys, fedsweep.orchestrator.driver; print(*sys.modules)"
    assert "torch" not in complete("-c", code, cwd=here, program=[sys.executable]).split()


WORDS = [
    "name",
    "path",
    "start",
    "stop",
    "step",
    "theorem",
    "seed",
    "samples",
    "drawn",
    "scheme",
    "mu",
    "every",
]
WORDS += ["graph", "edges", "matrix", "alpha", "per_node", "margin", "hidden", "gamma", "L", "halve_every"]
NAMES = [
    "ld_sgd",
    "scaffold",
    "local_power",
    "pca",
    "mlp",
    "cnn",
    "mse",
    "dirichlet",
    "labels",
    "shards",
    "csv",
]
NAMES += [
    "tridiagonal_ridge",
    "convex",
    "fedavg",
    "torus",
    "II",
    "full",
    "auto",
    "a.py:b",
    "a.b:c",
    "~",
    "~x/y",
]
SCALARS = st.sampled_from(
    [
        *NAMES,
        "null",
        "true",
        "0",
        "1",
        "2",
        "3",
        "-1",
        "0.5",
        "1e400",
        "1e30",
        "9" * 30,
        ".nan",
        "''",
        '"\\0.csv"',
    ]
) | st.text(max_size=6)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda each: f"[{', '.join(each)}]")
        | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3).map(
            lambda each: "{" + ", ".join(f"{key}: {value}" for key, value in each.items()) + "}"
        )
    ),
    max_leaves=5,
)
KEYS = st.tuples(st.sampled_from(list(Spec.model_fields)), st.lists(st.sampled_from(WORDS), max_size=1))
OVERRIDES = st.tuples(KEYS, VALUES).map(lambda each: f"{'.'.join([each[0][0], *each[0][1]])}={each[1]}")


def assemble_or_refuse(source, overrides):
    try:
        assert Assembly(load(source, overrides)).resolved()
    except InputError as refusal:
        assert str(refusal) and "Traceback" not in str(refusal)


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(st.lists(OVERRIDES, min_size=1, max_size=2) | st.lists(st.text(max_size=12), min_size=1, max_size=1))
def test_no_override_gives_a_traceback(overrides):
    assemble_or_refuse(TINY[0], [*TINY[1:], *overrides])


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.integers(0, len(CLEAN)), st.integers(0, 6), st.binary(max_size=3) | VALUES.map(str.encode))
def test_no_damage_to_a_file_gives_a_traceback(tmp_path_factory, place, cut, junk):
    file = tmp_path_factory.getbasetemp() / "damaged.yaml"
    file.write_bytes(CLEAN[:place].encode() + junk + CLEAN[place + cut :].encode())
    assemble_or_refuse(file, TINY[1:])
