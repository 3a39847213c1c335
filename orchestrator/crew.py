"""A trial's node actors, as their driver commands them."""

import json
import secrets
from collections.abc import Generator
from typing import Any, TypeVar

import ray
from ray.exceptions import OutOfMemoryError, RayError
from ray.util import get_current_placement_group, placement_group_table
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from fedsweep.orchestrator.actor import Mishap, NodeActor
from fedsweep.orchestrator.job import Job, Shape

T = TypeVar("T")
Waiting = Generator[None, None, T]
"""Yields about once a second until it has its result, so that the driver can report to Tune meanwhile."""

HUNG = 5
"""An actor that answers but does no work gets this many times the patience."""


class Crew:
    def __init__(self, shape: Shape, patience: float) -> None:
        self.shape, self.patience = shape, patience
        remote = ray.remote(concurrency_groups={"pulse": 1})(NodeActor)  # type: ignore[call-overload]
        group, tag = get_current_placement_group(), secrets.token_hex(3)
        assert group is not None
        self.actors: list[Any] = [
            remote.options(
                name=f"node actor {rank + 1} of {shape.actors} ({tag})",
                num_cpus=shape.cpus,
                num_gpus=shape.gpus,
                # The driver has bundle 0.
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank + 1),
            ).remote(rank, shape.actors)
            for rank in range(shape.actors)
        ]

    def assemble(self, job: Job, data: object, settings: object) -> Waiting[None]:
        self.patience *= HUNG  # Processes start, torch loads and the data arrives.
        places = yield from self.command("settle", job, max(1, int(self.shape.cpus)), data, settings)
        print("node actors:", json.dumps(places), flush=True)
        self.device: str = places[0]["device"]
        if self.shape.actors > 1:
            # NCCL refuses two ranks on one GPU.
            nccl = self.shape.gpus == 1 and all(place["device"] != "cpu" for place in places)
            meeting, *_ = yield from self.command("listen")
            yield from self.command("join", meeting, nccl)

    def command(self, name: str, *arguments: object) -> Waiting[list[Any]]:
        """Every actor's reply, or a Mishap: a round is never completed by the survivors alone."""
        calls = [actor.do.remote(name, *arguments) for actor in self.actors]
        replies, watch = {}, self._watch()
        yield
        try:
            while waiting := [call for call in calls if call not in replies]:
                if not (ready := ray.wait(waiting, timeout=1)[0]):
                    next(watch)
                    yield
                for call in ready:
                    replies[call] = ray.get(call)
                    if isinstance(replies[call], Mishap):
                        raise replies[call]
        except OutOfMemoryError as error:
            raise Mishap("memory", str(error)) from error
        except RayError as error:
            raise Mishap("lost", str(error)) from error
        return [replies[call] for call in calls]

    def _watch(self) -> Waiting[None]:
        """Is advanced once for each second of waiting. It counts those, so a laptop may sleep."""
        beats, idle = None, 0
        while True:
            pulses, silent = [actor.pulse.remote() for actor in self.actors], 0
            while ray.wait(pulses, num_returns=len(pulses), timeout=0)[1]:
                yield
                silent, idle = silent + 1, idle + 1
                # On a host that has gone, an actor neither starts nor fails.
                if placement_group_table(get_current_placement_group())["state"] != "CREATED":
                    raise Mishap("lost", "a host has left the cluster")
                if silent > self.patience:
                    raise Mishap("frozen", f"an actor gave no sign of life for {self.patience:g} s")
            if (now := sum(ray.get(pulses))) != beats:
                beats, idle = now, 0
            if idle > HUNG * self.patience:
                raise Mishap("frozen", f"no actor finished a step in {HUNG * self.patience:g} s")

    def dismiss(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
