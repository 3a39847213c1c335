"""From a component of a spec to the function or class that it names, with checked arguments."""

import inspect
import os
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, create_model

from fedsweep.sweeps import fingerprint, usercode
from fedsweep.sweeps.reading import is_path
from fedsweep.sweeps.spec import Component
from fedsweep.sweeps.validation import check
from fedsweep.trainables.errors import InputError, did_you_mean, require, user_traceback

LEADING = {"loss": 2, "partition": 3}
"""How many arguments fedsweep itself passes to the user's own function."""


@dataclass(frozen=True)
class Resolved:
    name: str
    target: Any
    arguments: dict[str, Any] = field(default_factory=dict)
    """With defaults filled in, for a built-in."""
    defaults: dict[str, Any] = field(default_factory=dict)
    given: tuple[str, ...] = ()
    """The arguments that the spec names."""
    files: dict[str, str] = field(default_factory=dict)
    """The paths among them by their name and content, which stay the same when a project moves."""
    code: str | None = None
    """The digest of the user's own code. None for a built-in."""

    @cached_property
    def plain(self) -> dict[str, Any]:
        """As a spec would say it, in JSON's types."""
        return {
            "name": self.name,
            **{key: _plain(value) for key, value in (self.arguments | self.files).items()},
        }

    @cached_property
    def essence(self) -> dict[str, Any]:
        """`plain` without the defaults, so that it stays the same when a release adds a parameter."""
        same = {
            key
            for key, value in self.defaults.items()
            if value is not ... and _plain(value) == self.plain[key]
        }
        return {key: value for key, value in self.plain.items() if key not in same}

    @cached_property
    def label(self) -> str:
        shown = [f"{key}={_short(value)}" for key, value in self.plain.items() if key in self.given]
        return f"{self.name}({', '.join(shown)})" if shown else self.name


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    return str(value) if isinstance(value, Path) else f"{type(value).__name__} {fingerprint.of_code(value)}"


def _short(value: Any) -> str:
    return str(value) if len(str(value)) <= 40 else f"#{fingerprint.of_code(value)[:8]}"


def resolve(
    kind: str, component: Component, builtins: Mapping[str, Any], supplied: Mapping[str, Any] | None = None
) -> Resolved:
    """`supplied` are keyword arguments that the user's own function gets if it has such parameters."""
    name, arguments = component.name, component.arguments
    if isinstance(name, str) and ":" not in name:
        own = "" if kind == "problem" else " Your own code is written file.py:name."
        require(name in builtins, f"{kind}: {name} is unknown. {did_you_mean(name, builtins)}{own}")
        return _builtin(kind, name, builtins[name], arguments)
    require(kind != "problem", "problem: takes a built-in's name. For your own, give data, model and loss.")
    if isinstance(name, str):
        with at(kind):
            target = usercode.resolve(name)
        place, _, attribute = name.rpartition(":")
        name = f"{Path(place).name}:{attribute}"  # The folder may move, and on a cluster it does.
    else:
        target, name = name, getattr(name, "__name__", type(name).__name__)
    if not callable(target):
        require(kind in ("data", "algorithm"), f"{kind}: {name} is not a function or class.")
        require(not arguments, f"{kind}: {name} is an object, so it takes no parameters.")
        if kind == "algorithm" and is_dataclass(target):
            return resolve(kind, _as_component(target), builtins)
        return Resolved(name, target, code="")
    _check_call(kind, name, target, arguments, supplied or {})
    if kind == "data":  # The data itself is digested.
        return Resolved(name, target, arguments, code="")
    paths = {key: Path(value) for key, value in arguments.items() if is_path(key) and _exists(value)}
    files = {key: f"{path.name} #{fingerprint.of_files(path)[:8]}" for key, path in paths.items()}
    return Resolved(
        name, target, arguments, given=tuple(arguments), files=files, code=fingerprint.of_code(target)
    )


def _exists(path: object) -> bool:
    return isinstance(path, str | Path) and os.path.exists(path)  # noqa: PTH110


def _as_component(algorithm: Any) -> Component:
    values = {each.name: getattr(algorithm, each.name) for each in fields(algorithm)}
    changed = {
        each.name: values[each.name] for each in fields(algorithm) if values[each.name] != each.default
    }
    return Component.model_validate({"name": type(algorithm), **changed})


def _builtin(kind: str, name: str, target: Callable[..., Any], arguments: dict[str, Any]) -> Resolved:
    """A built-in's keyword parameters are its keys in a spec, and their annotations are its schema."""
    hints = typing.get_type_hints(target)
    parameters = [
        each for each in inspect.signature(target).parameters.values() if each.kind is each.KEYWORD_ONLY
    ]
    defaults = {each.name: ... if each.default is each.empty else each.default for each in parameters}
    schema: dict[str, Any] = {key: (hints[key], default) for key, default in defaults.items()}
    config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )
    values = dict(check(create_model(name, __config__=config, **schema), arguments, kind))
    for key, value in values.items():
        require(not isinstance(value, int) or abs(value) < 2**53, f"{kind}.{key}: is too large.")
    return Resolved(name, target, values, defaults, tuple(arguments))


def _check_call(
    kind: str, name: str, target: Any, arguments: dict[str, Any], supplied: Mapping[str, Any]
) -> None:
    given = 0 if inspect.isclass(target) else LEADING.get(kind, 0)
    try:
        signature = inspect.signature(target)
    except ValueError:  # A function written in C has none.
        return
    try:
        if hasattr(target, "forward") and not inspect.isclass(target):
            require(not arguments, f"{kind}: {name} is an object, so it takes no parameters.")
        else:
            wanted = {key: value for key, value in supplied.items() if key in signature.parameters}
            signature.bind(*[None] * given, **arguments, **wanted)
    except TypeError as error:
        unknown = [key for key in arguments if key not in signature.parameters]
        hint = did_you_mean(unknown[0], list(signature.parameters)[given:]) if unknown else ""
        raise InputError(f"{kind}: {name} cannot be called so: {error}. {hint}".strip()) from None


@contextmanager
def at(place: str) -> Iterator[None]:
    """Says where an InputError arose, and makes an exception in the user's code one, with its traceback."""
    try:
        yield
    except InputError as error:
        named = re.match(r"(data|model|loss|partition|problem)[:.]", str(error))
        raise InputError(str(error) if named else f"{place}: {error}") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"{place}: trying it raised an error.\n{user_traceback(error)}") from error
