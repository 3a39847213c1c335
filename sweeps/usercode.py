"""Finds the user's own code by `file.py:name` or `package.module:name`, as it is on the disk now."""

import hashlib
import importlib
import importlib.util
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from fedsweep.sweeps.own_modules import edited_among, origin, own_files, own_modules, remember_sources
from fedsweep.trainables.errors import InputError, did_you_mean, require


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
    remember_sources()
    return found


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
    if "." not in file.stem and origin(name) == file:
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
    files = own_files()
    edited = edited_among({*files.values(), *folder.glob("*.py")})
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
        for name in own_modules():
            if name.partition(".")[0] in stale:
                del sys.modules[name]
