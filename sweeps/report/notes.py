"""What a reader must know before trusting the summary's table, in a few plain sentences."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pandas as pd

from fedsweep.sweeps.report.labels import labels, listing, number, varying
from fedsweep.sweeps.results import Results


def write_notes(results: Results, table: pd.DataFrame, target: float | None) -> list[str]:
    """At most one note of each kind, however many settings it is about."""
    table = table.assign(name=labels(table, varying(table, results.axes) or results.axes[-1:]))
    return [
        *_incomplete(results, table),
        *_not_converged(results, table),
        *_target(table, target),
        *_edges(results, table),
        *_blow_ups(table),
        *_ties(table),
        *_winner(results, table),
    ]


def resolution(results: Results) -> float:
    """The share of a loss that rounding can account for."""
    return 1e-13 if results.spec.get("dtype") == "float64" else 1e-6


def _where(some: pd.DataFrame, table: pd.DataFrame, each: str = "every") -> str:
    return f"in {each} setting" if len(some) == len(table) > 1 else f"at {listing(list(some['name']))}"


def _incomplete(results: Results, table: pd.DataFrame) -> Iterator[str]:
    total = len(results.runs)
    if unfinished := table["unfinished_runs"].sum():
        early = table["rounds"].dropna().loc[lambda rounds: rounds < results.spec["rounds"]]
        span = (
            " to ".join(f"{rounds:,}" for rounds in sorted({early.min(), early.max()})) if len(early) else ""
        )
        measured = (
            f" The loss is that of round {span} {_where(table.loc[early.index], table)}." if span else ""
        )
        yield f"Provisional: {unfinished:,} of {total:,} runs are unfinished.{measured}"
    if failed := table["failed_runs"].sum():
        where = _where(table[table["failed_runs"] > 0], table)
        yield f"{failed:,} of {total:,} runs failed, {where}. Their stepsizes cannot be the best."


def _not_converged(results: Results, table: pd.DataFrame) -> Iterator[str]:
    ended = table[table["unfinished_runs"] == 0]
    diverged = ended[ended["loss_mean"].isna() & (ended["diverged_runs"] > 0)]
    if len(diverged):
        finding = f"Nothing converged {_where(diverged, table, 'any')}: no stepsize finished on every seed."
        if isinstance(results.spec["stepsize"], list):
            finding += f" To try smaller ones, add {wider_grid(results.spec, low=True, high=False)}"
        yield finding
    stuck = ended[ended["loss_mean"] >= ended["start_loss"]]
    if len(stuck):
        yield f"Nothing converged {_where(stuck, table, 'any')}: no loss ended below its start."


def _target(table: pd.DataFrame, target: float | None) -> Iterator[str]:
    if target is None:
        return
    missed = table[table["rounds_to_target"].isna() & (table["loss_mean"] < table["start_loss"])]
    if len(missed):
        yield f"The target loss {target} was not reached {_where(missed, table, 'any')}."
    trivial = table[table["rounds_to_target"].eq(0).fillna(False)]
    if len(trivial):
        yield f"The loss starts at or below the target {target} {_where(trivial, table)}. Lower target_loss."


def _edges(results: Results, table: pd.DataFrame) -> Iterator[str]:
    ends = {"low": "the smallest", "high": "the largest"}
    found = {edge: rows for edge in ends if len(rows := table[table["edge"] == edge])}
    if found:
        places = ", and ".join(f"{ends[edge]} tried {_where(rows, table)}" for edge, rows in found.items())
        override = wider_grid(results.spec, low="low" in found, high="high" in found)
        yield f"The best stepsize is at the grid's edge: {places}. To extend the grid, add {override}"


def wider_grid(spec: dict[str, Any], low: bool, high: bool) -> str:
    """The override, ready for a shell, that extends the grid and keeps every stepsize already run."""
    grid = sorted(Decimal(str(stepsize)) for stepsize in spec["stepsize"])
    if given := spec.get("stepsize_range"):
        start, step = grid[0], Decimal(str(given["step"]))
        changes = {"stop": grid[-1] + step * (grid[-1] // step)} if high else {}
        if low and start > step:
            changes["start"] = start - step * min(len(grid), int(start / step - Decimal("1e-9")))
        elif low and start == step:
            changes |= {"start": start / 2, "step": step / 2}
        if not low or "start" in changes:
            return " ".join(f"stepsize.{key}={float(value)}" for key, value in changes.items())
    grid = [grid[0] / 4, grid[0] / 2] * low + grid + [grid[-1] * 2, grid[-1] * 4] * high
    return f"'stepsize=[{','.join(str(float(stepsize)) for stepsize in grid)}]'"


def _blow_ups(table: pd.DataFrame) -> Iterator[str]:
    def story(row: Any) -> str:
        peak = f"at {row.name} to a loss of {number(row.peak_loss)}"
        if pd.isna(row.stable_stepsize):
            return f"{peak} (no stepsize was stable)"
        return f"{peak} (best stable stepsize {row.stable_stepsize:g}, final loss {number(row.stable_loss)})"

    recovered = table["blew_up"].fillna(False) & (table["loss_mean"] < table["start_loss"])
    stories = [story(row) for row in table[recovered].itertuples()]
    if stories:
        yield f"The best stepsize blew up on the way and recovered: {listing(stories)}."


def _ties(table: pd.DataFrame) -> Iterator[str]:
    def story(row: Any) -> str:
        tied = row.tied_stepsizes.split()
        others = " and ".join(tied) if len(tied) < 3 else f"{len(tied)} of them, from {tied[0]} to {tied[-1]}"
        return f"at {row.name} ({others})"

    stories = [story(row) for row in table[table["tied_stepsizes"] != ""].itertuples()]
    if stories:
        yield f"Other stepsizes tie with the best within seed noise {listing(stories)}."


def _winner(results: Results, table: pd.DataFrame) -> Iterator[str]:
    if "algorithm" not in results.axes or table["algorithm"].nunique() < 2:
        return
    grid = results.spec["stepsize"]
    obstacles = {
        "while a best stepsize is at the grid's edge": (table["edge"] != "").any(),
        "while runs are unfinished or failed": table[["unfinished_runs", "failed_runs"]].to_numpy().any(),
        "until each is tuned on a grid of stepsizes": grid and (isinstance(grid, dict) or len(grid) == 1),
    }
    if obstacle := next((text for text, holds in obstacles.items() if holds), None):
        yield f"No winner between the algorithms is declared {obstacle}."
        return
    others = [axis for axis in results.axes if axis != "algorithm"]
    ranked = table.assign(name=labels(table, others))[table["loss_mean"] < table["start_loss"]]
    verdicts = defaultdict(list)
    for name, rivals in ranked.groupby("name", sort=False):
        best = rivals.nsmallest(1, "loss_mean").fillna({"loss_std": 0}).iloc[0]
        # Equal algorithms, such as Local and Minibatch SGD at K=1, still differ by rounding.
        noise = max(best["loss_std"], resolution(results) * abs(best["loss_mean"]))
        leaders = labels(rivals[rivals["loss_mean"] <= best["loss_mean"] + noise], ["algorithm"])
        verdicts[listing(leaders) + (" wins" if len(leaders) == 1 else " tie")].append(str(name))
    if verdicts:
        everywhere = len(verdicts) == 1 and ranked["name"].nunique() > 5
        sentences = [
            f"{verdict} in every comparison." if everywhere else f"{verdict} at {listing(names)}."
            for verdict, names in verdicts.items()
        ]
        yield f"By final loss, {' '.join(sentences)}"
