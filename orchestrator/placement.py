"""How runs are cut into trials, and nodes into actors.

Runs are independent, so trials fill the devices first. A trial's nodes are split over actors only where
devices would idle or memory is short. The choice rests on a rough model of time, never on a timing:
placement changes rounding, so the same sweep on the same hardware must get the same one.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from fedsweep.orchestrator.job import Shape
from fedsweep.trainables.errors import InputError, require
from fedsweep.trainables.schedule import Run

ACTOR_BYTES = 400 * 2**20
"""An actor's memory before it holds any model."""
HEAVY_FLOPS = 5e7
"""From this much arithmetic in a node's step, stacking stepsizes gains nothing."""
MAX_BLOCK = 128


@dataclass(frozen=True)
class Host:
    cpus: int
    gpus: int
    memory: int

    def holds(self, shape: Shape) -> int:
        """How many such actors it holds at once."""
        return min(
            int(self.cpus / shape.cpus + 1e-9),
            self.gpus * int(1 / shape.gpus + 1e-9) if shape.gpus else 2**31,
            self.memory // shape.memory,
        )


@dataclass(frozen=True)
class Request:
    """The user's wishes. None leaves the choice open."""

    nodes_per_actor: int | None = None
    stepsizes_per_trial: int | None = None
    gpus_per_actor: float | None = None


@dataclass(frozen=True)
class Workload:
    """The sizes of one setting that decide where it runs."""

    nodes: int
    busy_nodes: int
    """Those that take steps in a round."""
    local_steps: int
    step_flops: float
    lanes: int
    model_bytes: int
    server_bytes: int
    node_bytes: int
    """What one run keeps on the server, and on each node."""

    @property
    def heavy(self) -> bool:
        return self.step_flops >= HEAVY_FLOPS

    def round_seconds(self, runs: int, actors: int = 1, gpu: bool = False) -> float:
        lanes = runs * math.ceil(self.busy_nodes / actors)
        calls = 1 if gpu else lanes / self.lanes
        step = 1e-4 * max(1, calls) + lanes * self.step_flops / (5e12 if gpu else 8e10)
        copies = lanes * self.model_bytes / (3e11 if gpu else 8e9)
        return self.local_steps * step + copies + self.exchange_seconds(runs, actors, gpu) + 2e-4

    def exchange_seconds(self, runs: int, actors: int, gpu: bool) -> float:
        return math.log2(actors) * (1.5e-3 + runs * self.model_bytes / (1e10 if gpu else 1e9))

    def state_bytes(self, runs: int, actors: int = 1) -> int:
        return runs * (self.server_bytes + math.ceil(self.nodes / actors) * self.node_bytes)

    def memory(self, runs: int, actors: int) -> int:
        """An actor's peak: a checkpoint triples the state, and a step needs a few copies of a stack."""
        stack = min(self.lanes, runs * self.nodes) * self.model_bytes
        return ACTOR_BYTES + 3 * self.state_bytes(runs, actors) + 6 * stack


class Placement:
    def __init__(
        self,
        hosts: Sequence[Host],
        request: Request,
        workloads: Mapping[str, Workload],
        gpu_memory: float = math.inf,
    ) -> None:
        """Ray does not know a GPU's memory, so `gpu_memory` is that of this host's, if it has one."""
        self.request, self.workloads, self.gpu_memory = request, workloads, gpu_memory
        gpus = sum(host.gpus for host in hosts)
        require(
            gpus or not request.gpus_per_actor, "placement.gpus_per_actor: Ray sees no GPU. Remove the key."
        )
        self.gpu = gpus > 0 and request.gpus_per_actor != 0
        self.hosts = [host for host in hosts if host.cpus and (host.gpus or not self.gpu)]
        require(self.hosts, "Ray has no host with a CPU to train on. Add a worker, or give the head CPUs.")
        self.cpus = sum(host.cpus for host in self.hosts)
        self.slots = gpus * round(1 / (request.gpus_per_actor or 1)) if self.gpu else self.cpus

    def cut(self, work: Sequence[tuple[str, list[Run]]]) -> list[list[list[Run]]]:
        """Cuts each (setting, runs) into trials, each a block of stepsizes with all their seeds."""
        fair_share = sum(self.seconds(*each) for each in work) / self.slots
        return [self._blocks(key, runs, fair_share) for key, runs in work]

    def _blocks(self, key: str, runs: list[Run], fair_share: float) -> list[list[Run]]:
        by_stepsize: dict[float | None, list[Run]] = {}
        for run in runs:
            by_stepsize.setdefault(run[0], []).append(run)
        groups, workload = [*by_stepsize.values()], self.workloads[key]
        size = self.request.stepsizes_per_trial
        if size is None:
            memory = min(self.gpu_memory, *(host.memory / host.cpus for host in self.hosts)) / 2
            fits = int(memory / (3 * workload.state_bytes(len(groups[0]))))
            most = 1 if workload.heavy else max(1, min(MAX_BLOCK, workload.lanes, fits))
            pieces = max(
                math.ceil(len(groups) / most), math.ceil(self.seconds(key, runs) / fair_share - 0.25)
            )
            size = math.ceil(len(groups) / pieces)
        return [[*chain(*groups[start : start + size])] for start in range(0, len(groups), size)]

    def seconds(self, key: str, runs: Sequence[Run], actors: int = 1) -> float:
        """A rough time for one round of a trial."""
        return self.workloads[key].round_seconds(len(runs), actors, self.gpu)

    def shapes(self, trials: Sequence[tuple[str, Sequence[Run]]]) -> list[Shape]:
        """The fastest split that fits. Trials get one shape where they can, so that actors are reused."""
        splits = [1] if self.request.nodes_per_actor else _doublings(self.slots)
        best: tuple[float, list[Shape]] | None = None
        for split in splits:
            shapes = self._shapes(trials, split)
            at_once = min(self.capacity(shape) // shape.actors for shape in set(shapes))
            states = (
                self.workloads[key].state_bytes(len(runs), shape.actors) / shape.gpus
                for (key, runs), shape in zip(trials, shapes, strict=True)
                if shape.gpus
            )
            if at_once and (crowded := max(states, default=0)) < 0.8 * self.gpu_memory:
                times = [
                    self.seconds(*trial, shape.actors) for trial, shape in zip(trials, shapes, strict=True)
                ]
                time = makespan(times, min(at_once, max(1, self.slots // split)))
                if best is None or time < 0.9 * best[0]:
                    best = time, shapes
        if best is None and at_once:
            raise InputError(
                f"A trial's state can never fit the GPUs: it needs {crowded / 2**30:,.1f} GiB of each, "
                f"and they have {self.gpu_memory / 2**30:,.1f}. Use fewer nodes or seeds, or a smaller model."
            )
        if best is None:
            raise InputError(self._why_not(max(shapes, key=lambda shape: shape.actors * shape.memory)))
        return best[1]

    def _shapes(self, trials: Sequence[tuple[str, Sequence[Run]]], split: int) -> list[Shape]:
        per_actor, counts, memory = self.request.nodes_per_actor, [], dict[int, int]()
        for key, runs in trials:
            workload = self.workloads[key]
            actors = math.ceil(workload.nodes / per_actor) if per_actor else min(split, workload.nodes)
            counts.append(actors)
            memory[actors] = max(memory.get(actors, 0), workload.memory(len(runs), actors))
        heavy = all(self.workloads[key].heavy for key, _ in trials)
        spare = self.cpus // sum(counts) if heavy else 1
        shapes = {actors: Shape(actors, *self._share(actors, spare), size) for actors, size in memory.items()}
        return [shapes[actors] for actors in counts]

    def _share(self, actors: int, spare_cpus: int) -> tuple[float, float]:
        """One actor's (CPUs, GPUs). Where actors outnumber devices, each gets 1/k, which always packs."""
        if not self.gpu:
            threads = max(1, min(spare_cpus, *(host.cpus for host in self.hosts)))
            return (threads if actors <= self.cpus else _floor(1 / math.ceil(actors / self.cpus))), 0
        gpus = _floor(self.request.gpus_per_actor or 1 / math.ceil(actors / self.slots))
        return _floor(min(1, *(host.cpus * gpus / host.gpus for host in self.hosts))), gpus

    def capacity(self, shape: Shape) -> int:
        """How many such actors the hosts hold at once."""
        return sum(host.holds(shape) for host in self.hosts) if shape.cpus > 0 else 0

    def _why_not(self, shape: Shape) -> str:
        if self.gpu and self.request.gpus_per_actor and shape.actors > self.slots:
            return (
                f"placement: a trial's {shape.actors} actors of {shape.gpus:g} GPU each can never fit on "
                f"{sum(host.gpus for host in self.hosts)} GPUs. Lower gpus_per_actor, "
                "or raise nodes_per_actor."
            )
        cure = "Use fewer nodes or seeds, a smaller model, or more hosts."
        if any(workload.node_bytes for workload in self.workloads.values()):
            cure = f"The algorithm keeps a model-sized state on every node. {cure}"
        if self.request.nodes_per_actor or self.request.stepsizes_per_trial:
            cure = f"Raise placement.nodes_per_actor or lower stepsizes_per_trial. Otherwise: {cure}"
        return (
            f"A trial can never fit in memory: it needs {shape.actors} x {shape.memory / 2**30:,.1f} GiB, "
            f"and the hosts have {sum(host.memory for host in self.hosts) / 2**30:,.1f} GiB for it. {cure}"
        )


def makespan(seconds: Sequence[float], at_once: int) -> float:
    """When the last trial ends, if the longest start first."""
    ends = [0.0] * min(at_once, max(1, len(seconds)))
    for duration in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def _doublings(most: int) -> list[int]:
    return sorted({most, *(2**power for power in range(most.bit_length()))})


def _floor(amount: float) -> float:
    """Ray counts resources in ten-thousandths."""
    return math.floor(amount * 10_000 + 1e-6) / 10_000
