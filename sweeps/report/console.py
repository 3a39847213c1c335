"""The summary in a terminal: the table, a plot of loss against rounds, and the notes."""

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedsweep.sweeps.report.labels import labels, number, printable, readable, varying
from fedsweep.sweeps.report.summary import BLOW_UP, Summary
from fedsweep.sweeps.results import Results

_MARKS = list(zip("o+x*#@", ("blue", "cyan", "green", "yellow", "red", "magenta"), strict=True))
_PLOT_ROWS, _PLOT_COLUMNS, _MARGIN = 12, 66, 10


def show(results: Results, summary: Summary, console: Console) -> None:
    # Everything is printed as Text, since rich would read a name such as [red] as markup.
    title = Text(printable(results.name), "bold")
    if summary.target is not None:
        title.append(f": target loss {summary.target}", "not bold")
    console.print(title)
    console.print(_table(results, summary, console.width))
    if plot := _plot(results, summary, min(_PLOT_COLUMNS, console.width - _MARGIN - 2)):
        console.print(Text("\n").join([Text(), *plot]))
    for note in summary.notes:
        # A line break inside a long override would spoil it for copying, so there the terminal wraps.
        console.print(Text(f"\n{note}"), soft_wrap="stepsize=[" in note or "stepsize.st" in note)


def _table(results: Results, summary: Summary, width: int) -> Table:
    """Leaves columns out, the least telling first, until the rest fit."""
    columns = readable(summary.table, results.axes)
    axes = list(columns)[: len(results.axes)]

    def needs(heading: str) -> int:
        return max(map(len, [*heading.replace(" to ", "_to ").split(), *columns[heading]]))

    for spare in ("diverged runs", "steps to target", "bytes to target", "with stepsize"):
        if sum(needs(heading) + 2 for heading in columns) > width:
            columns.pop(spare, None)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for heading in columns:
        is_name = heading in axes and heading in ("algorithm", "partition")
        table.add_column(
            "\n".join(heading.rsplit(" ", 1)),
            justify="left" if is_name or heading == "final loss" else "right",
            overflow="fold",
            no_wrap=not is_name,
        )
    for row in zip(*columns.values(), strict=True):
        table.add_row(*map(Text, row))
    return table


def _plot(results: Results, summary: Summary, width: int) -> list[Text]:
    """The mean curves at the best stepsizes: all if they are few, else the first few that differ in one axis."""
    table = summary.table.dropna(subset="loss_mean")
    axes = varying(table, results.axes) or results.axes[-1:]
    if len(table) > len(_MARKS):
        families = np.array(labels(table, axes[:-1]))
        table = table[families == families[0]].head(len(_MARKS))
    curves = summary.best_curves[summary.best_curves["setting"].isin(table.index)]
    if curves.empty or width < 20:
        return []
    loss = curves["train_loss_mean"] - summary.floor
    is_log = bool((loss > 0).any() and (summary.floor or (loss >= 0).all()))
    if is_log:
        ceiling = BLOW_UP * (table["start_loss"].max() - summary.floor)
        loss = np.log(loss.clip(upper=ceiling).clip(lower=loss[loss > 0].min()))
    top, bottom, last = loss.max(), loss.min(), curves["round"].max()
    if not top > bottom:
        return []

    cells = [[(" ", "")] * width for _ in range(_PLOT_ROWS)]
    legend = []
    for setting, name, mark in zip(table.index, labels(table, axes), _MARKS, strict=False):
        own = curves["setting"] == setting
        heights = np.interp(np.linspace(0, last, width), curves["round"][own], loss[own], right=np.nan)
        for column in np.flatnonzero(np.isfinite(heights)):
            cells[round((top - heights[column]) / (top - bottom) * (_PLOT_ROWS - 1))][column] = mark
        legend.append(Text.assemble(mark, f" {name}"))

    levels = np.linspace(top, bottom, _PLOT_ROWS)
    ticks = {
        row: number(np.exp(levels[row]) if is_log else levels[row], 2) for row in (0, 4, 8, _PLOT_ROWS - 1)
    }
    what = "loss above the optimum" if summary.floor else "loss"
    return [
        Text(f"Training {what} at the best stepsize{', on a log scale' * is_log}"),
        *(Text.assemble(f"{ticks.get(row, ''):>{_MARGIN - 1}} |", *line) for row, line in enumerate(cells)),
        Text(f"{'':{_MARGIN}}+{'-' * width}"),
        Text(f"{'':{_MARGIN}} 0{f'round {last:,}':>{width - 1}}"),
        Text(" " * (_MARGIN + 1)) + Text("   ").join(legend),
    ]
