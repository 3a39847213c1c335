"""Figures of what the best stepsizes did over time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fedsweep.sweeps.report.canvas import GREY, Key, scale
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


def loss_name(summary: Summary) -> str:
    return "training loss above the optimum" if summary.floor else "training loss"


def above_floor(loss: "pd.Series[float]", summary: Summary) -> "pd.Series[float]":
    """Rounding can put a loss just below the optimum."""
    return (loss - summary.floor).clip(lower=0) if summary.floor else loss


def loss_figures(results: Results, summary: Summary) -> Iterator[Plate]:
    facets = Facets(summary.table, results.axes)
    best, stable = (_band(curves, "train_loss") for curves in (summary.best_curves, summary.stable_curves))
    for rows in (best, stable):
        rows[_BAND] = above_floor(rows[_BAND], summary)
    if best.empty:
        return
    name = loss_name(summary)
    ceiling = BLOW_UP * best.loc[best["round"] == 0, "max"].max()
    dashed = (stable, "best stable")
    for suffix, counter in {"rounds": "round", "steps": "step", "bytes": "bytes"}.items():
        if best[counter].any():
            caption = f"The {name} against {suffix}"
            yield _plate(
                f"loss_vs_{suffix}", caption, facets, best, counter, name, dashed=dashed, ceiling=ceiling
            )


def inverse_loss_figures(results: Results, summary: Summary) -> Iterator[Plate]:
    rows = _band(summary.best_curves, "train_loss")
    loss = above_floor(rows[_BAND], summary)
    rows[_BAND] = 1 / loss.where(loss > 1e-250)
    if rows["mean"].isna().all() or (loss["mean"] < 0).any():
        return
    facets, name = Facets(summary.table, results.axes), f"1 / {loss_name(summary)}"
    # Exponential convergence would leave a linear scale with a single spike.
    log = bool(rows["mean"].max() > 1e6 * rows["mean"][rows["round"] == 0].min())
    for suffix, counter in {"rounds": "round", "steps": "step"}.items():
        caption = f"1/loss against {suffix}. The curves share a slope where progress follows {suffix}"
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


def _band(curves: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The rows where a metric was recorded, with its statistics over seeds as `mean`, `min` and `max`."""
    columns = {f"{metric}_{statistic}": statistic for statistic in _BAND}
    rows = curves.reindex(columns=["setting", *COUNTER_NAMES, *columns]).rename(columns=columns)
    return rows[np.isfinite(rows["mean"])].copy()


def _plate(
    name: str,
    caption: str,
    facets: Facets,
    rows: pd.DataFrame,
    counter: str,
    y: str,
    *,
    dashed: tuple[pd.DataFrame, str] | None = None,
    log_x: bool | None = None,
    log_y: bool = True,
    ceiling: float = np.nan,
) -> Plate:
    """Mean curves in their bands, and perhaps dashed ones under a name. Only steps and bytes default to log."""
    log_x = counter != "round" if log_x is None else log_x
    extra, extra_name = dashed or (rows[:0], "")
    if log_x:
        rows, extra = rows[rows[counter] > 0], extra[extra[counter] > 0]
    keys: list[Key] = [(extra_name, {"color": GREY, "linestyle": "--"})] if len(extra) else []
    figure, panels = facets.sheet(rows, COUNTER_NAMES[counter], y, *keys)
    for panel, colour, line in facets.lines(rows, panels):
        x, mean, low, high = line[[counter, *_BAND]].to_numpy(float).T
        panel.plot(x, mean, color=colour, marker="o" if len(x) == 1 else None)
        if (low != high).any():
            panel.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    for panel, colour, line in facets.lines(extra, panels):
        panel.plot(line[counter].to_numpy(), line["mean"].to_numpy(), "--", color=colour, linewidth=1.1)

    heights = np.r_[rows["mean"], extra["mean"]]
    scale(panels.values(), "x", rows[counter], log=log_x)
    scale(panels.values(), "y", heights.clip(max=ceiling if ceiling > 0 else None), log=log_y)
    return Plate(name, f"{caption}.", figure)
