"""The user's code is found, travels without its files, and has a fingerprint that follows its meaning."""

import functools
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest
import torch
from ray import cloudpickle

from fedsweep.sweeps.fingerprint import of_code, of_data
from fedsweep.sweeps.shipping import dumps
from fedsweep.sweeps.usercode import resolve
from fedsweep.trainables.data.dataset import Samples
from fedsweep.trainables.data.generated import hyperplane
from fedsweep.trainables.errors import InputError, user_traceback


@pytest.fixture(autouse=True)
def clean_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))
    return folder


def python(code, *, stdin=b"", cwd=None, **env):
    command = [sys.executable, "-c", dedent(code)]
    done = subprocess.run(command, input=stdin, cwd=cwd, env=os.environ | env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


PROJECT = {
    "mine.py": """
        from __future__ import annotations
        import enum, functools, logging
        from dataclasses import dataclass, field
        from pathlib import Path
        from random import shuffle
        import helper
        from pack import layers

        LOG, HERE, NAMES = logging.getLogger(__name__), Path(__file__).parent, {"a", "b", "c", "d"}
        SCALE = 2

        class Mode(enum.Enum):
            FAST = 7

        @dataclass
        class Config:
            width: int = 3
            extra: list = field(default_factory=lambda: [11])

        class Base:
            @functools.cached_property
            def offset(self):
                return 100

        class Net(Base):
            @staticmethod
            def depth():
                return 13

        @functools.cache
        def cached():
            return 17

        def make(factor=5):
            '''Docstring.'''
            import late
            from pack.more import EXTRA
            LOG.debug("%s %s", HERE / "x.csv", shuffle)
            config = Config()
            return [SCALE * factor, helper.twice(config.width), config.extra, Net().offset, Net.depth(),
                    cached(), late.value(), EXTRA, layers.size(), Mode.FAST.value, len(NAMES)]

        def unrelated():
            return 1000
    """,
    "helper.py": "def twice(x):\n    return x + x\n\ndef unused():\n    return 2000\n",
    "late.py": "def value():\n    from later import VALUE\n    return VALUE\n",
    "later.py": "VALUE = 19\n",
    "pack/__init__.py": "SIZE = 29\n",
    "pack/layers.py": "import pack\n\ndef size():\n    return pack.SIZE\n",
    "pack/more.py": "EXTRA = 23\n",
}
MADE = [10, 6, [11], 100, 13, 17, 19, 23, 29, 7, 4]


def test_code_travels_without_its_files(tmp_path):
    folder = write(tmp_path / "my project", PROJECT)
    registered = cloudpickle.list_registry_pickle_by_value()
    make = resolve(f"{folder}/mine.py:make")
    parcel = dumps({"make": make})
    assert cloudpickle.list_registry_pickle_by_value() == registered
    assert make() == MADE
    shutil.rmtree(folder)
    code = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read())['make']())"
    assert python(code, stdin=parcel, cwd=tmp_path) == str(MADE)


def test_code_that_travelled_still_finds_its_source(tmp_path):
    write(tmp_path, {"mine.py": "def make(): return 7"})
    code = "import inspect, pickle, sys; print(inspect.getsource(pickle.loads(sys.stdin.buffer.read())))"
    assert python(code, stdin=dumps(resolve(f"{tmp_path}/mine.py:make"))) == "def make(): return 7"


def test_libraries_travel_by_name():
    assert len(dumps((hyperplane, np.linalg.norm, torch.nn.Linear))) < 400


def test_what_cannot_travel_is_an_input_error(tmp_path):
    write(tmp_path, {"mine.py": "import threading\nLOCK = threading.Lock()\ndef make(): return LOCK"})
    with pytest.raises(InputError, match=r"cannot be sent.*lock"):
        dumps(resolve(f"{tmp_path}/mine.py:make"))


def test_two_folders_with_the_same_file_names_stay_apart(tmp_path):
    for value in (1, 2):
        files = {"mine.py": "import helper\ndef make(): return helper.X", "helper.py": f"X = {value}"}
        write(tmp_path / str(value), files)
    made = [resolve(f"{tmp_path}/{value}/mine.py:make") for value in (1, 2, 1)]
    assert [make() for make in made] == [1, 2, 1]
    code = "import pickle, sys; print([make() for make in pickle.loads(sys.stdin.buffer.read())])"
    assert python(code, stdin=dumps(made), cwd=tmp_path) == "[1, 2, 1]"


@pytest.mark.parametrize("name", ["mine.py", "os.py", "my model.v2.py"])
def test_a_file_runs_once_until_it_or_its_sibling_is_edited(tmp_path, name):
    source = "from helper import X\ndef make(): return X + {}"
    write(tmp_path, {name: source.format(10), "helper.py": "X = 1"})
    reference = f"{tmp_path}/{name}:make"
    assert resolve(reference) is resolve(reference)
    write(tmp_path, {name: source.format(20)})
    assert resolve(reference)() == 21
    write(tmp_path, {"helper.py": "X = 2"})
    assert resolve(reference)() == 22
    assert sys.modules["os"] is os


def test_modules_are_found_installed_or_in_the_current_folder(tmp_path, monkeypatch):
    files = {"pack/__init__.py": "", "pack/nets.py": "from .sizes import X", "pack/sizes.py": "X = 4"}
    monkeypatch.chdir(write(tmp_path, files))
    assert resolve(f"{tmp_path}/pack/nets.py:X") == resolve("pack.nets:X") == 4
    assert resolve("torch.nn:functional.l1_loss") is torch.nn.functional.l1_loss


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("mime.py:make", "no such file. Did you mean mine.py"),
        ("mine.py:mkae", "defines no `mkae`. Did you mean make"),
        ("mime:make", "no such module.*Did you mean mine"),
        ("json.decodr:make", "Did you mean decoder"),
        ("mine.py:", "file.py:name"),
        ("a b:make", "file.py:name"),
    ],
)
def test_a_wrong_reference_suggests_the_right_one(tmp_path, monkeypatch, reference, message):
    monkeypatch.chdir(write(tmp_path, {"mine.py": "def make(): pass"}))
    with pytest.raises(InputError, match=message):
        resolve(reference)


@pytest.mark.parametrize("source", ["import not_installed", "x = 1 / 0", "def broken(:"])
def test_a_traceback_starts_in_the_users_code(tmp_path, source):
    write(tmp_path, {"mine.py": source})
    with pytest.raises((ImportError, ZeroDivisionError, SyntaxError)) as caught:
        resolve(f"{tmp_path}/mine.py:make")
    text = user_traceback(caught.value.with_traceback(caught.tb.tb_next))
    assert source in text
    assert "usercode.py" not in text and "importlib" not in text


def fingerprint(folder, old="", new=""):
    assert any(old in text for text in PROJECT.values())
    write(folder, {name: text.replace(old, new) for name, text in PROJECT.items()})
    return of_code(resolve(f"{folder}/mine.py:make"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("SCALE = 2", "\n\n        # A comment.\n        OTHER = 9\n        SCALE = 2"),
        ("config = Config()", "config = Config()  # Why.\n\n"),
        ("Docstring.", "Another."),
        ("1000", "1001"),
        ("2000", "2001"),
    ],
)
def test_a_fingerprint_survives_a_move_and_idle_edits(tmp_path, old, new):
    assert fingerprint(tmp_path / "a") == fingerprint(tmp_path / "b", old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE * factor", "SCALE + factor"),
        ("SCALE = 2", "SCALE = 2.0"),
        ("factor=5", "factor=6"),
        ("x + x", "x * x"),
        ("int = 3", "int = 4"),
        ('"d"', '"e"'),
        ("FAST = 7", "FAST = 8"),
        *[(number, "99") for number in ("11", "100", "13", "17", "19", "23", "29")],
    ],
)
def test_a_fingerprint_follows_all_that_the_code_reaches(tmp_path, old, new):
    assert fingerprint(tmp_path) != fingerprint(tmp_path, old, new)


def test_a_fingerprint_is_the_same_in_another_process_and_after_use(tmp_path):
    before = fingerprint(tmp_path)
    make = resolve(f"{tmp_path}/mine.py:make")
    make(), dumps(make)
    assert of_code(make) == before
    code = """
        from fedsweep.sweeps import fingerprint, usercode
        class Loss:
            def __call__(self, x): return x in {"p", "q", "r"}
        print(fingerprint.of_code(usercode.resolve("mine.py:make")), fingerprint.of_code(Loss()))
    """
    first = python(code, cwd=tmp_path, PYTHONHASHSEED="1").split()
    assert python(code, cwd=tmp_path, PYTHONHASHSEED="2").split() == first
    edited = python(code.replace('"r"', '"s"'), cwd=tmp_path).split()
    assert first[0] == edited[0] == before and first[1] != edited[1]


def closure(value):
    return lambda output: output * value


@pytest.mark.parametrize(
    "build",
    [
        closure,
        lambda value: closure(np.full(3, value)),
        lambda value: closure(torch.full((2, 2), value, dtype=torch.bfloat16).T),
        lambda value: closure({1: torch.relu, 2: torch.tanh}[value]),
        lambda value: closure({1: torch.float32, 2: torch.float64}[value]),
        lambda value: torch.no_grad()(closure(value)),
        lambda value: functools.partial(torch.nn.functional.huber_loss, delta=value),
        lambda value: torch.nn.CrossEntropyLoss(weight=torch.tensor([1.0, value])),
        lambda value: torch.nn.Dropout(value / 4).forward,
    ],
)
def test_a_fingerprint_follows_values(build):
    assert of_code(build(1)) == of_code(build(1)) != of_code(build(2))


def test_a_data_fingerprint_follows_every_array():
    data = hyperplane(samples=20, features=4)
    x, y = data.train.x, data.train.y
    assert of_data(data) == of_data(replace(data, train=Samples(np.asfortranarray(x), y)))
    changed = [
        replace(data, train=Samples(np.nextafter(x, 2), y)),
        replace(data, train=Samples(x.reshape(20, 2, 2), y)),
        replace(data, train=Samples(x, 1 - y)),
        replace(data, train=Samples(x, np.empty((20, 0)))),
        replace(data, test=data.train),
        replace(data, owners=y),
        replace(data, standardize=(x[0], x[1])),
    ]
    assert len({of_data(one) for one in [data, *changed]}) == len(changed) + 1
