import csv
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_results import BYTES_PER_ROUND, linear_speedup, made_results

from fedsweep.sweeps.report.notes import wider_grid
from fedsweep.sweeps.report.summary import summarize
from fedsweep.sweeps.report.tables import write_tables


def summary_of(*args, **kwargs):
    return summarize(made_results(*args, **kwargs))


def note(summary, words):
    (found,) = [note for note in summary.notes if words in note]
    return found


def exponential(run, rounds):
    return np.exp(-run.local_steps * rounds / (100 + 1000 * abs(run.stepsize - 0.2)))


def test_the_best_stepsize_has_the_lowest_mean_over_seeds():
    finals = {0.1: [0.001, 0.5, 0.5], 0.2: [0.1, 0.2, 0.3], 0.4: [0.6, 0.6, 0.6]}
    summary = summary_of(lambda run, rounds: finals[run.stepsize][run.seed] ** (rounds / 1000))
    assert list(summary.table["best_stepsize"]) == [0.2] * 3
    assert list(summary.table["loss_mean"]) == pytest.approx([0.2] * 3)
    assert list(summary.table["loss_std"]) == pytest.approx([0.1] * 3)
    last = summary.best_curves.iloc[-1]
    statistics = [last[f"train_loss_{name}"] for name in ("mean", "std", "min", "max")]
    assert statistics == pytest.approx([0.2, 0.1, 0.1, 0.3])
    assert summary.notes == []


@pytest.mark.parametrize("status", ["diverged", "failed", "unfinished"])
def test_the_best_stepsize_finished_on_every_seed(status):
    summary = summary_of(
        stepsizes=[0.05, 0.15, 0.2, 0.8],
        stop=lambda run: (status, 990) if (run.stepsize, run.seed) == (0.2, 1) else None,
    )
    assert list(summary.table["best_stepsize"]) == [0.15] * 3
    assert list(summary.table[f"{status}_runs"]) == [1] * 3
    assert len(summary.notes) == (status != "diverged")


def test_rounds_steps_and_bytes_to_a_target_between_evaluations():
    table = summary_of(exponential, spec={"target_loss": np.exp(-7)}).table
    assert list(table["rounds_to_target"]) == [700, 350, 140]
    assert list(table["steps_to_target"]) == [700] * 3
    assert list(table["bytes_to_target"]) == [rounds * BYTES_PER_ROUND for rounds in (700, 350, 140)]
    assert list(table["speedup"]) == [1, 2, 5]


def test_a_negative_target_is_reached_too():
    table = summary_of(lambda run, rounds: -run.local_steps * rounds / 100, spec={"target_loss": -7}).table
    assert list(table["rounds_to_target"]) == [700, 350, 140]


def test_the_speedup_comes_from_the_fastest_stepsize_and_not_the_final_winner():
    def loss(run, rounds):
        sprint = np.maximum(np.exp(-run.local_steps * rounds / 100), 0.01)
        return sprint if run.stepsize == 0.4 else np.exp(-rounds * run.stepsize / 25)

    table = summary_of(loss, spec={"target_loss": np.exp(-4)}).table
    assert list(table["best_stepsize"]) == [0.2] * 3
    assert list(table["target_stepsize"]) == [0.4] * 3
    assert list(table["speedup"]) == [1, 2, 5]


def test_the_speedup_is_over_the_smallest_k_of_the_same_other_axes():
    summary = summary_of(
        lambda run, rounds: exponential(run, rounds * run.nodes),
        nodes=[2, 1],
        local_steps=[10, 2],
        spec={"target_loss": np.exp(-6)},
    )
    columns = ["nodes", "local_steps", "rounds_to_target", "speedup"]
    assert summary.table[columns].to_numpy().tolist() == [
        [2, 10, 30, 5],
        [2, 2, 150, 1],
        [1, 10, 60, 5],
        [1, 2, 300, 1],
    ]


def test_the_chosen_target_is_one_that_every_setting_reaches():
    summary = summary_of(exponential)
    assert summary.target == 4.54e-5  # exp(-10), rounded up
    assert list(summary.table["speedup"]) == [1, 2, 5]


def test_a_small_decrease_of_a_large_loss_still_sets_the_target():
    assert summary_of(lambda run, rounds: 1000 + exponential(run, rounds / 10)).target == 1000.368


def test_a_target_that_is_missed_or_trivial_gives_no_speedup():
    missed = summary_of(exponential, spec={"target_loss": 1e-6})
    assert missed.table["rounds_to_target"].isna().tolist() == [True, False, False]
    assert "at K=1." in note(missed, "not reached")
    trivial = summary_of(spec={"target_loss": 2})
    assert note(trivial, "Lower target_loss")
    assert missed.table["speedup"].isna().all() and trivial.table["speedup"].isna().all()


def test_both_edges_share_one_note_and_one_override():
    best = {1: 0.4, 2: 0.2, 5: 0.1}
    summary = summary_of(
        lambda run, rounds: (0.1 + abs(run.stepsize - best[run.local_steps])) ** (rounds / 1000)
    )
    assert list(summary.table["edge"]) == ["high", "", "low"]
    assert "smallest tried at K=5, and the largest tried at K=1" in note(summary, "edge")
    assert note(summary, "edge").endswith("'stepsize=[0.025,0.05,0.1,0.2,0.4,0.8,1.6]'")


@pytest.mark.parametrize(
    ("start", "step", "count", "edge", "override"),
    [
        (0.01, 0.01, 50, "high", ["stepsize.stop=1.0"]),
        (0.01, 0.01, 50, "low", ["stepsize.start=0.005", "stepsize.step=0.005"]),
        (0.07, 0.01, 3, "low", ["stepsize.start=0.04"]),
        (0.03, 0.01, 5, "low", ["stepsize.start=0.01"]),
        (0.01, 0.05, 2, "low", ["stepsize=[0.0025,0.005,0.01,0.06]"]),
    ],
)
def test_the_override_keeps_the_stepsizes_already_run(start, step, count, edge, override):
    grid = [round(start + index * step, 10) for index in range(count)]
    spec = {"stepsize": grid, "stepsize_range": {"start": start, "stop": grid[-1], "step": step}}
    assert shlex.split(wider_grid(spec, low=edge == "low", high=edge == "high")) == override


def test_of_stepsizes_that_all_reach_zero_the_fastest_is_best_and_none_is_an_edge():
    summary = summary_of(lambda run, rounds: np.maximum(1 - run.stepsize * rounds / 20, 0))
    assert summary.target == 0
    assert summary.table.loc[0, ["best_stepsize", "edge", "tied_stepsizes"]].tolist() == [0.4, "", "0.1 0.2"]


def test_ties_lie_within_the_spread_of_the_best():
    means = {0.1: 0.25, 0.2: 0.2, 0.4: 0.35}
    summary = summary_of(lambda run, rounds: (means[run.stepsize] + (run.seed - 1) / 10) ** (rounds / 1000))
    assert list(summary.table["tied_stepsizes"]) == ["0.1"] * 3
    assert "at K=1 (0.1)" in note(summary, "seed noise")


def test_a_winner_that_blew_up_on_one_seed_is_named_with_the_best_stable_stepsize():
    def loss(run, rounds):
        spikes = (run.local_steps, run.stepsize, run.seed) == (5, 0.2, 1)
        return np.where(spikes & (rounds == 3), 1500, linear_speedup(run, rounds))

    summary = summary_of(loss, stepsizes=[0.05, 0.15, 0.2, 0.8])
    assert list(summary.table["blew_up"]) == [False, False, True]
    assert list(summary.table["stable_stepsize"]) == [0.2, 0.2, 0.15]
    assert "K=5 to a loss of 1,500 (best stable stepsize 0.15" in note(summary, "blew up")
    assert summary.stable_curves.groupby("local_steps")["stepsize"].first().tolist() == [0.2, 0.2, 0.15]


def test_a_stepsize_that_rose_fivefold_neither_blew_up_nor_is_stable():
    summary = summary_of(
        lambda run, rounds: np.where((run.stepsize == 0.2) & (rounds == 3), 5, exponential(run, rounds))
    )
    assert summary.table.loc[0, ["best_stepsize", "blew_up", "stable_stepsize"]].tolist() == [0.2, False, 0.1]
    assert set(summary.stable_curves["stepsize"]) == {0.2}


def test_losses_that_differ_by_rounding_put_no_stepsize_at_an_edge():
    table = summary_of(lambda run, rounds: 1 + np.exp(-rounds) - 1e-8 * run.stepsize).table
    assert table.loc[0, ["best_stepsize", "edge", "tied_stepsizes"]].tolist() == [0.4, "", "0.1 0.2"]


@pytest.mark.parametrize(("peak", "blew_up"), [(100.9, False), (101.1, True)])
def test_a_blow_up_is_measured_from_the_optimum(peak, blew_up):
    table = summary_of(
        lambda run, rounds: np.where(rounds == 3, peak, 100 + 0.1 / (1 + rounds)), least_loss=100
    ).table
    assert list(table["blew_up"]) == [blew_up] * 3


def test_a_setting_where_nothing_converged_does_not_spoil_the_others():
    summary = summary_of(
        lambda run, rounds: 1 + rounds / 1000 if run.local_steps == 10 else exponential(run, rounds),
        local_steps=[1, 2, 5, 10],
        stop=lambda run: ("diverged", 10) if run.local_steps == 5 else None,
    )
    assert list(summary.table["speedup"]) == pytest.approx([1, 2, np.nan, np.nan], nan_ok=True)
    assert np.isnan(summary.table["best_stepsize"][2])
    assert note(summary, "Nothing converged at K=5") and note(summary, "Nothing converged at K=10")


def race(run, rounds):
    return linear_speedup(run, rounds * (run.local_steps if run.algorithm == "fast" else 1))


def test_the_winner_between_algorithms():
    verdict = note(summary_of(race, algorithm=["slow", "fast"]), "By final loss")
    assert verdict == "By final loss, slow and fast tie at K=1. fast wins at K=2 and K=5."


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"stepsizes": [0.1, 0.2]}, "edge"),
        ({"stepsizes": [0.2]}, "tuned on a grid"),
        ({"stop": lambda run: ("unfinished", 50)}, "unfinished"),
    ],
)
def test_no_winner_is_declared_on_an_unfair_comparison(change, reason):
    summary = summary_of(race, algorithm=["slow", "fast"], **change)
    assert reason in note(summary, "No winner")
    assert not any("wins" in note for note in summary.notes)


def test_an_algorithm_without_a_stepsize_selects_none():
    summary = summary_of(lambda run, rounds: np.exp(-run.local_steps * rounds / 100), stepsizes=[np.nan])
    assert summary.table[["best_stepsize", "target_stepsize"]].isna().all(axis=None)
    assert list(summary.table["speedup"]) == [1, 2, 5]
    assert summary.notes == []


def test_a_running_sweep_compares_stepsizes_at_the_same_round():
    reached = {0.1: 900, 0.2: 10, 0.4: 500, 0.8: -1}
    summary = summary_of(stepsizes=list(reached), stop=lambda run: ("unfinished", reached[run.stepsize]))
    assert summary.table.loc[0, ["best_stepsize", "rounds", "loss_mean"]].tolist() == pytest.approx(
        [0.2, 10, 1 / 11]
    )
    assert "round 10 in every setting" in note(summary, "Provisional")


def test_a_sweep_without_curves_has_no_answer():
    summary = summarize(replace(made_results(stop=lambda run: ("unfinished", -1)), curves=pd.DataFrame()))
    assert summary.target is None and summary.table["loss_mean"].isna().all()
    assert summary.notes == ["Provisional: 27 of 27 runs are unfinished."]


def test_tables_hold_exact_numbers_and_no_formula(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-x", " +x", "fedprox(mu=0.1)"]
    results = made_results(
        lambda run, rounds: -rounds / 3 - run.stepsize, folder=tmp_path, stepsizes=[0.07], algorithm=names
    )
    write_tables(results, summarize(results))
    for file, stepsize, loss in [
        ("runs", "stepsize", "train_loss"),
        ("summary", "best_stepsize", "loss_mean"),
    ]:
        rows = list(csv.DictReader((tmp_path / f"{file}.csv").read_text().splitlines()))
        assert {row["algorithm"] for row in rows} == {*(f"'{name}" for name in names[:-1]), names[-1]}
        assert {row[stepsize] for row in rows} == {"0.07"}
        assert float(rows[0][loss]) == pytest.approx(-1000 / 3 - 0.07, rel=1e-15)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "curves.parquet"), results.curves)
