"""The two-phase analysis: where progress follows rounds, and where it follows local steps.

The range of loss that every K crosses is cut into bands. If crossing a band takes rounds in proportion to
K^-a, then a = 0 says that only rounds count there (a rate of K/T), and a = 1 that only steps do (1/T).
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from fedsweep.sweeps.report.labels import labels, number, varying
from fedsweep.sweeps.report.summary import Summary
from fedsweep.trainables.data.dataset import Array

BANDS = 12
SHORTEST_PHASE = 3
"""In bands."""
TOLERANCE = 0.25
"""How far a phase's exponent may lie from 0 or 1, and its largest root mean square error in log(rounds)."""
BAND_TOLERANCE = 0.4
"""The same for each of its bands, which are noisier."""
FEWEST_LOWS = 6
"""Each curve must set this many new lows in the range. Noise alone sets about log(evaluations)."""
_POWERS = {"rounds": 0, "steps": 1}


@dataclass(frozen=True)
class Phase:
    follows: str
    """Either "rounds" or "steps"."""
    start: float
    end: float
    """The losses between which the phase lies."""
    exponent: float


@dataclass(frozen=True)
class Fit:
    """The analysis of the settings that differ only in K."""

    name: str
    settings: list[int]
    verdict: str
    phases: list[Phase]
    levels: Array
    """The falling losses that bound the bands: [band + 1]. Empty if no fit was possible."""
    exponents: Array
    """[band]"""


def fit_phases(summary: Summary, axes: list[str]) -> list[Fit]:
    """A fit for each value of the axes besides K, on the lowest loss over all stepsizes."""
    table = summary.table
    families = pd.Series(labels(table, varying(table, axes[:-1])), index=table.index)
    curves = dict(list(summary.frontier[summary.frontier["round"] > 0].groupby("setting")))
    fits = []
    for name, family in table.groupby(families, sort=False):
        # A K that went nowhere would leave the others no common range.
        family = family[family["loss_mean"] < family["start_loss"]]
        fits.append(_fit(str(name), family["local_steps"], [curves[s] for s in family.index], summary.floor))
    return fits


def _fit(name: str, local_steps: "pd.Series[int]", curves: list[pd.DataFrame], floor: float) -> Fit:
    settings, nothing = list(local_steps.index), np.empty(0)
    if len(curves) < 2:
        return Fit(name, settings, "A fit needs two values of K that make progress.", [], nothing, nothing)

    # Bands are equal in log(loss - floor), or in the loss itself where that is negative.
    losses = [curve["train_loss"].to_numpy() - floor for curve in curves]
    is_log = all(loss[0] > 0 for loss in losses) and (floor != 0 or all(loss[-1] >= 0 for loss in losses))
    lows = []
    for curve, loss in zip(curves, losses, strict=True):
        is_low = (np.diff(loss, prepend=np.inf) < 0) & ((loss > 0) | (not is_log))
        depth = -(np.log(loss[is_low]) if is_log else loss[is_low])
        lows.append((depth, curve["round"].to_numpy()[is_low]))
    top, bottom = max(depth[0] for depth, _ in lows), min(depth[-1] for depth, _ in lows)
    if top >= bottom or any(((top <= d) & (d <= bottom)).sum() < FEWEST_LOWS for d, _ in lows):
        verdict = "No phases can be told: the curves share too little progress for a fit."
        return Fit(name, settings, verdict, [], nothing, nothing)

    depths = np.linspace(top, bottom, BANDS + 1)
    levels = floor + (np.exp(-depths) if is_log else -depths)
    arrivals = np.array([np.interp(depths, depth, rounds) for depth, rounds in lows])
    log_k = np.log(local_steps.to_numpy(float))
    exponents, misfits = _power_law(log_k, np.diff(arrivals))

    def across(first: int, last: int) -> tuple[float, float]:
        exponent, misfit = _power_law(log_k, arrivals[:, [last]] - arrivals[:, [first]])
        return exponent.item(), misfit.item()

    phases, first = [], 0
    for follows, bands in groupby(_kinds(exponents, misfits)):
        last = first + len(list(bands))
        exponent, misfit = across(first, last)
        holds = follows and abs(exponent - _POWERS[follows]) <= TOLERANCE and misfit <= TOLERANCE
        if holds and last - first >= SHORTEST_PHASE:
            phases.append(Phase(follows, levels[first], levels[last], exponent))
        first = last
    verdict = _verdict(phases, levels, across(0, BANDS)[0], floor)
    return Fit(name, settings, verdict, phases, levels, exponents)


def _power_law(log_k: Array, rounds: Array) -> tuple[Array, Array]:
    """Fits rounds = c K^-a by least squares on the logarithms: [K], [K, band] -> a and the error, [band]."""
    slope, offset = np.polyfit(log_k, np.log(rounds), 1)
    errors = np.log(rounds) - np.outer(log_k, slope) - offset
    return -slope, np.sqrt(np.mean(errors**2, axis=0))


def _kinds(exponents: Array, misfits: Array) -> list[str]:
    """What each band follows, or "". A median over neighbours keeps one noisy band from splitting a phase."""
    smooth = pd.DataFrame({"exponent": exponents, "misfit": misfits})
    smooth = smooth.rolling(3, center=True).median().fillna(smooth)
    near = [
        (abs(smooth["exponent"] - power) <= BAND_TOLERANCE) & (smooth["misfit"] <= BAND_TOLERANCE)
        for power in _POWERS.values()
    ]
    return [str(kind) for kind in np.select(near, list(_POWERS), "")]


def _verdict(phases: list[Phase], levels: Array, overall: float, floor: float) -> str:
    def span(start: float, end: float) -> str:
        start, end, origin = start - floor, end - floor, " above the optimum" if floor else ""
        digits = next((d for d in range(3, 12) if number(start, d) != number(end, d)), 12)
        return f"from a loss of {number(start, digits)} to {number(end, digits)}{origin}"

    def power(exponent: float) -> str:
        return f"exponent {round(exponent, 2) + 0:.2f}"

    rates = {"rounds": "rounds (K/T)", "steps": "steps (1/T)"}
    parts = [f"{rates[p.follows]} {span(p.start, p.end)}, with {power(p.exponent)}" for p in phases]
    story = f"progress follows {', and then '.join(parts)}."
    whole = f"Over the whole range, {span(levels[0], levels[-1])}, the fit gives {power(overall)}."
    if not phases:
        return f"No phases: progress follows neither rounds nor steps for long. {whole}"
    if [follows for follows, _ in groupby(phase.follows for phase in phases)] == ["rounds", "steps"]:
        return f"Two phases: {story}"
    if (phases[0].start, phases[0].end) == (levels[0], levels[-1]):
        return f"One phase, not two: {story}"
    return f"Not the two phases, rounds and then steps: {story} {whole}"
