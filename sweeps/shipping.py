"""Pickles the user's own code by value, for hosts that lack its files."""

import functools
import io
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any

from fedsweep.sweeps.own_modules import is_own, lazy_imports, own_modules
from fedsweep.trainables.errors import InputError


def dumps(obj: object) -> bytes:
    """A pickle that holds the user's own modules by value, so that `pickle.loads` needs none of the files."""
    from ray import cloudpickle

    needed: dict[str, ModuleType] = {}
    base: Any = cloudpickle.CloudPickler

    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, FunctionType) and is_own(value.__globals__):
                needed.update((module.__name__, module) for module in lazy_imports(value))
            return _reduce(value) or super().reducer_override(value)

    while True:  # Pickling discovers the modules that functions import, and those may import more.
        modules = dict(needed)
        registered = cloudpickle.list_registry_pickle_by_value()
        added = [module for name, module in own_modules().items() if name not in registered]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            Pickler(buffer := io.BytesIO()).dump(_Parcel(obj, modules))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"Your code cannot be sent to the workers: {error}. Create open files, locks and the like "
                "inside the function that uses them, not at the top of a file."
            ) from error
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
        if modules.keys() == needed.keys():
            return buffer.getvalue()


def _reduce(value: Any) -> Any:
    """What cloudpickle cannot send by value: modules that import each other, and cached functions."""
    if type(value) is ModuleType and is_own(vars(value)):
        local = ("__builtins__", "__loader__", "__spec__")
        return _new_module, (value.__name__,), {k: v for k, v in vars(value).items() if k not in local}
    if isinstance(value, functools.cached_property):
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    if isinstance(value, functools._lru_cache_wrapper) and is_own(
        getattr(value.__wrapped__, "__globals__", {})
    ):
        return _new_cache, (value.__wrapped__, value.cache_parameters())
    return None


def _new_module(name: str) -> ModuleType:
    return ModuleType(name)


def _new_cache(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Parcel:
    """Unpickles as its content, and makes `modules` importable."""

    def __init__(self, content: object, modules: dict[str, ModuleType]) -> None:
        self.parts = content, modules

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self.parts


def _unpack(content: object, modules: dict[str, ModuleType]) -> object:
    sys.modules.update(modules)
    return content
