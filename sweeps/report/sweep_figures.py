"""Figures of the sweep as a whole: stepsizes, speed-up, phases and who holds what."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fedsweep.sweeps.report.canvas import DASHES, GREY, Key, palette, scale, sheet
from fedsweep.sweeps.report.curve_figures import above_floor, loss_name
from fedsweep.sweeps.report.facets import MOST_PANELS, Facets, Plate
from fedsweep.sweeps.report.labels import labels, printable, varying
from fedsweep.sweeps.report.phases import Fit
from fedsweep.sweeps.report.summary import Summary
from fedsweep.sweeps.results import Results

_K = "local steps per round, K"
_SHADES = {"rounds": "#fbe3c4", "steps": "#cfe5f5"}
_RATIOS = [factor * 10.0**power for power in range(-3, 6) for factor in (1, 2, 5)]
_MOST_LABELS = 10


def stepsize_figure(results: Results, summary: Summary) -> Iterator[Plate]:
    rows = summary.candidates.dropna(subset="stepsize").sort_values(["setting", "stepsize"])
    rows = rows.assign(loss=above_floor(rows["loss_mean"], summary))
    if not rows["setting"].duplicated().any() or not (rows["loss"].notna() | (rows["diverged"] > 0)).any():
        return
    facets = Facets(summary.table, results.axes)
    star: dict[str, Any] = {
        "marker": "*",
        "markersize": 10,
        "markeredgecolor": "black",
        "markeredgewidth": 0.5,
        "ls": "",
    }
    cross: dict[str, Any] = {"marker": "x", "markersize": 3.5, "ls": ""}
    keys: list[Key] = [("best", star | {"color": GREY})]
    strip = min(0.035 * len(facets.colours), 0.25) if rows["diverged"].any() else 0
    if strip:
        keys.append(("diverged", cross | {"color": GREY}))
    figure, panels = facets.sheet(rows, "stepsize", f"final {loss_name(summary)}", *keys)
    for panel, colour, line in facets.lines(rows, panels):
        setting = line["setting"].iloc[0]
        x, loss, diverged = line[["stepsize", "loss", "diverged"]].to_numpy(float).T
        panel.plot(x, loss, color=colour, marker=".", linewidth=1.1)
        is_best = x == summary.table["best_stepsize"][setting]
        panel.plot(x[is_best], loss[is_best], color=colour, zorder=3, **star)
        # Diverged runs have no loss to stand at, so each colour gets a row above the curves.
        row = list(facets.colours).index(facets.series[setting]) / len(facets.colours)
        heights = np.where(diverged > 0, 0.98 - strip * row, np.nan)
        panel.plot(x, heights, color=colour, transform=panel.get_xaxis_transform(), **cross)
    gaps = np.diff(np.unique(rows["stepsize"]))
    scale(panels.values(), "x", rows["stepsize"], log=gaps.max() > 3 * gaps.min())
    scale(panels.values(), "y", rows["loss"], log=True, headroom=1.4 * strip)
    caption = "The final loss against the stepsize. A cross marks a stepsize that diverged on any seed."
    yield Plate("loss_vs_stepsize", caption, figure)


def local_steps_figures(results: Results, summary: Summary) -> Iterator[Plate]:
    """The speed-up against K, and the final loss against K where there are several lines to compare."""
    table = summary.table.sort_values("local_steps", kind="stable")
    table = table.assign(setting=table.index, loss=above_floor(table["loss_mean"], summary))
    local_steps = list(table["local_steps"].unique())
    if len(local_steps) < 2:
        return
    facets = Facets(summary.table, results.axes[-2::-1])

    def plate(name: str, caption: str, column: str, y: str, ideal: list[float]) -> Plate:
        rows = table.dropna(subset=column)
        figure, panels = facets.sheet(rows, _K, y, *([("linear", DASHES)] if ideal else []))
        for panel, colour, line in facets.lines(rows, panels):
            panel.plot(line["local_steps"].to_numpy(), line[column].to_numpy(), color=colour, marker="o")
        for panel in panels.values() if ideal else ():
            panel.plot(local_steps, ideal, zorder=1.8, **DASHES)
        scale(panels.values(), "x", local_steps, log=True, ticks=local_steps)
        heights = [*rows[column], *ideal]
        scale(panels.values(), "y", heights, log=True, ticks=_RATIOS if ideal else None)
        return Plate(name, caption, figure)

    if table["speedup"].notna().any():
        caption = (
            f"How many times fewer rounds reach a loss of {summary.target}, each K at its fastest stepsize."
        )
        linear = [k / local_steps[0] for k in local_steps]
        yield plate("speedup", caption, "speedup", f"speed-up in rounds over K={local_steps[0]}", linear)
    if varying(table, results.axes[:-1]) and table["loss"].notna().any():
        caption = "The final loss against K, each setting at its best stepsize."
        yield plate("loss_vs_local_steps", caption, "loss", f"final {loss_name(summary)}", [])


def phase_figures(results: Results, summary: Summary, fits: list[Fit]) -> Iterator[Plate]:
    fits = [fit for fit in fits if len(fit.levels)][:MOST_PANELS]
    if not fits:
        return
    found = {phase.follows for fit in fits for phase in fit.phases}
    keys: list[Key] = [
        (f"follows {kind}", {"color": _SHADES[kind], "linewidth": 8}) for kind in sorted(found)
    ]
    y = "exponent (0: follows rounds, 1: follows steps)"
    figure, panels = sheet([fit.name for fit in fits], f"{loss_name(summary)}, falling", y, keys)
    for panel, fit in zip(panels, fits, strict=True):
        for phase in fit.phases:
            span = phase.start - summary.floor, phase.end - summary.floor
            panel.axvspan(*span, color=_SHADES[phase.follows], linewidth=0, zorder=0)
        for power in (0, 1):
            panel.axhline(power, **DASHES)
        levels = fit.levels - summary.floor
        panel.stairs(fit.exponents, levels, baseline=None, color="black", linewidth=1.4)
        scale([panel], "x", levels, log=True)
        panel.invert_xaxis()
    scale(panels, "y", np.concatenate([[-0.2, 1.2], *(fit.exponents.clip(-2, 3) for fit in fits)]))
    caption = (
        "The exponent a for each band of loss, where crossing the band takes rounds in proportion to K^-a."
    )
    yield Plate("phases", caption, figure)

    phases = [(fit, phase) for fit in fits for phase in fit.phases if phase.end > summary.floor][:MOST_PANELS]
    # With only one phase to a fit, the figures of 1/loss show it already.
    if not phases or all(len(fit.phases) < 2 for fit in fits):
        return
    facets = Facets(summary.table, results.axes)
    titles = [": ".join(filter(None, [fit.name, f"follows {phase.follows}"])) for fit, phase in phases]
    x, y = "rounds since the phase began", f"1 / {loss_name(summary)}"
    figure, panels = sheet(titles, x, y, facets.keys(summary.frontier))
    curves = dict(list(summary.frontier.groupby("setting")))
    for panel, (fit, phase) in zip(panels, phases, strict=True):
        inverses, longest = np.linspace(1 / (phase.start - summary.floor), 1 / (phase.end - summary.floor)), 0
        for setting in fit.settings:
            curve = curves[setting][curves[setting]["train_loss"] > summary.floor].drop_duplicates(
                "train_loss"
            )
            rounds = np.interp(inverses, 1 / (curve["train_loss"] - summary.floor), curve["round"])
            panel.plot(rounds - rounds[0], inverses, color=facets.colour(setting))
            longest = max(longest, rounds[-1] - rounds[0])
        scale([panel], "x", [0, longest])
        scale([panel], "y", inverses)
    caption = (
        "1/loss within each phase: one line for all K where it follows rounds, a fan where it follows steps."
    )
    yield Plate("inverse_loss_by_phase", caption, figure)


def holdings_figure(results: Results) -> Iterator[Plate]:
    holdings = results.holdings
    # An analytic problem has one function a node, and nothing to show.
    if not (holdings["samples"] > 1).any():
        return
    names = pd.Series(holdings["label"].astype(str).unique())
    order = pd.DataFrame({"number": pd.to_numeric(names, errors="coerce"), "name": names})
    ordered = list(order.sort_values(["number", "name"])["name"])
    each = math.ceil(len(ordered) / _MOST_LABELS)
    groups = [ordered[first : first + each] for first in range(0, len(ordered), each)]
    colours = palette(len(groups))
    keys: list[Key] = [
        (printable(group[0] if len(group) == 1 else f"{group[0]} to {group[-1]}"), {"color": colour, "lw": 6})
        for group, colour in zip(groups, colours, strict=True)
    ]
    group_of = {name: index // each for index, name in enumerate(ordered)}
    holdings = holdings.assign(group=holdings["label"].astype(str).map(group_of))

    splits = [rows for _, rows in holdings.groupby(["partition", "nodes"], sort=False)][:MOST_PANELS]
    firsts = pd.concat(rows[:1] for rows in splits)
    titles = labels(firsts, varying(firsts, ["partition", "nodes"]))
    figure, panels = sheet(titles, "node", "samples", keys[::-1] if any(ordered) else [])
    for panel, rows in zip(panels, splits, strict=True):
        nodes = int(rows["nodes"].iloc[0])
        samples = np.zeros((len(groups) + 1, nodes))
        np.add.at(samples, (rows["group"] + 1, rows["node"]), rows["samples"])
        # One outline for each label, since a bar for each node and label takes minutes at 1,000 nodes.
        half = 0.42 if nodes <= 50 else 0.5
        x = (np.arange(nodes)[:, None] + [-half, -half, half, half]).ravel()
        tops = (samples.cumsum(0)[:, :, None] * [0, 1, 1, 0]).reshape(len(samples), -1)
        for index, colour in reversed(list(enumerate(colours, 1))):
            panel.fill_between(x, tops[index], color=colour, linewidth=0, antialiased=nodes <= 50)
        panel.grid(False, axis="x")
        scale([panel], "x", [0, nodes - 1])
        scale([panel], "y", [0, tops.max()])
        panel.set(xlim=(-0.7, nodes - 0.3), ylim=(0, None))
    yield Plate("holdings", f"The samples that each node holds{', by label' * any(ordered)}.", figure)
