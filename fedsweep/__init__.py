"""Stepsize sweeps for Local SGD and federated averaging. Names load on first use, to keep start-up quick."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedsweep.sweeps.api import Outcome, load, run
    from fedsweep.trainables.algorithms.local_sgd import Local, LocalSGD
    from fedsweep.trainables.errors import InputError

# In a checkout this folder lacks the subpackages, and must not hide those of an installed copy.
__path__ = extend_path(__path__, __name__)
__all__ = ["InputError", "Local", "LocalSGD", "Outcome", "load", "run"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'fedsweep' has no attribute {name!r}")
    homes = {
        "InputError": "trainables.errors",
        **dict.fromkeys(["Local", "LocalSGD"], "trainables.algorithms.local_sgd"),
    }
    return getattr(import_module(f"fedsweep.{homes.get(name, 'sweeps.api')}"), name)
