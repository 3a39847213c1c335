"""Which panel and colour each setting gets, and what a figure hands to the page."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from fedsweep.sweeps.report.canvas import Key, palette, sheet
from fedsweep.sweeps.report.labels import labels, varying

MOST_PANELS = 24


@dataclass(frozen=True)
class Plate:
    """A figure, with the name of its files and its caption."""

    name: str
    caption: str
    figure: Figure


class Facets:
    """One axis goes to colours, by default the last that varies. Each value of the others is a panel."""

    def __init__(self, table: pd.DataFrame, axes: list[str]) -> None:
        axes = varying(table, axes) or [axis for axis in axes if axis == "local_steps"]
        self.series = pd.Series(labels(table, axes[-1:]), index=table.index)
        self.panel = pd.Series(labels(table, axes[:-1]), index=table.index)
        names = self.series.unique()
        self.colours: dict[str, ColorType] = dict(zip(names, palette(len(names)), strict=True))

    def colour(self, setting: int) -> ColorType:
        return self.colours[self.series[setting]]

    def keys(self, rows: pd.DataFrame) -> list[Key]:
        present = set(self.series[rows["setting"].unique()])
        return [
            (name, {"color": colour}) for name, colour in self.colours.items() if name and name in present
        ]

    def sheet(self, rows: pd.DataFrame, x: str, y: str, *keys: Key) -> tuple[Figure, dict[str, Axes]]:
        """A figure with the panels that these rows, each with a `setting`, belong in."""
        titles = list(self.panel[rows["setting"].unique()].unique())[:MOST_PANELS]
        figure, panels = sheet(titles, x, y, [*self.keys(rows), *keys])
        return figure, dict(zip(titles, panels, strict=True))

    def lines(
        self, rows: pd.DataFrame, panels: dict[str, Axes]
    ) -> Iterator[tuple[Axes, ColorType, pd.DataFrame]]:
        """The rows of each line, with its panel and colour."""
        places = [rows["setting"].map(self.panel), rows["setting"].map(self.series)]
        for (title, name), line in rows.groupby(places, sort=False):
            if title in panels:
                yield panels[str(title)], self.colours[str(name)], line
