"""Local SGD in Flower's simulation runtime, whose Ray actors are the workers."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from flwr import app, clientapp, serverapp, simulation  # type: ignore[import-not-found]
from flwr.serverapp.strategy import FedAvg  # type: ignore[import-not-found]

from benchmarks.plain import WARM_UP, Nodes
from benchmarks.workloads import WORKLOADS
from trainables.device import claim

PULL_SECONDS = 0.005
"""How often the server looks for replies. Flower's own 0.1 would take longer than a light round."""


@cache
def _resident(name: str, threads: int) -> tuple[Nodes, torch.optim.SGD]:
    """Built once in each worker."""
    claim(gpu=False, threads=threads)
    nodes = Nodes(WORKLOADS[name])
    return nodes, nodes.optimizer(nodes.module.parameters())


def _train(message: Any, context: Any) -> Any:
    config = message.content["config"]
    nodes, optimizer = _resident(config["name"], config["threads"])
    nodes.module.load_state_dict(message.content["arrays"].to_torch_state_dict())
    nodes.train(optimizer, WARM_UP + config["server-round"] - 1, context.node_config["partition-id"])
    model, weight = app.ArrayRecord(nodes.module.state_dict()), app.MetricRecord({"num-examples": 1})
    return app.Message(app.RecordDict({"arrays": model, "metrics": weight}), reply_to=message)


class EveryNode(FedAvg):  # type: ignore[misc]
    def aggregate_train(self, server_round: int, replies: list[Any]) -> Any:
        """A failed node, which FedAvg would skip, must not count as work done."""
        if sum(reply.has_content() for reply in replies) != self.min_train_nodes:
            raise RuntimeError(
                f"A node failed: {[reply.error for reply in replies if reply.has_error()][:1]}"
            )
        return super().aggregate_train(server_round, replies)


def simulate(nodes: Nodes, rounds: int, after_round: Callable[[], None]) -> None:
    count, threads = nodes.work.nodes, torch.get_num_threads()
    name = next(name for name, work in WORKLOADS.items() if work == nodes.work)

    def serve(grid: Any, context: Any) -> None:
        grid.pull_interval = PULL_SECONDS
        result = EveryNode(fraction_evaluate=0, min_train_nodes=count, min_available_nodes=count).start(
            grid=grid,
            initial_arrays=app.ArrayRecord(nodes.module.state_dict()),
            num_rounds=rounds - WARM_UP,
            train_config=app.ConfigRecord({"name": name, "threads": threads}),
            evaluate_fn=lambda done, arrays: after_round() if done else None,
        )
        nodes.module.load_state_dict(result.arrays.to_torch_state_dict())

    server, client = serverapp.ServerApp(), clientapp.ClientApp()
    server.main()(serve)
    client.train()(_train)
    cpus = threads * int(os.environ["PEER_WORKERS"])
    ray = {"address": "local", "num_cpus": cpus, "log_to_driver": False, "include_dashboard": False}
    backend = {"init_args": ray, "client_resources": {"num_cpus": threads, "num_gpus": 0}}
    simulation.run_simulation(server, client, count, backend_config=backend)
