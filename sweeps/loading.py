"""From a spec's `data` and `partition` to the samples and the nodes that hold them."""

import inspect
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedsweep.sweeps.components import Resolved, at, resolve
from fedsweep.sweeps.spec import Component
from fedsweep.trainables.data.dataset import Data, Samples, Task
from fedsweep.trainables.data.factories import from_factory
from fedsweep.trainables.data.partitions import from_function
from fedsweep.trainables.data.sources import SOURCES, SUFFIXES
from fedsweep.trainables.data.targets import prepare_targets
from fedsweep.trainables.errors import require
from fedsweep.trainables.federation import Federation
from fedsweep.trainables.randomness import Purpose, generator
from fedsweep.trainables.seeding import seeded


def resolve_data(component: Component) -> Resolved:
    """Every source takes `seed`, since it also drives the partition. A path stands for its reader."""
    name, arguments = component.name, dict(component.arguments)
    seed = arguments.pop("seed", 0)
    require(
        type(seed) is int and 0 <= seed < 2**32, f"data.seed: must be a whole number from 0, not {seed!r}."
    )
    if isinstance(name, str) and name.startswith("/") and ".py:" not in name:
        require(os.path.exists(name), f"data: {name}: no such file or folder.")  # noqa: PTH110
        source = "image_folder" if Path(name).is_dir() else SUFFIXES.get(Path(name).suffix.lower())
        require(source, f"data: say what {name} is, as in {{name: csv, path: ...}} or file.py:name.")
        name, arguments = source, {**arguments, "path": name}
    part = resolve(
        "data", Component.model_validate({"name": name, **arguments}), SOURCES, supplied={"seed": seed}
    )
    return replace(part, arguments={**part.arguments, "seed": seed})


def load_data(part: Resolved, task: Task, dtype: str) -> Data:
    data, arguments = part.target, dict(part.arguments)
    with seeded(arguments["seed"]), at("data"):
        if callable(data):
            if "seed" not in inspect.signature(data).parameters:
                del arguments["seed"]
            data = data(**arguments)
        data = prepare_targets(data if part.code is None else from_factory(data), task)
    # Inputs in no more precision than the model has save memory, and a cast at every step.
    narrow = data.train.x.dtype == "float64"
    return data.map(lambda each: Samples(each.x.astype(dtype, copy=False), each.y)) if narrow else data


def federate(partition: Resolved, data: Data, nodes: int, seed: int, *, equal: bool) -> Federation:
    split, rng = partial(partition.target, **partition.arguments), generator(Purpose.PARTITION, seed)
    with seeded(seed), at("partition"):
        parts = split(data, nodes, rng) if partition.code is None else from_function(split, data, nodes, rng)
    return Federation(parts, equal=equal)
