"""The look of a figure: its grid of panels, its scales and its legend.

Margins are fixed, in inches, and ticks are few and free of mathtext: matplotlib's automatic layout and
its formula parser would take most of a report's time.
"""

import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import Normal
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from fedsweep.sweeps.report.labels import number

Key = tuple[str, dict[str, Any]]
"""An entry of a legend: its text, and the properties of its line."""

DPI = 150
GREY = "#555555"
DASHES: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
_DISTINCT = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000", "#999933"]
"""Mostly Okabe and Ito's colours, which stay apart under colour blindness."""
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_STYLE = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "text.parse_math": False,  # A name may hold dollar signs.
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


@contextmanager
def style() -> Iterator[None]:
    """Make and save figures in here: the user's matplotlib settings are neither used nor changed."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def save_pdf(figure: Figure, file: Path | BinaryIO) -> None:
    """Text goes in as outlines: publishers refuse Type 3 fonts, and other kinds are slow to embed."""
    for text in figure.findobj(Text):
        text.set_path_effects([Normal()])
    figure.savefig(file, format="pdf", metadata={"CreationDate": None})


def palette(count: int) -> Sequence[ColorType]:
    if count <= len(_DISTINCT):
        return _DISTINCT[:count]
    if count <= 10:
        return [f"C{index}" for index in range(count)]
    return [colormaps["turbo"](share) for share in np.linspace(0.05, 0.95, count)]


def sheet(titles: list[str], x: str, y: str, keys: Sequence[Key] = ()) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each title, one label for each direction, and a legend on the right."""
    count = len(titles)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    rows = math.ceil(count / columns)
    width, height = (4.4, 3.0) if count == 1 else (2.6, 2.1)
    titles = [_wrapped(title, int(width * 14), lines=3) for title in titles]
    if len(keys) > 16:
        keys = [keys[index] for index in np.linspace(0, len(keys) - 1, 16).round().astype(int)]
    texts = [_wrapped(text, 40, lines=2) for text, _ in keys]

    y = _wrapped(y, int(rows * height * 15), lines=2)
    left, bottom, across, down = 0.1 + 0.15 * len(y.splitlines()), 0.25, 0.6, 0.3
    heading = 0.12 + 0.16 * max(len(title.splitlines()) for title in titles)
    longest = max((len(line) for text in texts for line in text.splitlines()), default=0)
    right = 0.75 + 0.075 * longest if keys else 0.25
    panels_width = left + columns * (across + width)
    size = (panels_width + right, bottom + rows * (down + height + heading))
    figure = Figure(figsize=size, dpi=DPI)
    panels = []
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        x0 = left + across + column * (across + width)
        y0 = bottom + down + (rows - 1 - row) * (down + height + heading)
        panel = figure.add_axes((x0 / size[0], y0 / size[1], width / size[0], height / size[1]), title=title)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_label_coords(0, 0)  # Or every draw measures the tick labels, to place an empty label.
        panels.append(panel)
    figure.text((left + across + panels_width) / 2 / size[0], 0.1 / size[1], x, ha="center")
    middle = (bottom + down + size[1] - heading) / 2 / size[1]
    figure.text(0.08 / size[0], middle, y, rotation="vertical", va="center", multialignment="center")
    if keys:
        corner = ((panels_width + 0.08) / size[0], 1 - heading / size[1])
        handles = [Line2D([], [], **properties) for _, properties in keys]
        legend = figure.legend(handles, ["?"] * len(keys), loc="upper left", bbox_to_anchor=corner)
        # Set afterwards, since some versions drop a label that starts with an underscore.
        for placeholder, text in zip(legend.get_texts(), texts, strict=True):
            placeholder.set_text(text)
    return figure, panels


def _wrapped(text: str, width: int, lines: int) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder="…")


def scale(
    panels: Iterable[Axes],
    direction: Literal["x", "y"],
    values: ArrayLike,
    *,
    log: bool = False,
    ticks: Sequence[float] | None = None,
    headroom: float = 0.0,
) -> None:
    """Gives the panels one scale that covers the values, with `headroom` as a share of it above them.

    A log scale that must show zero is linear below the least positive value. With negative values, or
    too narrow a range, the scale is linear.
    """
    data = np.asarray(values, dtype=float).ravel()
    data = data[np.isfinite(data)] if np.isfinite(data).any() else np.zeros(1)
    low, high = float(data.min()), float(data.max())
    least = max(float(data[data > 0].min(initial=np.inf)), 1e-250)
    options: dict[str, Any] = {"value": "linear"}
    if log and low >= 0 and high > (1 if ticks else 10) * least:
        decades = math.log10(high) - math.log10(least)
        options, marks = {"value": "log"}, _log_ticks(least, high)
        limits = (least / 10 ** (0.04 * decades), high * 10 ** ((0.04 + headroom) * decades))
        if low == 0:
            options = {"value": "symlog", "linthresh": least, "linscale": decades / 10}
            limits, marks = (-least / 3, limits[1]), [0, *(mark for mark in marks if mark >= least)]
        texts = [
            _power_of_ten(mark) if decades > 3 or least < 1e-4 or high > 1e5 else number(mark)
            for mark in marks
        ]
    else:
        span = high - low if high - low > 1e-9 * abs(high) else abs(high) or 1.0
        limits = (low - 0.04 * span, high + (0.04 + headroom) * span)
        whole = bool(np.all(data == data.round())) and span >= 1
        most = 4 if direction == "x" and high > 20_000 else 6
        marks = list(MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole).tick_values(*limits))
        marks = [0 if abs(mark) < 1e-9 * span else mark for mark in marks]
        texts = [number(mark, 10) if abs(mark) < 1e6 else _power_of_ten(mark) for mark in marks]
    if ticks:
        marks = [tick for tick in ticks if limits[0] <= tick <= limits[1]]
        marks = marks[:: 1 + len(marks) // 10]
        texts = [number(mark, 6) for mark in marks]
    shown = {mark: text for mark, text in zip(marks, texts, strict=True) if limits[0] <= mark <= limits[1]}
    for panel in panels:
        getattr(panel, f"set_{direction}scale")(**options)
        getattr(panel, f"set_{direction}lim")(limits)
        axis = getattr(panel, f"{direction}axis")
        axis.set_minor_locator(NullLocator())
        axis.set_ticks(list(shown), [text.replace("-", "\N{MINUS SIGN}") for text in shown.values()])


def _log_ticks(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    factors = (1, 2, 5) if high < 150 * low else (1,)
    stride = math.ceil((last - first) / 7)
    return [
        factor * 10.0**power for power in range(first, last + 1) if power % stride == 0 for factor in factors
    ]


def _power_of_ten(value: float) -> str:
    if value == 0:
        return "0"
    mantissa, power = f"{value:.3e}".split("e")
    factor = "" if mantissa == "1.000" else f"{float(mantissa):g}\N{MULTIPLICATION SIGN}"
    return f"{factor}10{str(int(power)).translate(_SUPERSCRIPTS)}"
