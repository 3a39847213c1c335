"""TensorBoard's files, read back with TensorBoard's own loader."""

from dataclasses import replace

import numpy as np
from made_folder import made_folder
from made_results import linear_speedup
from numpy.testing import assert_allclose
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from fedsweep.sweeps.mirrors.board import Board
from fedsweep.sweeps.mirrors.series import Curve, arrange
from fedsweep.trainables.schedule import is_evaluated


def by_seed(run, rounds):
    return linear_speedup(run, rounds) * (1 + run.seed)


def mirrored(folder, loss=by_seed, **sweep):
    results = made_folder(folder, loss=loss, **sweep)
    Board(folder / "tensorboard").write(arrange(results), closing=True)
    return results


def files(folder):
    board = folder / "tensorboard"
    return {str(file.parent.relative_to(board)): file for file in board.rglob("events.*")}


def points(file, tag="train_loss"):
    events = LegacyEventFileLoader(str(file)).Load()
    return [(e.step, value.simple_value) for e in events for value in e.summary.value if value.tag == tag]


def hparams(file):
    summary = list(LegacyEventFileLoader(str(file)).Load())[1].summary
    row = parse_session_start_info_plugin_data(summary.value[0].metadata.plugin_data.content)
    return {name: value.string_value or value.number_value for name, value in row.hparams.items()}


def assert_shows_the_means(folder, results):
    shown = files(folder)
    groups = results.curves.groupby(["local_steps", "stepsize"])
    assert len(shown) == len(list(folder.rglob("events.*"))) == groups.ngroups
    for (k, stepsize), curves in groups:
        file = shown[f"K={k}/stepsize={stepsize}"]
        assert_allclose(points(file), curves.groupby("round")["train_loss"].mean().reset_index(), rtol=1e-6)
        assert hparams(file) == {"local_steps": k, "stepsize": stepsize}


def test_a_run_per_setting_and_stepsize_holds_the_mean_over_seeds(tmp_path):
    assert_shows_the_means(tmp_path, mirrored(tmp_path, rounds=12))


def test_a_resumed_sweep_adds_to_its_files_even_after_a_torn_write(tmp_path):
    mirrored(tmp_path, rounds=12, stop=lambda run: ("unfinished", 5 + run.seed))
    before = files(tmp_path)
    torn = before["K=1/stepsize=0.1"]
    assert [step for step, _ in points(torn)] == [0, 1, 2, 3, 4, 5]
    torn.write_bytes(torn.read_bytes()[:-7])
    assert_shows_the_means(tmp_path, mirrored(tmp_path, rounds=12))
    assert files(tmp_path) == before


def test_another_seed_changes_the_means_and_a_dropped_setting_goes(tmp_path):
    mirrored(tmp_path, rounds=12, seeds=[0])
    assert_shows_the_means(tmp_path, mirrored(tmp_path, rounds=12, seeds=[0, 1], local_steps=[1, 2]))


def test_one_diverged_seed_ends_the_mean_with_nan(tmp_path):
    results = made_folder(tmp_path, stop=lambda run: ("diverged", 5) if run.seed == 1 else None)
    # The other seeds were not evaluated at the round where it stopped.
    results = replace(results, curves=results.curves.query("round != 5 or seed == 1"))
    Board(tmp_path / "tensorboard").write(arrange(results), closing=True)
    step, value = points(files(tmp_path)["K=1/stepsize=0.1"])[-1]
    assert step == 5 and np.isnan(value)


def test_any_text_gets_its_own_folder_inside_the_board(tmp_path):
    names = ["../../out", "a/b", "a_b", "<b>'%\"", "é" * 400, "é" * 401]
    mirrored(tmp_path, lambda run, at: 1 / (1 + at), algorithm=names, local_steps=[1], stepsizes=[np.nan])
    shown = files(tmp_path)
    assert sorted(hparams(file)["algorithm"] for file in shown.values()) == sorted(names)
    assert "algorithm=a_b/K=1" in shown and all(name.count("/") == 1 for name in shown)


def test_thinning_keeps_the_default_rounds_and_is_stable_as_a_run_grows():
    def shown(rounds, ended):
        rounds = np.array(rounds)
        return rounds[Curve(rounds, np.ones((1, len(rounds))), ended).shown()].tolist()

    default = [round for round in range(20_001) if is_evaluated(round, None)]
    assert shown(default, ended=False) == default
    dense = shown(range(20_001), ended=True)
    assert 90 < len(dense) < 115 and dense[-1] == 20_000
    assert shown(range(777), ended=False) == [round for round in dense if round < 777]


def test_a_loss_that_has_blown_up_does_not_flatten_the_chart(tmp_path):
    mirrored(tmp_path, lambda run, at: np.where(at == 3, 1e20, 1.0), local_steps=[1], stepsizes=[0.1])
    shown = dict(points(files(tmp_path)["K=1/stepsize=0.1"]))
    assert np.isnan(shown.pop(3)) and set(shown.values()) == {1}
