"""The hosts that a sweep can count on."""

import ray

from fedsweep.orchestrator.placement import Host


def survey() -> list[Host]:
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Host(*(int(each.get(name, 0)) for name in ("CPU", "GPU", "memory"))) for each in resources]


def this_host() -> str:
    """A resource that only this host has. Drivers reserve it, since the results folder is here."""
    here = ray.get_runtime_context().get_node_id()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
    head = "node:__internal_head__"
    return head if head in node["Resources"] else f"node:{node['NodeManagerAddress']}"
