"""Which modules are the user's own, which of them a function imports, and which have been edited."""

import dis
import functools
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_sources: dict[Path, bytes] = {}
"""What each of the user's files held when last seen, so that an edit within one process is noticed."""


def origin(name: str) -> Path | None:
    """The file or folder that `import name` would load."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            return next(
                map(Path, [spec.origin] if spec.origin else spec.submodule_search_locations or []), None
            )
    return None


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


def own_modules() -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and name == module.__name__ != "__main__" and is_own(vars(module))
    }


def own_files() -> dict[str, Path]:
    """By module's name."""
    files = {name: vars(module).get("__file__") for name, module in own_modules().items()}
    return {name: Path(file) for name, file in files.items() if file}


def remember_sources() -> None:
    for file in own_files().values():
        _sources.setdefault(file, _read(file))


def edited_among(files: Iterable[Path]) -> set[Path]:
    """Those that have changed since they were last seen."""
    now = {file: _read(file) for file in files}
    edited = {file for file, source in now.items() if _sources.get(file, source) != source}
    _sources.update(now)
    return edited


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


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
                    if _is_own_file(parts[0], str(origin(parts[0]))):
                        names += [".".join(parts[: end + 1]) for end in range(len(parts))]
                        names += [".".join([*parts, member]) for member in members.argval or ()]
    modules = []
    for name in dict.fromkeys(names):
        with suppress(ImportError):  # A plain attribute, or an import that the code may never reach.
            modules.append(importlib.import_module(name))
            remember_sources()
    return modules
