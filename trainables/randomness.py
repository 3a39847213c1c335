"""Randomness as a function of (seed, purpose, node, step).

No generator has a state, so a draw cannot depend on the stepsize, K, placement or a resume. NumPy's
generators serve one stream a call; a SplitMix64 hash serves every node and step of a round at once.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Purpose(IntEnum):
    MINIBATCH = 1
    PARTICIPATION = 2
    LAYERS = 3
    EVALUATION = 4
    PARTITION = 5


def keys(purpose: Purpose, *coordinates: ArrayLike) -> NDArray[np.uint64]:
    """64 random bits for each point of the broadcast coordinates."""
    state = np.array([purpose], np.uint64)
    for coordinate in coordinates:
        state = (state + np.asarray(coordinate, np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def generator(purpose: Purpose, *coordinates: int) -> np.random.Generator:
    return np.random.default_rng([purpose, *coordinates])
