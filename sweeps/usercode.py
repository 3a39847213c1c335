"""The user's own code: found by `file.py:name` or `package.module:name`, and sent to hosts that lack it."""

import dis
import functools
import hashlib
import importlib
import importlib.util
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fedsweep.sweeps.reading import did_you_mean
from fedsweep.trainables.errors import InputError, require

_sources: dict[Path, bytes] = {}
"""What each of the user's files held when last seen, so that an edit within one process is noticed."""


def resolve(reference: str) -> Any:
    """The object that `reference` names. An exception in the user's code propagates."""
    place, _, name = reference.rpartition(":")
    is_file = place.endswith(".py")
    require(
        name and (is_file or all(map(str.isidentifier, place.split(".")))),
        f"{reference}: write your own code as file.py:name or package.module:name.",
    )
    found = _load_file(Path(place).expanduser().resolve()) if is_file else _load_module(place)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise InputError(f"{place} defines no `{name}`. {did_you_mean(part, public)}")
        found = getattr(found, part)
    _remember_sources()
    return found


def _remember_sources() -> None:
    for file in filter(None, map(_file, _own_modules().values())):
        _sources.setdefault(file, _read(file))


def _load_file(file: Path) -> ModuleType:
    nearby = (other.name for other in file.parent.glob("*.py"))
    if not file.is_file():
        raise InputError(f"{file}: no such file. {did_you_mean(file.name, nearby)}")
    _enter(file.parent)
    root = file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    if root != file.parent:  # Relative imports need the file to be loaded as part of its package.
        _enter(root)
    name = ".".join(file.relative_to(root).with_suffix("").parts)
    if "." not in file.stem and _origin(name) == file:
        return importlib.import_module(name)
    # The plain name is taken, as by the standard library's `code`, or cannot be imported.
    name = "user_" + hashlib.sha256(bytes(file)).hexdigest()[:12]
    if name not in sys.modules:
        loader = SourceFileLoader(name, str(file))
        module = ModuleType(name)
        module.__file__ = str(file)
        sys.modules[name] = module  # Dataclasses look their module up while it runs.
        try:
            exec(loader.source_to_code(file.read_bytes(), str(file)), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _load_module(name: str) -> ModuleType:
    here = Path.cwd()
    if _provides(here, name):
        _enter(here)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        parent, _, missing = str(error.name).rpartition(".")
        folders = getattr(sys.modules.get(parent), "__path__", [here])
        nearby = [entry.stem for folder in folders for entry in Path(folder).glob("*")]
        raise InputError(
            f"{error.name}: no such module is installed, or in this folder. {did_you_mean(missing, nearby)}"
        ) from None


def _provides(folder: Path, name: str) -> bool:
    top = name.partition(".")[0]
    return (folder / f"{top}.py").is_file() or (folder / top).is_dir()


def _enter(folder: Path) -> None:
    """Make imports see `folder` first and as it is now, like a script started there."""
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    files = {name: file for name, module in _own_modules().items() if (file := _file(module))}
    now = {file: _read(file) for file in {*files.values(), *folder.glob("*.py")}}
    edited = {file for file, source in now.items() if _sources.get(file, source) != source}
    _sources.update(now)
    for file in edited:
        with suppress(OSError):  # Bytecode goes by whole seconds, and so misses a quick edit.
            Path(importlib.util.cache_from_source(str(file))).unlink()
    shadowed = {
        name.partition(".")[0]
        for name, file in files.items()
        if _provides(folder, name) and folder not in file.parents
    }
    if edited or shadowed:
        stale = {name for name, file in files.items() if file in edited or folder in file.parents}
        stale = shadowed | {name.partition(".")[0] for name in stale}
        for name in _own_modules():
            if name.partition(".")[0] in stale:
                del sys.modules[name]


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


def _origin(name: str) -> Path | None:
    """The file or folder that `import name` would load."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            return next(
                map(Path, [spec.origin] if spec.origin else spec.submodule_search_locations or []), None
            )
    return None


def _file(module: ModuleType) -> Path | None:
    return Path(file) if (file := vars(module).get("__file__")) else None


@functools.cache
def _is_own_file(name: str, file: str) -> bool:
    path = Path(file)
    return (
        name.partition(".")[0] != "fedsweep"
        and path.is_absolute()
        and path.suffix not in (".so", ".pyd")
        and not path.is_relative_to(sysconfig.get_path("stdlib"))
        and not {"site-packages", "dist-packages"} & set(path.parts)
    )


def is_own(namespace: Mapping[str, Any]) -> bool:
    """Whether these globals are the user's: a script's, a notebook's, or those of a module not installed."""
    name = str(namespace.get("__name__", "__main__"))
    file = namespace.get("__file__")
    if not file and namespace.get("__spec__") and name.partition(".")[0] in sys.modules:
        file = next(iter(namespace.get("__path__", ())), None)
    if file and name != "__main__":
        return _is_own_file(name, str(file))
    return name == "__main__" or name not in sys.modules


def _own_modules() -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and name == module.__name__ != "__main__" and is_own(vars(module))
    }


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def lazy_imports(function: FunctionType) -> list[ModuleType]:
    """The user's own modules that `function` imports in its body, with their packages, imported now."""
    names: list[str] = []
    for code in nested_code(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):
                    package = function.__globals__.get("__package__")
                    parts = importlib.util.resolve_name("." * level.argval + step.argval, package).split(".")
                    if _is_own_file(parts[0], str(_origin(parts[0]))):
                        names += [".".join(parts[: end + 1]) for end in range(len(parts))]
                        names += [".".join([*parts, member]) for member in members.argval or ()]
    modules = []
    for name in dict.fromkeys(names):
        with suppress(
            ImportError
        ):  # It is a plain attribute, or an import that the user's code may never reach.
            modules.append(importlib.import_module(name))
            _remember_sources()
    return modules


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
        added = [module for name, module in _own_modules().items() if name not in registered]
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
