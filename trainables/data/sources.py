"""Every built-in source of data, by its name in a spec. A source's keyword parameters are its keys."""

from collections.abc import Callable

from . import generated
from .dataset import Data

SOURCES: dict[str, Callable[..., Data]] = {
    "hyperplane": generated.hyperplane,
    "synthetic": generated.synthetic,
    "spectrum": generated.spectrum,
}

SUFFIXES: dict[str, str] = {}
"""The source that reads a file given by its name alone."""
