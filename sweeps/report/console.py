"""The summary in a terminal: the table, a plot of loss against rounds, and the notes."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from rich import box
from rich.cells import cell_len
from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fedsweep.sweeps.report.labels import labels, number, printable, readable, varying
from fedsweep.sweeps.report.summary import BLOW_UP, Summary
from fedsweep.sweeps.results import Results

_MARKS = list(zip("o+x*#@", ("blue", "cyan", "green", "yellow", "red", "magenta"), strict=True))
_SPARE = ("diverged runs", "steps to target", "bytes to target", "with stepsize")
_PLOT_ROWS, _PLOT_COLUMNS, _MARGIN = 12, 66, 10


def show(results: Results, summary: Summary, console: Console) -> None:
    # Everything is printed as Text, since rich would read a name such as [red] as markup.
    title = Text(printable(results.name), "bold")
    if summary.target is not None:
        title.append(f": target loss {summary.target}", "not bold")
    console.print(title)
    console.print(Group(*_tables(results, summary, console.width)))
    if plot := _plot(results, summary, min(_PLOT_COLUMNS, console.width - _MARGIN - 2)):
        console.print(Group("", *plot))
    for note in summary.notes:
        # A line break inside a long override would spoil it for copying, so there the terminal wraps.
        console.print(Text(f"\n{note}"), soft_wrap="stepsize=[" in note or "stepsize.st" in note)


def _tables(results: Results, summary: Summary, width: int) -> Iterator[RenderableType]:
    """One table if it fits. Else the axes besides K become headings, and the least telling columns go."""
    columns = readable(summary.table, results.axes, summary.floor)
    headings = {name: "\n".join(name.rsplit(" ", 1)) for name in columns}
    widths = {name: max(map(cell_len, [*headings[name].splitlines(), *columns[name]])) for name in columns}

    def fits(without: Sequence[str] = ()) -> bool:
        return sum(widths[name] + 2 for name in columns if name not in without) <= width

    families = [""] * len(summary.table)
    if not fits(without=_SPARE[:-1]):
        families = labels(summary.table, results.axes[:-1])
        columns = dict(list(columns.items())[len(results.axes) - 1 :])
    for name in _SPARE:
        if not fits():
            columns.pop(name, None)

    rows = zip(families, *columns.values(), strict=True)
    for index, (family, own) in enumerate(groupby(rows, key=lambda row: row[0])):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=index == 0, padding=(0, 1, 0, 0))
        for name in columns:
            is_left = name in ("algorithm", "partition", "final loss")
            table.add_column(headings[name], justify="left" if is_left else "right", min_width=widths[name])
        for _, *cells in own:
            table.add_row(*map(Text, cells))
        yield Group("", Text(family, "bold"), table) if family else table


def _plot(results: Results, summary: Summary, width: int) -> list[RenderableType]:
    """The mean curves at the best stepsizes. Of many, only the first few that differ in one axis."""
    table = summary.table.dropna(subset="loss_mean")
    axes = varying(table, results.axes) or results.axes[-1:]
    if len(table) > len(_MARKS):
        families = np.array(labels(table, axes[:-1]))
        table = table[families == families[0]].head(len(_MARKS))
    curves = summary.stable_curves[summary.stable_curves["setting"].isin(table.index)]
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
    which = " at the best stable stepsize" if table["blew_up"].any() else " at the best stepsize"
    which *= bool(table["best_stepsize"].notna().any())
    what = "loss above the optimum" if summary.floor else "loss"
    return [
        Text(f"Training {what}{which}{', on a log scale' * is_log}"),
        *(Text.assemble(f"{ticks.get(row, ''):>{_MARGIN - 1}} |", *line) for row, line in enumerate(cells)),
        Text(f"{'':{_MARGIN}}+{'-' * width}"),
        Text(f"{'':{_MARGIN}} 0{f'round {last:,}':>{width - 1}}"),
        Padding(Columns(legend, padding=(0, 3)), (0, 0, 0, _MARGIN + 1), expand=False),
    ]
