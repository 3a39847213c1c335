"""From a checked spec to the data and the settings, each tried once, so that bad input never reaches Ray."""

import inspect
import itertools
import json
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedsweep.orchestrator.placement import Workload
from fedsweep.sweeps import fingerprint
from fedsweep.sweeps.components import Resolved, at, resolve
from fedsweep.sweeps.spec import Component, Sweep
from fedsweep.trainables.algorithms import ALGORITHMS
from fedsweep.trainables.algorithms.local_sgd import LocalSGD
from fedsweep.trainables.data import partitions
from fedsweep.trainables.data.dataset import Data
from fedsweep.trainables.data.factories import from_factory
from fedsweep.trainables.data.sources import SOURCES, SUFFIXES
from fedsweep.trainables.data.targets import prepare_targets
from fedsweep.trainables.errors import InputError, require
from fedsweep.trainables.federation import Federation
from fedsweep.trainables.losses import LOSSES
from fedsweep.trainables.problems.instances import PROBLEMS, Instance
from fedsweep.trainables.problems.problem import Constants, Problem
from fedsweep.trainables.problems.supervised import MODELS, Supervised
from fedsweep.trainables.randomness import Purpose, generator
from fedsweep.trainables.setting import Evaluation, Setting
from fedsweep.trainables.theory import Theorem

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Cell:
    """A setting, and what the sweep needs to know of it."""

    setting: Setting
    axes: dict[str, int | str]
    """Its value on every possible axis, as tables show it."""
    stepsizes: list[float | None]
    workload: Workload
    least_loss: float | None


class Assembly:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, spec = sweep, sweep.spec
        self.digests: dict[str, str] = {}
        """Of the data, each partition and the user's code, by what a message would call them."""
        self.parts: dict[str, Resolved] = {}
        self.maker, self.tried = cache(self._maker), cache(self._try)
        self.known: dict[Federation, Constants] = {}
        # Names and parameters come first, since loading the data may take a while.
        self.algorithms = [self._resolve("algorithm", each, ALGORITHMS) for each in spec.algorithm]
        self.partitions = [
            resolve("partition", each, partitions.PARTITIONS, 3) for each in spec.partition or ()
        ]
        self.instance = self._instance()
        with _seeded(0), at("data"):
            self.seed, self.data = self._load()
        self.digests["the data"] = fingerprint.of_data(self.data)
        natural = self.data.owners is not None
        self.partitions = self.partitions or [
            Resolved(name := "natural" if natural else "even", partitions.PARTITIONS[name])
        ]
        require(spec.nodes or natural, "nodes: missing. Say how many nodes share the data.")
        self.nodes = spec.nodes or [int(np.max(self.data.owners)) + 1]  # type: ignore[arg-type]
        require(spec.batch_size or self.instance.exact, "batch_size: missing. Give a number, or `full`.")
        self.batch_sizes = spec.batch_size or [None]
        require(
            not self.instance.exact or self.batch_sizes == [None],
            "batch_size: this problem has exact gradients. Remove the key.",
        )
        self.federations = {
            (each.label, n): self._federate(each, n) for each in self.partitions for n in self.nodes
        }
        self.cells: dict[str, Cell] = {}
        """By the setting's key, in the spec's order."""
        for values in itertools.product(
            self.algorithms, self.partitions, self.nodes, self.batch_sizes, spec.local_steps
        ):
            with at(f"algorithm {values[0].label}"):
                self._add(*values)

    def _resolve(self, kind: str, component: Component, builtins: dict[str, Any], given: int = 0) -> Resolved:
        self.parts[kind] = part = resolve(kind, component, builtins, given)
        if part.code is not None:
            self.digests[f"the code of {kind} {part.label if kind == 'algorithm' else part.name}"] = part.code
        return part

    def _instance(self) -> Instance:
        spec = self.sweep.spec
        if spec.problem:
            require(spec.compute == "exact", "compute: bfloat16 is for networks. Remove the key.")
            part = self._resolve("problem", spec.problem, PROBLEMS)
            with at("problem"):
                instance: Instance = part.target(**part.arguments)
            return instance
        assert spec.model and spec.loss
        model, loss = self._resolve("model", spec.model, MODELS), self._resolve("loss", spec.loss, LOSSES, 2)
        with at("loss"):
            built = loss.target(**loss.arguments) if inspect.isclass(loss.target) else loss.target
        if loss.arguments and built is loss.target:
            built = partial(built, **loss.arguments)
        make = Supervised(
            model.target, model.arguments, model.code is None, built, spec.compute == "bfloat16"
        )
        return Instance(make, task=make.task, exact=False)

    def _load(self) -> tuple[int, Data]:
        """`data.seed`, and the data."""
        component, spec = self.sweep.spec.data, self.sweep.spec
        if self.instance.data:
            require(
                not component and not spec.partition,
                "problem: it has its own data and partition. Remove them.",
            )
            nodes = len(self.instance.data.train)
            require(spec.nodes in (None, [nodes]), f"nodes: this problem has {nodes}. Remove the key.")
            return 0, self.instance.data
        if component is None:
            raise InputError("missing. This problem needs data.")
        name, arguments = component.name, dict(component.arguments)
        seed = arguments.pop("seed", 0)
        require(
            type(seed) is int and 0 <= seed < 2**32,
            f"data.seed: must be a whole number from 0, not {seed!r}.",
        )
        if isinstance(name, str) and ":" not in name and Path(name).is_absolute():
            source = "image_folder" if Path(name).is_dir() else SUFFIXES.get(Path(name).suffix.lower())
            require(source, f"{name}: say what it is, as in {{name: csv, path: ...}}.")
            name, arguments = source, {**arguments, "path": name}
        part = resolve("data", Component.model_validate({"name": name, **arguments}), SOURCES)
        self.parts["data"] = replace(part, arguments={**part.arguments, "seed": seed})
        data = part.target
        if callable(data):
            seeded = "seed" in inspect.signature(data).parameters
            with _seeded(seed):
                data = data(**(self.parts["data"] if seeded else part).arguments)
        return seed, prepare_targets(data if part.code is None else from_factory(data), self.instance.task)

    def _federate(self, partition: Resolved, nodes: int) -> Federation:
        split, rng = partial(partition.target, **partition.arguments), generator(Purpose.PARTITION, self.seed)
        with _seeded(self.seed), at("partition"):
            own = partition.code is not None
            parts = (
                partitions.from_function(split, self.data, nodes, rng)
                if own
                else split(self.data, nodes, rng)
            )
        federation = Federation(parts, equal=self.sweep.spec.weights == "equal")
        digest = fingerprint.of_code([federation.rows, federation.sizes])
        self.digests[f"the partition {partition.label} over {nodes} nodes"] = digest
        return federation

    def _maker(self, batch_size: int, cut_idle: bool) -> Callable[..., Problem]:
        hints = {"batch_size": batch_size, "cut_idle": cut_idle} if self.sweep.spec.model else {}
        return partial(self.instance.make, dtype=getattr(torch, self.sweep.spec.dtype), **hints)

    def _try(self, maker: Callable[..., Problem]) -> tuple[Problem, torch.Tensor]:
        """The problem on the CPU, and a starting model."""
        with _seeded(0), at("model" if self.sweep.spec.model else "problem"):
            problem = maker(self.data, device=CPU)
            return problem, problem.initial(0)[0]

    def _add(self, part: Resolved, partition: Resolved, nodes: int, batch_size: int | None, k: int) -> None:
        spec, federation = self.sweep.spec, self.federations[partition.label, nodes]
        is_algorithm = inspect.isclass(part.target) and issubclass(part.target, LocalSGD)
        require(is_algorithm, "must be a subclass of fedsweep.LocalSGD.")
        algorithm: LocalSGD = part.target(**part.arguments)
        samples = batch_size or int(federation.sizes.max())
        cut_idle = algorithm.ignores_idle_weights and algorithm.scheme != "II" and not spec.weight_decay
        maker, evaluation = self.maker(samples, cut_idle), Evaluation(**spec.evaluate.model_dump())
        setting = Setting(maker, federation, algorithm, k, batch_size, spec.weight_decay, evaluation)
        problem, start = self.tried(maker)
        if federation not in self.known:
            self.known[federation] = setting.constants(problem, self.data)
        known = self.known[federation]
        stepsizes: list[float | None] = [*(spec.stepsize or ())] if algorithm.has_stepsize else [None]
        if self.sweep.theorem:
            with at("stepsize"):
                theorem = Theorem(**self.sweep.theorem.model_dump(exclude_none=True)).completed(known)
                setting = replace(
                    setting, algorithm=theorem.algorithm(algorithm, federation, k), theorem=theorem
                )
            stepsizes = [float(f"{theorem.stepsize(k):.12g}")]
        workload = _workload(setting, problem, start)
        require(stepsizes, "it needs a `stepsize`: a number, a list or {start, stop, step}.")
        require(
            algorithm.has_stepsize or not spec.stepsize, "it has no stepsize. Remove the key (stepsize=null)."
        )
        axes = {
            "algorithm": part.label,
            "partition": partition.label,
            "nodes": nodes,
            "batch_size": batch_size or "full",
        }
        key = json.dumps([part.plain, partition.plain, nodes, batch_size, k], sort_keys=True)
        key = fingerprint.of_code(key)
        require(key not in self.cells, "this setting is listed twice.")
        self.cells[key] = Cell(setting, {**axes, "local_steps": k}, stepsizes, workload, known.least)

    def resolved(self) -> dict[str, Any]:
        """The spec in JSON's types, with every default filled in."""
        sweep, spec = self.sweep, self.sweep.spec
        several = {
            "algorithm": [each.plain for each in self.algorithms],
            "partition": [each.plain for each in self.partitions],
            "nodes": self.nodes,
            "batch_size": [size or "full" for size in self.batch_sizes],
        }
        return {
            **spec.model_dump(exclude={"data", "model", "loss", "problem", *several}),
            **{kind: part.plain for kind, part in self.parts.items()},
            **{axis: values if axis in sweep.axes else values[0] for axis, values in several.items()},  # type: ignore[index]
            **({"stepsize": sweep.theorem.model_dump()} if sweep.theorem else {}),
            **({"stepsize_range": sweep.grid.model_dump()} if sweep.grid else {}),
        }


def _workload(setting: Setting, problem: Problem, start: torch.Tensor) -> Workload:
    algorithm, federation = replace(setting.algorithm), setting.federation
    algorithm.prepare(problem, federation, setting.local_steps)
    model = start[None]
    server, node = (
        sum(each.nbytes for each in state(model).values())
        for state in (algorithm.server_state, algorithm.node_state)
    )
    held = federation.sizes[federation.sizes > 0]
    return Workload(
        nodes=len(federation),
        busy_nodes=min(len(held), algorithm.drawn or len(held)),
        local_steps=setting.local_steps,
        step_flops=problem.flops * (setting.batch_size or float(held.mean())),
        lanes=problem.lanes,
        model_bytes=model.nbytes,
        server_bytes=server + problem.parameters * problem.dtype.itemsize,
        node_bytes=node,
    )


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Makes the user's code repeatable even if it draws from the global generators, and restores those."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        for seed_with in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed_with(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
