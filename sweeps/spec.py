"""The spec: its keys, their types and their limits. What needs torch to check is in `components.py`."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fedsweep.sweeps.reading import read
from fedsweep.sweeps.validation import check
from fedsweep.trainables.errors import InputError
from fedsweep.trainables.schedule import MAX_ROUNDS, evaluations

AXES = ("algorithm", "partition", "nodes", "batch_size", "local_steps")
MAX_RUNS = 100_000
MAX_SETTINGS = 1_000
MAX_POINTS = 20_000_000

T = TypeVar("T")


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _listed(value: Any) -> list[Any]:
    values = [
        each.item() if hasattr(each, "item") else each for each in (value if _is_list(value) else [value])
    ]
    if not values:
        raise ValueError("the list is empty. Give at least one value")
    return values


def _distinct(values: list[T]) -> list[T]:
    seen = set()
    for value in values:
        if repr(value) in seen:
            raise ValueError(f"{value} is listed twice")
        seen.add(repr(value))
    return values


def _none_if(word: str) -> BeforeValidator:
    def convert(value: Any) -> Any:
        if isinstance(value, str) and value != word and not value[:1].isdigit():
            raise ValueError(f"must be a number or `{word}`, not {value!r:.60}")
        return None if value == word else value

    return BeforeValidator(convert)


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_truth_value)]
Positive = Annotated[Number, Field(gt=0)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_no_truth_value)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_truth_value)]
Seed = Annotated[Whole, Field(lt=2**32)]
# 15 digits are all that a person types, and they turn a computed 0.07000000000000001 into 0.07.
Stepsize = Annotated[Number, Field(ge=1e-30, le=1e30), AfterValidator(lambda value: float(f"{value:.15g}"))]
Several = Annotated[list[T], BeforeValidator(_listed), AfterValidator(_distinct)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Component(Section):
    """A built-in's name, `file.py:name`, `package.module:name` or a callable, with its arguments."""

    name: Any
    arguments: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _split(cls, value: Any) -> dict[str, Any]:
        arguments = dict(value) if isinstance(value, Mapping) else {"name": value}
        name = arguments.pop("name", None)
        if name is None or isinstance(name, int | float | list | Mapping):
            raise ValueError("give a name, or a mapping with `name` and its parameters")
        return {"name": name, "arguments": arguments}

    def __str__(self) -> str:
        return str(self.name)


class Range(Section):
    start: Stepsize
    stop: Stepsize
    step: Stepsize

    def values(self) -> list[float]:
        start, stop, step = (Decimal(str(value)) for value in (self.start, self.stop, self.step))
        count = math.floor((stop - start) / step) + 1
        if not 1 <= count <= MAX_RUNS:
            cause = (
                "the grid is empty: stop is below start" if count < 1 else f"more than {MAX_RUNS:,} values"
            )
            raise ValueError(f"stepsize: {cause}")
        return [float(start + place * step) for place in range(count)]


class FromTheorem(Section):
    theorem: Literal["strongly_convex", "convex", "non_convex", "fedavg"]
    L: Stepsize | None = None
    mu: Stepsize | None = None
    rho: Stepsize | None = None
    c: Annotated[Number, Field(ge=0, le=1)] = 0.0


class Evaluate(Section):
    every: Count | None = None
    samples: Count | None = None
    drift: bool = False
    gradient_norm: bool = False


class Placement(Section):
    nodes_per_actor: Annotated[Count | None, _none_if("auto")] = None
    stepsizes_per_trial: Annotated[Count | None, _none_if("auto")] = None
    gpus_per_actor: Annotated[Annotated[Number, Field(ge=0, le=1)] | None, _none_if("auto")] = None

    @model_validator(mode="after")
    def _packs(self) -> Self:
        share = self.gpus_per_actor
        if share and (share < 0.01 or abs(round(1 / share) * share - 1) > 0.011):
            raise ValueError("gpus_per_actor must be 0 or 1/k, such as 1, 0.5 or 0.25, and at least 0.01")
        return self


class Recovery(Section):
    checkpoint_seconds: Positive = 30
    patience_seconds: Annotated[Number, Field(ge=1)] = 30


class Spec(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)] = "sweep"
    data: Component | None = None
    model: Component | None = None
    loss: Component | None = None
    problem: Component | None = None
    nodes: Several[Annotated[Count, Field(le=1_000_000)]] | None = None
    partition: Several[Component] | None = None
    algorithm: Several[Component] = [Component.model_validate("local_sgd")]
    weights: Literal["size", "equal"] = "size"
    weight_decay: Annotated[Number, Field(ge=0, le=1e30)] = 0.0
    rounds: Annotated[Count, Field(le=MAX_ROUNDS)]
    batch_size: Several[Annotated[Annotated[Count, Field(le=65_536)] | None, _none_if("full")]] | None = None
    local_steps: Several[Annotated[Count, Field(le=1_000_000)]] = [1, 2, 5, 10, 20]
    stepsize: Several[Stepsize] | None = None
    seeds: Several[Seed] = [0, 1, 2]
    dtype: Literal["float32", "float64"] = "float32"
    compute: Literal["exact", "bfloat16"] = "exact"
    evaluate: Evaluate = Evaluate()
    target_loss: Number | None = None
    placement: Placement = Placement()
    recovery: Recovery = Recovery()

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.problem and (self.model or self.loss):
            raise ValueError(
                "`problem` stands in for `model` and `loss`. Remove it, or them (model=null loss=null)"
            )
        for key in () if self.problem else ("data", "model", "loss"):
            if getattr(self, key) is None:
                raise ValueError(f"{key}: missing. Give data, model and loss, or a problem")
        if self.compute == "bfloat16" and self.dtype != "float32":
            raise ValueError("compute: bfloat16 works on float32 weights. Remove it, or `dtype`")
        if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", self.name) or not self.name.strip(". "):
            raise ValueError("name: must be one line of text, and not only dots")
        settings = math.prod(len(getattr(self, axis) or [0]) for axis in AXES)
        runs = settings * len(self.stepsize or [0]) * len(self.seeds)
        for count, most, what, cure in (
            (settings, MAX_SETTINGS, "settings", "Shorten a list"),
            (runs, MAX_RUNS, "runs", "Use a coarser stepsize grid, or fewer settings or seeds"),
            (
                runs * evaluations(self.rounds, self.evaluate.every),
                MAX_POINTS,
                "points",
                "Raise evaluate.every",
            ),
        ):
            if count > most:
                raise ValueError(f"the sweep has {count:,} {what}, and the limit is {most:,}. {cure}")
        return self


class Sweep(Section):
    """A checked spec, and what its form said besides."""

    spec: Spec
    axes: list[str]
    """The keys that were given as lists, and `local_steps`."""
    grid: Range | None = None
    theorem: FromTheorem | None = None


def load(source: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Sweep:
    raw = read(source, overrides)
    place = "spec" if isinstance(source, Mapping) else str(source)
    axes = [axis for axis in AXES if axis == "local_steps" or _is_list(raw.get(axis))]
    grid = theorem = None
    try:
        if isinstance(stepsize := raw.get("stepsize"), Mapping) and "theorem" in stepsize:
            theorem, raw["stepsize"] = check(FromTheorem, stepsize, "stepsize"), None
        elif isinstance(stepsize, Mapping):
            grid = check(Range, stepsize, "stepsize")
            raw["stepsize"] = grid.values()
        return Sweep(spec=check(Spec, raw), axes=axes, grid=grid, theorem=theorem)
    except (InputError, ValueError) as error:
        cause = str(error).rstrip(".")
        raise InputError(f"{place}: {cause}{'' if cause.endswith('?') else '.'}") from None
