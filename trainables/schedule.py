"""Runs, and the rounds at which they are looked at. Those depend on nothing but `every`."""

import bisect

Run = tuple[float | None, int]
"""(stepsize, seed)"""

MAX_ROUNDS = 10**9

# 0, 1, 2, ... and from round 10 on about 10% apart.
_LANDMARKS = sorted({0, *(11**power // 10**power for power in range(221))})


def next_landmark(round: int) -> int:
    """Runs that have turned non-finite are dropped at these rounds, evaluated or not."""
    return _LANDMARKS[bisect.bisect_right(_LANDMARKS, round)]


def next_evaluation(round: int, every: int | None) -> int:
    return (round // every + 1) * every if every else next_landmark(round)


def is_evaluated(round: int, every: int | None) -> bool:
    return next_evaluation(round - 1, every) == round


def evaluations(rounds: int, every: int | None) -> int:
    """How many points a finished run's curve has, round 0 and the last included."""
    return 1 + (-(-rounds // every) if every else bisect.bisect_left(_LANDMARKS, rounds))
