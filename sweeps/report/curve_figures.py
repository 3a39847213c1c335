"""Figures of what the best stepsizes did over time."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import pandas as pd

from fedsweep.sweeps.report.canvas import DASHES, Key, scale
from fedsweep.sweeps.report.facets import Facets, Plate
from fedsweep.sweeps.report.summary import BLOW_UP, Summary
from fedsweep.sweeps.results import Results

COUNTER_NAMES = {
    "round": "communication rounds",
    "step": "local steps per node, T",
    "bytes": "bytes communicated",
}
METRICS = {
    "train_accuracy": "training accuracy",
    "test_accuracy": "test accuracy",
    "test_loss": "test loss",
    "distance": "distance from the optimum",
    "drift": "drift of the nodes from their mean",
    "gradient_norm": "gradient norm",
}
_BOUNDED = {
    "strongly_convex": "squared distance from the optimum",
    "convex": "objective above the optimum, averaged iterate",
    "non_convex": "least squared gradient norm so far",
}
_BAND = ["mean", "min", "max"]
Losses = TypeVar("Losses", "pd.Series[float]", pd.DataFrame)


def loss_name(summary: Summary) -> str:
    return "training loss above the optimum" if summary.floor else "training loss"


def above_floor(loss: Losses, summary: Summary) -> Losses:
    """Rounding can put a loss just below the optimum."""
    return (loss - summary.floor).clip(lower=0) if summary.floor else loss


def loss_figures(results: Results, summary: Summary) -> Iterator[Plate]:
    stable, best = _losses(summary.stable_curves, summary), _losses(summary.best_curves, summary)
    if stable.empty:
        return
    facets, name, table = Facets(summary.table, results.axes), loss_name(summary), summary.table
    replaced = table.index[table["blew_up"].fillna(False) & table["stable_stepsize"].notna()]
    dashed = (best[best["setting"].isin(replaced)], "best, but blew up")
    ceiling = BLOW_UP * stable.loc[stable["round"] == 0, "max"].max()
    for suffix, counter in {"rounds": "round", "steps": "step", "bytes": "bytes"}.items():
        if stable[counter].any():
            caption = f"The {name} against {suffix}{_which(summary)}"
            yield _plate(
                f"loss_vs_{suffix}", caption, facets, stable, counter, name, dashed=dashed, ceiling=ceiling
            )


def target_figure(results: Results, summary: Summary) -> Iterator[Plate]:
    """The curves behind the speed-up, where they are not those of the best stepsizes."""
    table = summary.table.dropna(subset="target_stepsize")
    rows = _losses(summary.fastest_curves, summary)
    if summary.target is None or (table["target_stepsize"] == table["best_stepsize"]).all():
        return
    level = summary.target - summary.floor
    caption = (
        "The loss at the stepsize that reaches the target first. The speed-up is read off the dashed line"
    )
    facets, name = Facets(summary.table, results.axes), loss_name(summary)
    yield _plate("loss_to_target", caption, facets, rows, "round", name, level=level, log_x=True)


def inverse_loss_figures(results: Results, summary: Summary) -> Iterator[Plate]:
    rows = _losses(summary.stable_curves, summary)
    loss = rows[_BAND]
    rows[_BAND] = 1 / loss.where(loss > 1e-250)
    if rows["mean"].isna().all() or (loss["mean"] < 0).any():
        return
    facets, name = Facets(summary.table, results.axes), f"1 / {loss_name(summary)}"
    # Exponential convergence would leave a linear scale with a single spike.
    log = bool(rows["mean"].max() > 1e6 * rows["mean"][rows["round"] == 0].min())
    for suffix, counter in {"rounds": "round", "steps": "step"}.items():
        caption = f"1/loss against {suffix}{_which(summary)}. Slopes agree where progress follows {suffix}"
        yield _plate(
            f"inverse_loss_vs_{suffix}", caption, facets, rows, counter, name, log_x=False, log_y=log
        )


def metric_figures(results: Results, summary: Summary) -> Iterator[Plate]:
    facets = Facets(summary.table, results.axes)
    for metric, name in METRICS.items():
        if len(rows := _band(summary.best_curves, metric)):
            rows = rows[rows["round"] > 0] if metric == "drift" else rows
            caption, log = f"The {name} against rounds", "accuracy" not in metric
            yield _plate(f"{metric}_vs_rounds", caption, facets, rows, "round", name, log_y=log)
    if len(rows := _band(summary.best_curves, "bounded")):
        theorem = results.spec["stepsize"]["theorem"]
        caption = f"The {theorem.replace('_', ' ')} theorem's bound on an expectation, and what was measured"
        bound = (_band(summary.best_curves, "bound"), "bound")
        log = theorem != "strongly_convex"
        yield _plate("bound", caption, facets, rows, "step", _BOUNDED[theorem], dashed=bound, log_x=log)


def _which(summary: Summary) -> str:
    return ", at the best stable stepsize where the best blew up" if summary.table["blew_up"].any() else ""


def _losses(curves: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    rows = _band(curves, "train_loss")
    rows[_BAND] = above_floor(rows[_BAND], summary)
    return rows


def _band(curves: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The rows where a metric was recorded, with its statistics over seeds as `mean`, `min` and `max`."""
    columns = {f"{metric}_{statistic}": statistic for statistic in _BAND}
    rows = curves.reindex(columns=["setting", *COUNTER_NAMES, *columns]).rename(columns=columns)
    return rows[rows["mean"].abs() < np.inf].copy()


def _plate(
    name: str,
    caption: str,
    facets: Facets,
    rows: pd.DataFrame,
    counter: str,
    y: str,
    *,
    dashed: tuple[pd.DataFrame, str] | None = None,
    level: float | None = None,
    log_x: bool | None = None,
    log_y: bool = True,
    ceiling: float = np.nan,
) -> Plate:
    """Mean curves in their bands, and perhaps named dashed ones. Steps and bytes default to a log scale."""
    log_x = counter != "round" if log_x is None else log_x
    extra, extra_name = dashed or (rows[:0], "")
    if log_x:
        rows, extra = rows[rows[counter] > 0], extra[extra[counter] > 0]
    keys: list[Key] = [(extra_name, DASHES)] if len(extra) else []
    if level is not None:
        keys.append(("target", DASHES))
    figure, panels = facets.sheet(rows, COUNTER_NAMES[counter], y, *keys)
    for panel, colour, line in facets.lines(rows, panels):
        x, mean, low, high = line[[counter, *_BAND]].to_numpy(float).T
        # Where curves coincide, the shorter lies on top and a dot shows where each ends.
        zorder = 3 - x[-1] / (1 + rows[counter].max())
        panel.plot(x, mean, color=colour, zorder=zorder, marker="o", markersize=3, markevery=[len(x) - 1])
        if (low != high).any():
            panel.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    for panel, colour, line in facets.lines(extra, panels):
        panel.plot(
            line[counter].to_numpy(), line["mean"].to_numpy(), "--", zorder=1.9, color=colour, linewidth=0.9
        )
    for panel in panels.values() if level is not None else ():
        panel.axhline(level or 0, **DASHES)

    heights = np.r_[rows["mean"], extra["mean"]]
    scale(panels.values(), "x", rows[counter], log=log_x)
    scale(panels.values(), "y", heights.clip(max=ceiling if ceiling > 0 else None), log=log_y)
    return Plate(name, f"{caption}.", figure)
