"""From a spec file or preset, and overrides, to plain data."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from fedsweep.trainables.errors import InputError, did_you_mean, require

COMPONENTS = ("data", "model", "loss", "problem", "partition", "algorithm")
MAX_BYTES = 2**20
MAX_ALIASES = 20


class _Loader(yaml.SafeLoader):
    """Reads numbers as people mean them (1e-2 is a number, 010 is ten), and refuses a key given twice."""

    aliases = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if re.fullmatch(r"[-+]?\d+(_\d+)*", value):
            return "!decimal"
        if re.fullmatch(r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\.inf)", value):
            return "tag:yaml.org,2002:float"
        return tag if tag.endswith(("bool", "null", "merge")) else self.DEFAULT_SCALAR_TAG

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_ALIASES:
            raise ValueError(f"more than {MAX_ALIASES} aliases")
        node = super().compose_node(parent, index)
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(str(key.value))
        return node


_Loader.add_constructor("!decimal", lambda loader, node: int(node.value))


def parse(text: str | bytes, place: str) -> Any:
    try:
        # The trip through JSON leaves only plain data: no sets, dates, bytes or cycles.
        return json.loads(json.dumps(yaml.load(text, _Loader)))
    except yaml.MarkedYAMLError as error:
        line = (
            f"line {error.problem_mark.line + 1}: " if error.problem_mark and isinstance(text, bytes) else ""
        )
        raise InputError(f"{place}: {line}not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(
            f"{place}: not readable as text ({str(error).splitlines()[0]}). Save it as UTF-8."
        ) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{place}: not plain YAML: {error}.") from None


def presets() -> dict[str, str]:
    """Each preset's text. Its first line is a comment that describes it."""
    files = resources.files("fedsweep.sweeps.presets").iterdir()
    texts = {
        file.name.removesuffix(".yaml"): file.read_text("utf-8")
        for file in files
        if file.name.endswith(".yaml")
    }
    return dict(sorted(texts.items()))


def read(source: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The spec's keys with the overrides applied, and with every path absolute."""
    raw = dict(source) if isinstance(source, Mapping) else _read_named(str(source))
    for override in overrides:
        key, equals, text = override.partition("=")
        require(
            equals and all(key.split(".")), f"{override}: write an override as key=value, as in rounds=100."
        )
        raw = _set(raw, key.strip().split("."), parse(text, override), override)
    return _anchored(raw, Path.cwd())


def _read_named(source: str) -> dict[str, Any]:
    try:
        path = Path(source).expanduser()
        if not path.is_file() and source in presets():
            return dict(parse(presets()[source], source))
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", error)
        hint = did_you_mean(source, presets())
        raise InputError(f"{source}: neither a preset nor a readable file ({reason}). {hint}") from None
    require(len(text) <= MAX_BYTES, f"{source}: a spec file may have at most 1 MiB.")
    raw = parse(text, source)
    require(
        isinstance(raw, dict),
        f"{source}: a spec is lines of `key: value`. See `fedsweep presets perceptron`.",
    )
    given = {key: value for key, value in raw.items() if value is not None}
    return _anchored({"name": path.stem, **given}, path.absolute().parent)


def _set(target: Any, keys: list[str], value: Any, override: str, parent: str = "") -> Any:
    """A copy of `target` with the value at `keys` replaced. Null removes the key."""
    if parent == "algorithm" and target is None:
        target = "local_sgd"
    if parent in COMPONENTS and (isinstance(target, str) or callable(target)):
        target = {"name": target}
    if parent in COMPONENTS and isinstance(target, list):
        return [_set(each, keys, value, override, parent) for each in target]
    require(
        target is None or isinstance(target, Mapping),
        f"{override}: {parent} is {target!r:.60}, which has no key {keys[0]}. Give all of it: {parent}=...",
    )
    changed, (key, *rest) = dict(target or {}), keys
    changed[key] = _set(changed.get(key), rest, value, override, key) if rest else value
    return {name: each for name, each in changed.items() if name != key or each is not None}


def is_path(key: object) -> bool:
    return key == "path" or str(key).endswith("_path")


def _anchored(raw: dict[str, Any], base: Path) -> dict[str, Any]:
    def absolute(path: object) -> str:
        return str(base / Path(str(path)).expanduser() if str(path).startswith("~/") else base / str(path))

    def name(text: Any, kind: str) -> Any:
        if not isinstance(text, str):
            return absolute(text) if isinstance(text, Path) else text
        file, colon, attribute = text.rpartition(":")
        if colon:
            return f"{absolute(file)}:{attribute}" if file.endswith(".py") else text
        return absolute(text) if kind == "data" and ("." in text or "/" in text) else text

    def component(value: Any, kind: str) -> Any:
        if isinstance(value, list):
            return [component(each, kind) for each in value]
        if not isinstance(value, Mapping):
            return name(value, kind)
        # The user's own function may take a URL or a model's name as its `path`.
        own = not isinstance(value.get("name"), str) or ":" in value["name"]
        paths = {
            key: absolute(each)
            for key, each in value.items()
            if is_path(key) and isinstance(each, str | int | Path)
        }
        paths = {key: path for key, path in paths.items() if not own or os.path.exists(path)}  # noqa: PTH110
        return {**value, **paths, "name": name(value.get("name"), kind)}

    return {key: component(value, key) if key in COMPONENTS else value for key, value in raw.items()}
