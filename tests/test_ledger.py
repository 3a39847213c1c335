"""What a results folder takes as the same sweep, and how missing work is planned on other hardware."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from commands import TINY
from pandas.testing import assert_frame_equal

from fedsweep.orchestrator import checkpoint
from fedsweep.orchestrator.placement import Host
from fedsweep.sweeps import folder, spec
from fedsweep.sweeps.assembly import Assembly
from fedsweep.sweeps.ledger import Ledger
from fedsweep.trainables.errors import InputError
from fedsweep.trainables.training import Training

STORED = "algorithm=scaffold", "dtype=float64"


@dataclass
class Hardware:
    """All that a ledger asks of a session."""

    cpus: int = 2
    gpus: int = 0
    address: str | None = "a cluster"

    def hosts(self):
        return [Host(self.cpus, self.gpus, 2**36)]


def sweep(out, *overrides, on=None, until=None):
    """Plans a sweep, and trains its trials in this process up to a round."""
    ledger = Ledger(out, Assembly(spec.load(TINY[0], [*TINY[1:], "stepsize=[0.01, 0.02]", *overrides])))
    ledger.plan(on or Hardware())
    ledger.save()
    rounds, assembly = ledger.record.spec["rounds"], ledger.assembly
    trials = [trial for trial, _, _ in ledger.unfinished()]
    for trial in trials if until != 0 else ():
        setting, saved = assembly.cells[trial.setting].setting, checkpoint.read(out, trial, lambda name: True)
        problem = setting.make_problem(assembly.data, device=torch.device("cpu"))
        training = Training(setting, problem, assembly.data, trial.runs)
        if saved.round:
            training.load(saved.round, saved.alive, saved.state)
        saved.extend(training.advance(until or rounds, last=until is None))
        saved.round, saved.state = training.round, training.save()
        checkpoint.write(out, trial, saved)
    return trials


def test_recorded_trials_stay_on_their_hardware_and_are_cut_anew_on_other(here):
    first = sweep(here, until=5)
    assert sweep(here, until=0) == first
    again = sweep(here, "placement.stepsizes_per_trial=1", on=Hardware(8, 2))
    assert [(len(trial.runs), trial.shape.gpus) for trial in again] == [(3, 1)] * 4
    assert {trial.source for trial in again} == {trial.name for trial in first}
    sweep(here / "whole")
    assert folder.load(here).curves.train_loss.values == pytest.approx(
        folder.load(here / "whole").curves.train_loss.values
    )


def test_a_finished_trial_moves_to_new_hardware_when_it_is_extended(here):
    sweep(here)
    sweep(here, "stepsize=[0.01, 0.02, 0.03]", on=Hardware(8, 2))
    assert {trial.shape.gpus for trial in sweep(here, "rounds=20", on=Hardware(8, 2))} == {1}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch without a GPU")
def test_a_gpu_that_torch_cannot_use_is_not_planned_for(here):
    assert {trial.shape.gpus for trial in sweep(here, on=Hardware(8, 1, address=None), until=0)} == {0}


def test_an_extension_can_be_taken_back_but_a_passed_round_cannot_be_the_last(here):
    sweep(here, "rounds=20")
    before = folder.load(here)
    sweep(here, "rounds=100", until=36)
    for rounds in (30, 36):
        with pytest.raises(InputError, match="at round 36 already"):
            sweep(here, f"rounds={rounds}")
    assert sweep(here, "rounds=20") == []
    assert folder.load(here).curves.equals(before.curves) and folder.load(here).runs.equals(before.runs)


def test_a_key_that_was_an_axis_stays_one(here):
    sweep(here, "partition=[even, slabs]")
    assert sweep(here, "partition=even") == sweep(here, "partition=slabs") == []


OWN = """
def split(labels, nodes, rng, path):
    return [range(node, len(labels), nodes) for node in range(nodes)]
"""


def test_a_project_may_move_but_its_files_may_not_change(here):
    (here / "old/extras").mkdir(parents=True)
    (here / "old/own.py").write_text(OWN)
    (here / "old/extras/notes").write_text("one")
    sweep(here / "out", "partition={name: old/own.py:split, path: old/extras}")
    shutil.move("old", "new")
    assert sweep(here / "out", "partition={name: new/own.py:split, path: new/extras}") == []
    (here / "new/extras/notes").write_text("two")
    with pytest.raises(InputError, match=r"partition\.path was"):
        sweep(here / "out", "partition={name: new/own.py:split, path: new/extras}")


def test_changed_data_is_refused(here):
    rows = [f"{n / 7},{n % 3},{n % 2}" for n in range(20)]
    (here / "data.csv").write_text("\n".join(["a,b,y", *rows]))
    table = "data={name: csv, path: data.csv, label: y}", "partition=even"
    sweep(here / "out", *table)
    (here / "data.csv").write_text("\n".join(["a,b,y", *rows[:-1], "0,0,1"]))
    with pytest.raises(InputError, match="the data has changed"):
        sweep(here / "out", *table)


def test_a_folder_with_someone_elses_files_is_refused(here):
    (here / "runs.csv").write_text("mine")
    with pytest.raises(InputError, match="not ours"):
        sweep(here)


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("formats/*")), ids=lambda path: path.name
)
def test_a_folder_of_each_released_format_opens_and_continues(here, stored):
    """formats/N is this sweep, stopped at round 5 by the first release that wrote format N."""
    shutil.copytree(stored, "old")
    assert list(folder.load(here / "old").runs.rounds_done) == [5] * 12
    assert all(checkpoint.read(stored, trial).round == 5 for trial in sweep(here / "old", *STORED))
    sweep(here / "new", *STORED)
    assert_frame_equal(folder.load(here / "old").curves, folder.load(here / "new").curves, rtol=1e-9)
