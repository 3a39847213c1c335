"""The hosts that a sweep can count on: those that are up, and those that the autoscaler would start."""

import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from fedsweep.orchestrator.job import Notice
from fedsweep.orchestrator.placement import Host

HEAD = "node:__internal_head__"
SET_UP_SECONDS = 900
"""For this long after its start, a cluster may still be setting up its first workers."""


def survey(tell: Callable[[Notice], None]) -> list[Host]:
    """The hosts to plan for. Where only its arrival can tell a worker's size, this waits for it."""
    config, started = _autoscaler()
    told = None
    # Ray lists dead hosts too, so one that came and went is not waited for.
    while (late := unsized(config) + 1 - len(ray.nodes())) > 0 and time.time() < started + SET_UP_SECONDS:
        if late != told:
            minutes = (started + SET_UP_SECONDS - time.time()) / 60
            tell(Notice(f"Waiting for hosts to join ({late} missing), for at most {minutes:.0f} min."))
        told = late
        time.sleep(1)
    return obtainable()


def present() -> list[Host]:
    return [_host(resources) for resources in _alive()]


def obtainable() -> list[Host]:
    alive = _alive()
    workers = [_host(resources) for resources in alive if HEAD not in resources]
    return [*map(_host, alive), *promised(_autoscaler()[0], workers)]


def promised(config: Mapping[str, Any], workers: list[Host]) -> list[Host]:
    """The hosts that an autoscaler with this cluster file may add to `workers`."""
    most, others, found = config.get("max_workers", 0), list(workers), []
    for name, kind in config.get("available_node_types", {}).items():
        if _is_sized(kind):
            declared = _host(kind["resources"])
            limit = kind.get("max_workers", 0 if name == config.get("head_node_type") else most)
            up = [host for host in others if (host.cpus, host.gpus) == (declared.cpus, declared.gpus)][:limit]
            for host in up:
                others.remove(host)
            found += [up[0] if up else declared] * (limit - len(up))  # Declared memory is an estimate.
    found.sort(key=lambda host: (host.gpus, host.cpus), reverse=True)
    return found[: max(0, most - len(workers))]


def unsized(config: Mapping[str, Any]) -> int:
    """How many workers the cluster file always keeps without saying what they have, as for own machines."""
    kinds = config.get("available_node_types", {}).values()
    return sum(kind.get("min_workers", 0) for kind in kinds if not _is_sized(kind))


@cache
def this_host() -> str:
    """A resource that only this host has. Drivers reserve it, since the results folder is here."""
    here = ray.get_runtime_context().get_node_id()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
    return HEAD if HEAD in node["Resources"] else f"node:{node['NodeManagerAddress']}"


def _is_sized(kind: Mapping[str, Any]) -> bool:
    """Actors reserve CPUs and memory, and the autoscaler starts no host that isn't known to have both."""
    return {"CPU", "memory"} <= set(kind.get("resources", ()))


def _alive() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _host(resources: Mapping[str, float]) -> Host:
    return Host(*(int(resources.get(name, 0)) for name in ("CPU", "GPU", "memory")))


def _autoscaler() -> tuple[dict[str, Any], float]:
    """The cluster file that this cluster's autoscaler follows, and when it started.

    Ray does not publish its limits, and ~/ray_bootstrap_config.yaml may be left from another cluster.
    """
    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"], ad_value=[]):
        for word in process.info["cmdline"] if ours in process.info["cmdline"] else ():
            if (file := word.removeprefix("--autoscaling-config=")) != word:
                return yaml.safe_load(Path(file).expanduser().read_bytes()), process.create_time()
    return {}, 0
