"""Digests of the user's code and data. A sweep resumes only while they stay the same.

Code is digested as bytecode plus every value of the user's that it reaches. That needs no source file, and
ignores comments, docstrings, line numbers and whatever else the file holds. Libraries count by name.
"""

import copyreg
import dis
import functools
import hashlib
import logging
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from fedsweep.sweeps.own_modules import is_own, lazy_imports, nested_code
from fedsweep.trainables.data.dataset import Data

_PLAIN = (type(None), bool, int, float, complex, bytes)
_DESCRIPTORS = (classmethod, staticmethod, property)


def of_code(obj: object) -> str:
    """The digest of a function, class, partial or callable instance. Take it before calling `obj`."""
    return _digest(_Walk().describe(obj))


def of_data(data: Data) -> str:
    test = (None, None) if data.test is None else (data.test.x, data.test.y)
    arrays = (data.train.x, data.train.y, *test, data.owners, *(data.standardize or ()))
    return _digest([None if array is None else _array(array) for array in arrays])


def of_files(path: Path) -> str:
    """The digest of a file, or of the files under a folder."""
    digests = []
    for file in sorted(filter(Path.is_file, [path, *path.rglob("*")])):
        with file.open("rb") as content:
            digests.append((str(file.relative_to(path)), hashlib.file_digest(content, "sha256").hexdigest()))
    return _digest(digests)


def _digest(description: object) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:16]


def _array(array: np.ndarray[Any, Any]) -> object:
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return str(array.dtype), array.shape, hashlib.sha256(content.data).hexdigest()


def _name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def _is_own_class(cls: type) -> bool:
    if cls.__module__ == "builtins":  # Also the module of a class that `exec` made in bare globals.
        return any(isinstance(member, FunctionType) for member in vars(cls).values())
    module = sys.modules.get(cls.__module__)
    return module is None or is_own(vars(module))


class _Walk:
    """Describes objects as nested lists of plain values, each object once."""

    def __init__(self) -> None:
        self.seen: dict[object, tuple[int, object]] = {}
        """Each object's place in the walk. Holding the object keeps its id from being reused."""
        self.folder = ""
        """The folder of the function in hand. Paths count from there, so that a project can move."""

    def describe(self, value: Any) -> object:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is str or isinstance(value, PurePath):
            return str(value).removeprefix(self.folder)
        if kind is tuple:
            return tuple(map(self.describe, value))
        if isinstance(value, set | frozenset):
            return "set", sorted(map(self._aside, value))
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, ModuleType):
            return self._module(value, ())
        if isinstance(value, type) and not _is_own_class(value):
            return _name(value)
        return self._met(id(value), value) or self._content(value)

    def _met(self, key: object, value: object) -> object:
        if key in self.seen:
            return "again", self.seen[key][0]
        self.seen[key] = len(self.seen), value
        return None

    def _aside(self, value: object) -> str:
        """A digest that leaves no trace on the walk: a set's order differs between processes."""
        if type(value) is str or type(value) in _PLAIN:
            return ascii(value)
        walk = _Walk()
        walk.seen, walk.folder = dict(self.seen), self.folder
        return _digest(walk.describe(value))

    def _content(self, value: Any) -> object:
        torch = sys.modules.get("torch")
        if type(value) is list:
            return list(map(self.describe, value))
        if type(value) in (dict, MappingProxyType):
            return "dict", list(map(self.describe, value.items()))
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return _array(value)
        if torch and isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            content = value.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8).numpy()
            return str(value.dtype), tuple(value.shape), value.requires_grad, _array(content)
        if isinstance(value, property):
            return self.describe((value.fget, value.fset))
        if isinstance(value, functools.cached_property):
            return self.describe(value.func)
        if isinstance(value, classmethod | staticmethod | functools._lru_cache_wrapper):
            return self.describe((type(value), value.__wrapped__))
        return self._instance(value)

    def _instance(self, value: Any) -> object:
        """Whatever a pickle would hold."""
        kind = type(value)
        library = {} if _is_own_class(kind) else vars(sys.modules[kind.__module__])
        aliases = [name for name, other in library.items() if other is value]
        # A library's own instance, such as the generator behind `random.shuffle`, differs in each process.
        if isinstance(value, logging.Logger) or aliases:
            return _name(kind), sorted(aliases)[:1]
        try:
            reduce = copyreg.dispatch_table.get(kind)
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # Files, locks and the like have nothing that lasts.
            return self.describe(kind)
        if isinstance(parts, str):
            return _name(kind), getattr(value, "__module__", None), parts
        return self.describe((*parts[:3], *(list(items or ()) for items in parts[3:5])))

    def _class(self, cls: type) -> object:
        # Python and libraries add dunder data to a class as it is used, some of it with addresses inside.
        members = [
            name
            for name, member in vars(cls).items()
            if not name.startswith("__")
            or isinstance(member, (FunctionType, *_DESCRIPTORS))
            or name == "__pydantic_fields__"
        ]
        return cls.__name__, self.describe((type(cls), cls.__bases__)), self._members(vars(cls), members, ())

    def _function(self, function: FunctionType) -> object:
        code, scope = function.__code__, function.__globals__
        cells = [_cell(cell) for cell in function.__closure__ or ()]
        if not is_own(scope):  # A library's decorator may hold the user's function in its closure.
            held = cells if "<locals>" in code.co_qualname else []
            return scope.get("__name__"), code.co_qualname, self.describe(held)
        outer, self.folder = self.folder, str(Path(scope["__file__"]).parent) if "__file__" in scope else ""
        steps = [step for part in nested_code(code) for step in dis.get_instructions(part)]
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        names = {name for part in nested_code(code) for name in part.co_names}
        description = (
            self.describe((code, function.__defaults__, function.__kwdefaults__, vars(function), cells)),
            self._members(
                scope, _public(scope) if "globals" in used else used - {"__file__", "__name__"}, names
            ),
            [self._module(module, names) for module in lazy_imports(function)],
        )
        self.folder = outer
        return description

    def _code(self, code: CodeType) -> object:
        steps: list[object] = []
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME" and step.argval in ("__doc__", "__firstlineno__"):
                steps.pop()
            elif step.opcode in dis.hasconst and step.arg is not None:
                steps.append((step.opname, self.describe(code.co_consts[step.arg])))
            else:
                steps.append((step.opname, step.arg, step.argrepr))
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return arguments, code.co_argcount, code.co_exceptiontable, steps

    def _module(self, module: ModuleType, names: Iterable[str]) -> object:
        """The members that code with these `names` can reach, or all of them where that cannot be told."""
        scope = vars(module)
        if not is_own(scope):
            return module.__name__
        wanted = set(names) & set(_public(scope))
        if not wanted or "getattr" in names:
            wanted = set(_public(scope))
        return self._met((id(module), frozenset(wanted)), module) or self._members(scope, wanted, names)

    def _members(self, scope: Mapping[str, Any], wanted: Iterable[str], names: Iterable[str]) -> object:
        members = [(name, scope[name]) for name in sorted(wanted) if name in scope]
        return [
            (name, self._module(value, names) if isinstance(value, ModuleType) else self.describe(value))
            for name, value in members
        ]


def _public(scope: Mapping[str, Any]) -> list[str]:
    return [name for name in scope if not name.startswith("__")]


def _cell(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None
