"""Whatever befalls a sweep, it ends with the bits of an undisturbed one.

FEDSWEEP_FAULTS=50 adds that many sweeps, each with one fault at a random moment.
"""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from commands import FEDSWEEP, TINY, Command, complete, contents
from mlflow_checks import assert_matches
from pandas.testing import assert_frame_equal

import fedsweep
from fedsweep.sweeps import manifest, ui
from fedsweep.sweeps.ledger import locked

ROUNDS = 1500
SWEEP = (
    *TINY,
    f"rounds={ROUNDS}",
    "algorithm={name: scaffold, drawn: 3}",
    "stepsize=[0.01, 0.03, 3]",
    "seeds=0",
    "placement.nodes_per_actor=2",
    "recovery={checkpoint_seconds: 0.05, patience_seconds: 2}",
    "--out=out",
)
ACTOR, DRIVER, CONDUCTOR = "ray::NodeActor", "ray::Driver", "orchestrator.conductor"
SIGNALS = {
    "kill an actor": (ACTOR, signal.SIGKILL),
    "freeze an actor": (ACTOR, signal.SIGSTOP),
    "kill a driver": (DRIVER, signal.SIGKILL),
    "freeze a driver": (DRIVER, signal.SIGSTOP),
    "kill Tune": (CONDUCTOR, signal.SIGKILL),
    "SIGINT": (None, signal.SIGINT),
    "SIGTERM": (None, signal.SIGTERM),
    "SIGKILL": (None, signal.SIGKILL),
}
FAULTS = [*SIGNALS, "kill during a checkpoint", "stop MLflow"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    complete("run", *SWEEP, cwd=folder)
    return fedsweep.load(folder / "out")


class Victim:
    """A sweep that is started again whenever a fault has ended its command."""

    def __init__(self, folder, stack, rng, served):
        self.folder, self.stack, self.rng = folder, stack, rng
        self.server, self.uri = None, "sqlite:///mlflow.db"
        if served:
            self.serve()
        self.start()

    def serve(self):
        log, command = self.folder / "server.log", ["mlflow", "server", "--workers", "1"]
        command += ["--backend-store-uri", f"sqlite:///{self.folder}/mlflow.db"]
        command += ["--artifacts-destination", str(self.folder / "artifacts")]
        self.server = self.stack.enter_context(ui.running("MLflow", command, 0, log))
        self.uri = self.server.address(log)

    def start(self):
        self.command = self.stack.enter_context(
            Command("run", *SWEEP, "--tracking-uri", self.uri, cwd=self.folder)
        )

    def progress(self):
        with suppress(fedsweep.InputError):
            return fedsweep.load(self.folder / "out").runs.query("stepsize < 1").rounds_done.mean() / ROUNDS
        return 0

    def suffer(self, fault, share):
        """Strikes once a `share` of the rounds is done. With a share of 0, that is while the sweep starts."""
        command, reached = self.command, self.progress()
        if share:
            command.until(lambda: self.progress() > max(share, reached), pause=0.1)
        time.sleep(self.rng.uniform(0, 0.1) if share else self.rng.uniform(0.7, 5))
        if fault == "stop MLflow":
            os.killpg(self.server.process.pid, signal.SIGKILL)
            self.server = None
        elif fault == "kill during a checkpoint":
            command.until(self.kill_a_writer, pause=0)
            self.end(signal.SIGKILL)
        elif (title := SIGNALS[fault][0]) is None:
            self.end(SIGNALS[fault][1])
        else:
            self.rng.choice(command.until(lambda: command.processes(title))).send_signal(SIGNALS[fault][1])

    def kill_a_writer(self):
        for partial in self.folder.glob("out/trials/.*.partial"):
            writer = psutil.Process(int(partial.suffixes[-2][1:]))
            writer.suspend()
            if partial.exists():
                writer.kill()
                return True
            writer.resume()
        return False

    def end(self, number):
        self.command.process.send_signal(number)
        assert "Traceback" not in self.command.expect(-number if number == signal.SIGKILL else 128 + number)
        self.start()


def scenarios():
    yield pytest.param(0, ["kill an actor", "freeze an actor", "SIGINT", "kill a driver"], id="first handful")
    yield pytest.param(1, ["kill during a checkpoint", "stop MLflow", "SIGTERM"], id="second handful")
    for seed in range(int(os.environ.get("FEDSWEEP_FAULTS", 0))):
        yield pytest.param(
            100 + seed, [FAULTS[seed % len(FAULTS)]], id=f"seed {seed} {FAULTS[seed % len(FAULTS)]}"
        )


@pytest.mark.parametrize(("seed", "faults"), list(scenarios()))
def test_faults_change_nothing(undisturbed, here, seed, faults):
    rng = random.Random(seed)
    with ExitStack() as stack:
        victim = Victim(here, stack, rng, served="stop MLflow" in faults)
        early = len(faults) == 1 and rng.random() < 0.3
        for fault, share in zip(faults, sorted(rng.uniform(0.01, 0.6) for _ in faults), strict=True):
            victim.suffer(fault, 0 if early else share)
        output = victim.command.expect(0)
        if "stop MLflow" in faults:
            assert "is behind" in output
            victim.serve()
            victim.start()
            assert "0 to compute" in victim.command.expect(0)
    outcome = fedsweep.load(here / "out")
    assert_frame_equal(outcome.curves, undisturbed.curves, check_exact=True)
    assert_matches(f"sqlite:///{here}/mlflow.db", outcome)


def test_two_commands_cannot_write_one_folder(undisturbed, here):
    with locked(undisturbed.folder):
        output = complete("run", *SWEEP, f"--out={undisturbed.folder}", cwd=here, status=2)
    assert "another `fedsweep run` is writing it" in output


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


def test_opening_a_folder_runs_no_code_from_it(undisturbed, here):
    shutil.copytree(undisturbed.folder, "out")
    np.savez(next(here.glob("out/trials/*.npz")), header=np.array([Bomb()]))
    with pytest.raises(fedsweep.InputError, match="is damaged"):
        fedsweep.load("out")
    assert not Path("exploded").exists()


def test_a_folder_of_a_newer_format_is_refused(undisturbed, here):
    manifest.read(undisturbed.folder).model_copy(update={"format": manifest.FORMAT + 1}).write(here)
    with pytest.raises(fedsweep.InputError, match="newer fedsweep"):
        fedsweep.load(here)


MODEL = """
import sys
import torch
import fedsweep

class Model(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(8, 1))

def loss(output, target):
    if len(target) == 13 and "default_worker" in sys.argv[0]:
        raise ValueError("unlucky")
    return (output.squeeze(1) - target).square().mean()

class Greedy(fedsweep.LocalSGD):
    def step(self, local):
        if local.model[..., 0].numel() > 2:
            torch.empty(2**60, dtype=torch.uint8)
        super().step(local)
"""


def test_errors_in_the_users_code_and_changes_to_it(here):
    (here / "mine.py").write_text(MODEL)
    sweep = (*TINY, "model=mine.py:Model", "loss=mine.py:loss", "algorithm=mine.py:Greedy", "local_steps=2")
    sweep += ("batch_size=[4, 13]", "stepsize=0.01", "seeds=[0, 1]", "evaluate.samples=4", "--out=out")
    output = complete("run", *sweep, cwd=here, status=1)
    assert 'raise ValueError("unlucky")' in output and "orchestrator" not in output
    assert "out of memory; retrying with stacks of 2" in output
    runs = fedsweep.load("out").runs
    assert (
        list(zip(runs.batch_size, runs.status, strict=True)) == [(4, "finished")] * 2 + [(13, "failed")] * 2
    )

    (here / "mine.py").write_text(MODEL.replace(".square()", ".abs()"))
    before = contents("out")
    with pytest.raises(fedsweep.InputError, match=r"the code of the loss mine\.py:loss has changed"):
        fedsweep.run(*sweep[:-1], out="out")
    assert contents("out") == before


def test_a_full_disk_is_named_and_leaves_the_folder_resumable(undisturbed, here):
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk in a private namespace")
    script = """mkdir out && mount -t tmpfs -o size=8m disk out && { "$@" & }
        until ls out/trials/*.npz >/dev/null 2>&1; do sleep 0.1; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >>out/filler 2>/dev/null; sleep 0.01; done
        wait $!; status=$?; rm out/filler; cp -r out kept; exit $status"""
    program = ("unshare", "--mount", "bash", "-c", script, "bash", *FEDSWEEP)
    output = complete("run", *SWEEP, cwd=here, program=program, status=1)
    assert "No space left on device" in output and "Traceback" not in output
    outcome = fedsweep.run(*SWEEP[:-1], out="kept", quiet=True)
    assert_frame_equal(outcome.curves, undisturbed.curves, check_exact=True)
