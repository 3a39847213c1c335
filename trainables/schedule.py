"""The rounds at which a run is looked at. They depend on nothing but `every`, so all runs share them."""

import bisect
from itertools import accumulate

MAX_ROUNDS = 10**9

# 0, 1, 2, ... and from round 20 on about 10% apart.
_LANDMARKS = list(accumulate(range(220), lambda round, _: round + max(1, round // 10), initial=0))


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
