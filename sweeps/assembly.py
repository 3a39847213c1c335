"""From a checked spec to its settings, each tried once here, so that bad input never reaches Ray."""

import hashlib
import inspect
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from fedsweep.orchestrator.placement import Workload
from fedsweep.sweeps import fingerprint
from fedsweep.sweeps.components import Resolved, at, resolve
from fedsweep.sweeps.loading import federate, load_data, resolve_data
from fedsweep.sweeps.spec import AXES, Spec, Sweep
from fedsweep.trainables.algorithms import ALGORITHMS
from fedsweep.trainables.algorithms.local_sgd import LocalSGD
from fedsweep.trainables.data.partitions import PARTITIONS
from fedsweep.trainables.device import CPU
from fedsweep.trainables.errors import require
from fedsweep.trainables.federation import Federation
from fedsweep.trainables.losses import LOSSES
from fedsweep.trainables.problems.instances import PROBLEMS, Instance
from fedsweep.trainables.problems.problem import Constants, Problem
from fedsweep.trainables.problems.supervised import MODELS, Supervised
from fedsweep.trainables.seeding import seeded
from fedsweep.trainables.setting import Evaluation, Setting
from fedsweep.trainables.theory import Theorem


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
        # Names and parameters are checked first, since loading the data may take a while.
        single = {
            "model": (spec.model, MODELS),
            "loss": (spec.loss, LOSSES),
            "problem": (spec.problem, PROBLEMS),
        }
        self.parts = {kind: resolve(kind, given, known) for kind, (given, known) in single.items() if given}  # type: ignore[arg-type]
        self.algorithms = [resolve("algorithm", each, ALGORITHMS) for each in spec.algorithm]
        self.partitions = [resolve("partition", each, PARTITIONS) for each in spec.partition or ()]
        self.instance = _instance(spec, self.parts)
        self.batch_sizes = spec.batch_size or [None]
        if self.instance.data:
            self.data, seed = self.instance.data, 0
        else:
            assert spec.data
            self.parts["data"] = source = resolve_data(spec.data)
            self.data, seed = load_data(source, self.instance.task, spec.dtype), source.arguments["seed"]

        owners = self.data.owners
        require(spec.nodes or owners is not None, "nodes: missing. Say how many nodes share the data.")
        self.nodes = spec.nodes or [0 if owners is None else int(owners.max()) + 1]
        default = "even" if owners is None else "natural"
        self.partitions = self.partitions or [Resolved(default, PARTITIONS[default])]
        self.federations = {
            (partition.label, nodes): federate(
                partition, self.data, nodes, seed, equal=spec.weights == "equal"
            )
            for partition, nodes in itertools.product(self.partitions, self.nodes)
        }

        self._problem, self._known = cache(self._try), dict[Federation, Constants]()
        self.cells: dict[str, Cell] = {}
        """By the setting's key, in the spec's order."""
        axes = self.algorithms, self.partitions, self.nodes, self.batch_sizes, spec.local_steps
        for algorithm, partition, nodes, batch_size, k in itertools.product(*axes):
            identity = json.dumps(
                [algorithm.essence, partition.essence, nodes, batch_size, k], sort_keys=True
            )
            key = hashlib.sha256(identity.encode()).hexdigest()[:16]
            require(key not in self.cells, f"{algorithm.label} with {partition.label} is listed twice.")
            labels = algorithm.label, partition.label, nodes, batch_size or "full", k
            with at(f"algorithm {algorithm.label}"):
                self.cells[key] = self._cell(algorithm, batch_size, dict(zip(AXES, labels, strict=True)))

    def _try(self, batch_size: int, cut_idle: bool) -> tuple[Callable[..., Problem], Problem, Tensor]:
        """What makes the problem on an actor, the problem on this CPU, and a starting model."""
        spec = self.sweep.spec
        hints = {"batch_size": batch_size, "cut_idle": cut_idle} if spec.model else {}
        make = partial(self.instance.make, dtype=getattr(torch, spec.dtype), **hints)
        with seeded(0), at("model" if spec.model else "problem"):
            problem = make(self.data, device=CPU)
            return make, problem, problem.initial(0)[0]

    def _cell(self, part: Resolved, batch_size: int | None, axes: dict[str, Any]) -> Cell:
        spec, k = self.sweep.spec, axes["local_steps"]
        federation = self.federations[axes["partition"], axes["nodes"]]
        is_algorithm = inspect.isclass(part.target) and issubclass(part.target, LocalSGD)
        require(is_algorithm, "must be a subclass of fedsweep.LocalSGD.")
        algorithm: LocalSGD = part.target(**part.arguments)
        # Weight decay and scheme II shrink every weight, also one without a gradient.
        cut_idle = algorithm.ignores_idle_weights and algorithm.scheme != "II" and not spec.weight_decay
        make, problem, start = self._problem(batch_size or int(federation.sizes.max()), cut_idle)
        evaluation = Evaluation(**spec.evaluate.model_dump())
        setting = Setting(make, federation, algorithm, k, batch_size, spec.weight_decay, evaluation)
        if federation not in self._known:
            self._known[federation] = setting.constants(problem, self.data)
        known, stepsizes = self._known[federation], list[float | None](spec.stepsize or ())
        if self.sweep.theorem:
            with at("stepsize"):
                theorem = Theorem(**self.sweep.theorem.model_dump(exclude_none=True)).completed(known)
                setting = replace(
                    setting, algorithm=theorem.algorithm(algorithm, federation, k), theorem=theorem
                )
            stepsizes = [float(f"{theorem.stepsize(k):.12g}")]
        workload = _workload(setting, problem, start)
        if algorithm.has_stepsize:
            require(stepsizes, "it needs a `stepsize`: a number, a list or {start, stop, step}.")
        else:
            require(
                not stepsizes and not spec.weight_decay,
                "it takes no stepsize or weight_decay. Remove the key.",
            )
        return Cell(setting, axes, stepsizes or [None], workload, known.least)

    def digests(self) -> dict[str, str]:
        """Of all that results depend on besides the spec's text, by what a message would call it."""
        digests = {"the data": fingerprint.of_data(self.data)}
        for (label, nodes), federation in self.federations.items():
            digests[f"the partition {label} of {nodes} nodes"] = fingerprint.of_code(
                [federation.rows, federation.sizes]
            )
        coded = [(kind, part) for kind, part in self.parts.items() if kind != "data"]
        for kind, part in coded + [("algorithm", part) for part in self.algorithms]:
            if part.code is not None:
                digests[f"the code of the {kind} {part.name}"] = part.code
        return digests

    def resolved(self) -> dict[str, Any]:
        """The spec in JSON's types, with every default filled in."""
        sweep = self.sweep
        several: dict[str, list[Any]] = {
            "algorithm": [each.plain for each in self.algorithms],
            "partition": [each.plain for each in self.partitions],
            "nodes": self.nodes,
            "batch_size": [size or "full" for size in self.batch_sizes],
        }
        return {
            **sweep.spec.model_dump(exclude={"data", "model", "loss", "problem", *several}),
            **{kind: part.plain for kind, part in self.parts.items()},
            **{axis: values if axis in sweep.axes else values[0] for axis, values in several.items()},
            **({"stepsize": sweep.theorem.model_dump()} if sweep.theorem else {}),
            **({"stepsize_range": sweep.grid.model_dump()} if sweep.grid else {}),
        }


def _instance(spec: Spec, parts: dict[str, Resolved]) -> Instance:
    instance: Instance
    if problem := parts.get("problem"):
        require(spec.compute == "exact", "compute: bfloat16 is for networks. Remove the key.")
        with at("problem"):
            instance = problem.target(**problem.arguments)
    else:
        model, loss = parts["model"], parts["loss"]
        with at("loss"):
            built: Any = loss.target(**loss.arguments) if inspect.isclass(loss.target) else loss.target
        if loss.arguments and built is loss.target:
            built = partial(built, **loss.arguments)
        make = Supervised(
            model.target, model.arguments, model.code is None, built, spec.compute == "bfloat16"
        )
        instance = Instance(make, task=make.task, exact=False)
    if instance.data:
        nodes = len(instance.data.train)
        require(
            not spec.data and not spec.partition,
            "problem: it has its own data and partition. Remove those keys.",
        )
        require(spec.nodes in (None, [nodes]), f"nodes: this problem has {nodes}. Remove the key.")
    require(instance.data or spec.data, "data: missing. This problem needs data.")
    if instance.exact:
        require(
            spec.batch_size in (None, [None]), "batch_size: this problem has exact gradients. Remove the key."
        )
    require(instance.exact or spec.batch_size, "batch_size: missing. Give a number, or `full`.")
    return instance


def _workload(setting: Setting, problem: Problem, start: Tensor) -> Workload:
    algorithm, federation = replace(setting.algorithm), setting.federation
    algorithm.prepare(problem, federation, setting.local_steps)
    two = start.expand(2, -1)
    server_state, node_state = algorithm.server_state(two), algorithm.node_state(two)
    for name, value in server_state.items():
        require(
            value.shape[:1] == (2,), f"server_state: {name} needs a row for each run, like `model[:, :1]`."
        )
    for name, value in node_state.items():
        require(
            value.ndim == 2 and len(value) == 2, f"node_state: {name} must be [run, size], like the model."
        )
    server, node = (sum(each.nbytes for each in state.values()) // 2 for state in (server_state, node_state))
    held = federation.sizes[federation.sizes > 0]
    return Workload(
        nodes=len(federation),
        busy_nodes=min(len(held), algorithm.drawn or len(held)),
        local_steps=setting.local_steps,
        step_flops=problem.flops * (setting.batch_size or float(held.mean())),
        lanes=problem.lanes,
        model_bytes=start.nbytes,
        server_bytes=server + problem.parameters * problem.dtype.itemsize,
        node_bytes=node,
    )
