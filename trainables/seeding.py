"""Makes the user's code repeatable, even where it draws from the global generators."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from .device import CPU


@contextmanager
def seeded(seed: int, device: torch.device = CPU, *, python: bool = True) -> Iterator[None]:
    """Seeds torch's global generators, with `python` also Python's and NumPy's, and puts them back."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or torch.cuda.current_device()])
    states: list[tuple[Callable[[Any], object], Any]] = [(g.set_state, g.get_state()) for g in generators]
    for generator in generators:
        generator.manual_seed(seed)
    if python:
        states += [(random.setstate, random.getstate()), (np.random.set_state, np.random.get_state())]
        random.seed(seed)
        np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        for restore, state in states:
            restore(state)
