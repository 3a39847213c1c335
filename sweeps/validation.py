"""pydantic's errors, reworded for the person who typed the spec."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fedsweep.trainables.errors import InputError, did_you_mean

Model = TypeVar("Model", bound=BaseModel)


def check(model: type[Model], raw: Any, prefix: str = "") -> Model:
    """Validates, and says what is wrong as `key: cause`. A misspelt key comes first: it explains the rest."""
    try:
        return model.model_validate(raw)
    except ValidationError as errors:
        error = min(errors.errors(), key=lambda each: each["type"] != "extra_forbidden")
    keys = [part for part in error["loc"] if isinstance(part, str)]
    if error["type"] == "extra_forbidden":
        owner: Any = model if len(keys) == 1 else model.model_fields[keys[0]].annotation
        cause = f"unknown key. {did_you_mean(keys[-1], getattr(owner, 'model_fields', ()))}"
    elif error["type"] == "missing":
        cause = "missing. Add it."
    elif error["type"] == "value_error":
        cause = error["msg"].removeprefix("Value error, ")
    elif error["type"] == "model_type":
        cause = f"must be a mapping of keys and values, not {error['input']!r:.60}."
    else:
        cause = f"{error['msg'].replace('Input should', 'must', 1)}, not {error['input']!r:.60}."
    place = ".".join(filter(None, [prefix, *keys]))
    raise InputError(f"{place}: {cause}" if place else cause)
