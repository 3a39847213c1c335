"""The answer of a sweep: each setting's best stepsize, and what local steps save.

A *candidate* is one setting with one stepsize, on all its seeds. Settings and candidates are numbered in
the order of `Results.runs`.
"""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal

import numpy as np
import pandas as pd

from fedsweep.sweeps.report.notes import resolution, write_notes
from fedsweep.sweeps.results import COUNTERS, Results

BLOW_UP = 10
"""A run blew up if its loss rose to this many times its start, measured from the optimum where known."""
STABLE = 2
"""A run is stable if its loss never rose above this many times its start."""


@dataclass(frozen=True)
class Summary:
    table: pd.DataFrame
    """A row per setting, indexed by its number: summary.csv."""
    target: float | None
    """The loss that `rounds_to_target` is about. None while no setting has made progress."""
    notes: list[str]
    best_curves: pd.DataFrame
    """A row per setting and round, at the best stepsize: `setting`, the axes, `stepsize`, COUNTERS, and
    METRIC_mean, METRIC_std, METRIC_min and METRIC_max over seeds."""
    stable_curves: pd.DataFrame
    """The same, but where the best stepsize blew up, at the best stable one if there is any."""
    fastest_curves: pd.DataFrame
    """The same, at the stepsize that reaches the target first."""
    frontier: pd.DataFrame
    """A row per `setting` and `round`: the lowest mean `train_loss` that any stepsize has had by then."""
    floor: float
    """The least `train_loss` possible, where that is known, and else 0."""
    candidates: pd.DataFrame
    """A row per setting and stepsize: `setting`, `stepsize`, how many `seeds` it has and how many of them
    `diverged`, and its final `loss_mean` and `loss_std`, which are NaN if it cannot be the best."""


def summarize(results: Results) -> Summary:
    """Summarizes a sweep, provisionally if it is still running."""
    axes = results.axes
    runs = results.runs.assign(
        setting=results.runs.groupby(axes, sort=False).ngroup(),
        candidate=results.runs.groupby([*axes, "stepsize"], sort=False, dropna=False).ngroup(),
    )
    curves = _numbered_curves(results, runs)
    candidates = _candidates(runs)
    means = _mean_curves(curves, candidates)
    candidates = candidates.join(_final_losses(means, candidates)).join(_blow_ups(curves, results.least_loss))
    # Where final losses are equal, as at exactly zero, the curve that was lower on the way wins.
    ranked = candidates.dropna(subset="loss_mean").sort_values(["loss_mean", "loss_on_the_way"])
    best = ranked.drop_duplicates("setting")
    stable = ranked[ranked["stable"].astype(bool)].drop_duplicates("setting")

    table = runs.drop_duplicates("setting").set_index("setting")[axes]
    table = table.join(_choices(best, stable, ranked, candidates, resolution(results)))
    target = results.spec.get("target_loss")
    target = _common_target(table) if target is None else float(target)
    arrivals = _arrivals(means, candidates, target)
    table = table.join(arrivals.drop(columns="candidate"))
    table["speedup"] = _speedups(table, axes)
    for status in ("diverged", "failed", "unfinished"):
        table[f"{status}_runs"] = (runs["status"] == status).groupby(runs["setting"]).sum()
    first = [*axes, "best_stepsize", "loss_mean", "loss_std", "speedup"]
    table = table[[*first, *table.columns.drop(first)]].rename_axis(index=None)
    table = table.fillna({"edge": "", "tied_stepsizes": ""})

    calmest = pd.concat([best[~best["blew_up"].astype(bool)], stable, best]).drop_duplicates("setting")
    fastest = candidates.loc[arrivals["candidate"]].assign(rounds=means.groupby("candidate")["round"].max())
    lowest = means.groupby(["setting", "round"])["train_loss"].min()
    # The optimum is the objective's, which is not the training loss under equal weights on unequal nodes.
    is_objective = np.allclose(curves["train_loss"], curves["objective"], rtol=1e-5, atol=0, equal_nan=True)
    return Summary(
        table=table,
        target=target,
        notes=write_notes(results, table, target),
        best_curves=_seed_statistics(curves, best, table[axes], results.metrics),
        stable_curves=_seed_statistics(curves, calmest, table[axes], results.metrics),
        fastest_curves=_seed_statistics(curves, fastest, table[axes], results.metrics),
        frontier=lowest.groupby("setting").cummin().reset_index(),
        floor=(results.least_loss or 0.0) if is_objective else 0.0,
        candidates=candidates,
    )


def _numbered_curves(results: Results, runs: pd.DataFrame) -> pd.DataFrame:
    """The curves as numbers only, with `candidate` in place of the axes and the stepsize."""
    keys = [*results.axes, "stepsize", "seed"]
    values = list(dict.fromkeys([*COUNTERS, "train_loss", "objective", *results.metrics]))
    curves = results.curves.reindex(columns=[*keys, *values]).merge(runs[[*keys, "candidate"]], on=keys)
    curves = curves[["candidate", "seed", *values]].astype(dict.fromkeys(values, float) | {"round": int})
    return curves.sort_values(["candidate", "seed", "round"], ignore_index=True)


def _candidates(runs: pd.DataFrame) -> pd.DataFrame:
    statuses = {status: runs["status"] == status for status in ("finished", "diverged", "failed")}
    groups = runs.assign(**statuses).groupby("candidate")
    return (
        groups[["setting", "stepsize"]].first().join(groups[list(statuses)].sum()).assign(seeds=groups.size())
    )


def _mean_curves(curves: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
    """Each candidate's mean curve, over the rounds at which every seed has a finite loss."""
    groups = curves[curves["train_loss"].abs() < np.inf].groupby(["candidate", "round"])
    means = groups[["step", "bytes", "train_loss"]].mean()
    means = means.assign(spread=groups["train_loss"].std(), present=groups.size()).reset_index()
    means = means.join(candidates[["setting", "seeds"]], on="candidate")
    return means[means["present"] == means["seeds"]]


def _final_losses(means: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
    """The losses of the candidates that can be the best, at the last round that their setting's share.

    Those are the ones that finished on every seed. Until a setting has one, the ones under way stand in.
    """
    finished = candidates["finished"] == candidates["seeds"]
    reached = means.groupby("candidate")["round"].max().reindex(candidates.index)
    under_way = (candidates["diverged"] + candidates["failed"] == 0) & (reached > 0)
    eligible = finished | (under_way & ~finished.groupby(candidates["setting"]).transform("any"))
    horizon = reached.where(eligible).groupby(candidates["setting"]).transform("min").where(eligible)
    groups = means[means["round"] <= means["candidate"].map(horizon)].groupby("candidate")
    return groups.agg(
        loss_mean=("train_loss", "last"),
        start_loss=("train_loss", "first"),
        loss_on_the_way=("train_loss", "mean"),
        rounds=("round", "last"),
    ).assign(loss_std=groups["spread"].last(skipna=False))


def _blow_ups(curves: pd.DataFrame, least_loss: float | None) -> pd.DataFrame:
    """Each candidate's highest loss on any seed, whether any seed blew up, and whether all were stable."""
    runs = curves.groupby(["candidate", "seed"])
    loss = runs["train_loss" if least_loss is None else "objective"]
    # Without an optimum zero stands in for it, unless the loss shows that it can go lower.
    floor = loss.min().clip(upper=0) if least_loss is None else least_loss
    peak, start = loss.max() - floor, loss.first() - floor
    rises = {
        "peak_loss": runs["train_loss"].max(),
        "blew_up": peak > BLOW_UP * start,
        "stable": peak <= STABLE * start,
    }
    return (
        pd.DataFrame(rises).groupby("candidate").agg({"peak_loss": "max", "blew_up": "any", "stable": "all"})
    )


def _choices(
    best: pd.DataFrame, stable: pd.DataFrame, ranked: pd.DataFrame, candidates: pd.DataFrame, rounding: float
) -> pd.DataFrame:
    """What there is to say of each setting's best stepsize, by setting."""
    best, stable = best.set_index("setting"), stable.set_index("setting")
    gap = ranked["loss_mean"] - ranked["setting"].map(best["loss_mean"] + rounding * best["loss_mean"].abs())
    is_tied = (gap <= ranked["setting"].map(best["loss_std"].fillna(0))) & ranked.duplicated("setting")
    tied = ranked[is_tied].sort_values("stepsize").groupby("setting")["stepsize"]

    # A best stepsize is at an edge only if no other stepsize did as well, up to rounding.
    grid = candidates.groupby("setting")["stepsize"].agg(["min", "max"]).reindex(best.index)
    equals = ranked[gap <= 0].groupby("setting")["stepsize"].agg(["min", "max"]).reindex(best.index)
    is_grid = grid["min"] < grid["max"]
    edges = [is_grid & (equals["max"] == grid["min"]), is_grid & (equals["min"] == grid["max"])]

    return (
        best[["stepsize", "loss_mean", "loss_std", "rounds", "start_loss", "peak_loss"]]
        .assign(
            rounds=best["rounds"].astype("Int64"),
            edge=np.select(edges, ["low", "high"], ""),
            tied_stepsizes=tied.agg(lambda stepsizes: " ".join(map(str, stepsizes))).astype(object),
            blew_up=best["blew_up"].astype("boolean"),
            stable_stepsize=stable["stepsize"],
            stable_loss=stable["loss_mean"],
        )
        .rename(columns={"stepsize": "best_stepsize"})
    )


def _common_target(table: pd.DataFrame) -> float | None:
    """The highest best loss among the settings that made progress, rounded up to three digits.

    Rounding up keeps the target off a plateau, where noise would decide the round that reaches it.
    """
    improved = table[table["loss_mean"] < table["start_loss"]]
    if improved.empty:
        return None
    worst = improved.nlargest(1, "loss_mean").iloc[0]
    loss, progress = Decimal(str(worst["loss_mean"])), Decimal(str(worst["start_loss"] - worst["loss_mean"]))
    if not loss:
        return 0.0
    digit = Decimal(1).scaleb(min(abs(loss), progress).adjusted() - 2)
    return float(loss.quantize(digit, ROUND_CEILING))


def _arrivals(means: pd.DataFrame, candidates: pd.DataFrame, target: float | None) -> pd.DataFrame:
    """By setting, the least rounds in which any stepsize's mean curve reaches the target, and their cost."""
    after = means[means["train_loss"] <= (-np.inf if target is None else target)].drop_duplicates("candidate")
    before = means.groupby("candidate").shift().loc[after.index].fillna(after)
    high, low = before["train_loss"], after["train_loss"]
    with np.errstate(all="ignore"):
        geometric = np.log(high / (target or np.nan)) / np.log(high / low)
    share = ((high - (target or 0)) / (high - low)).mask(low > 0, geometric).where(high > low, 1)
    span = after["round"] - before["round"]
    exact = before["round"] + share * span
    rounds = np.ceil(exact.round(9))
    share = ((rounds - before["round"]) / span).fillna(1)
    costs = {f"{name}_to_target": column for name, column in (("steps", "step"), ("bytes", "bytes"))}
    arrivals = pd.DataFrame(
        {"rounds_to_target": rounds}
        | {name: before[c] + share * (after[c] - before[c]) for name, c in costs.items()}
    )
    arrivals = (
        arrivals.round()
        .astype("Int64")
        .assign(
            target_loss=np.nan if target is None else target,
            target_stepsize=after["candidate"].map(candidates["stepsize"]),
            setting=after["setting"],
            candidate=after["candidate"],
        )
    )
    return (
        arrivals.loc[exact.sort_values(kind="stable").index].drop_duplicates("setting").set_index("setting")
    )


def _speedups(table: pd.DataFrame, axes: list[str]) -> "pd.Series[float]":
    """Rounds to the target at the smallest K, over each setting's, with the other axes held fixed."""
    by_k = table.sort_values("local_steps")
    rounds = by_k["rounds_to_target"].astype(float).replace(0, np.nan)
    family = by_k.assign(everything=0).groupby(["everything", *axes[:-1]]).ngroup()
    return rounds.groupby(family).transform("first", skipna=False) / rounds


def _seed_statistics(
    curves: pd.DataFrame, chosen: pd.DataFrame, settings: pd.DataFrame, metrics: list[str]
) -> pd.DataFrame:
    """The curves of the chosen candidates, in the form of `Summary.best_curves`."""
    rows = curves[curves["round"] <= curves["candidate"].map(chosen["rounds"].astype(float))]
    groups = rows.groupby(["candidate", "round"])
    parts = [groups[metrics].agg(name).add_suffix(f"_{name}") for name in ("mean", "std", "min", "max")]
    statistics = pd.concat([groups[list(COUNTERS[1:])].mean(), *parts], axis="columns").reset_index("round")
    names = chosen[["setting"]].join(settings, on="setting").assign(stepsize=chosen["stepsize"])
    return names.join(statistics, how="inner").sort_values(["setting", "round"], ignore_index=True)
