"""Local SGD in pfl. Importing it joins the workers that PFL_WORKER_ADDRESSES names."""

from collections.abc import Callable
from typing import Any

import torch
from pfl.aggregate.simulate import SimulatedBackend  # type: ignore[import-not-found]
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams  # type: ignore[import-not-found]
from pfl.callback.base import TrainingProcessCallback  # type: ignore[import-not-found]
from pfl.data import FederatedDataset, dataset, sampling  # type: ignore[import-not-found]
from pfl.hyperparam import NNTrainHyperParams  # type: ignore[import-not-found]
from pfl.metrics import Metrics  # type: ignore[import-not-found]
from pfl.model.pytorch import PyTorchModel  # type: ignore[import-not-found]

from benchmarks.plain import STEPSIZE, WARM_UP, Nodes


def simulate(nodes: Nodes, rounds: int, after_round: Callable[[], None]) -> None:
    work, round = nodes.work, WARM_UP
    vars(nodes.module).update(loss=nodes.loss, metrics=lambda *_: {})

    class Clock(TrainingProcessCallback):  # type: ignore[misc]
        def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Any]:
            nonlocal round
            round += 1
            after_round()
            return False, Metrics()

    in_turn = sampling.get_user_sampler("minimize_reuse", list(range(work.nodes)))
    users = FederatedDataset(lambda node: dataset.Dataset(nodes.samples(round, node)), in_turn)
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=rounds - WARM_UP,
            evaluation_frequency=10**9,
            train_cohort_size=work.nodes,
            val_cohort_size=None,
        ),
        backend=SimulatedBackend(training_data=users, val_data=None),
        model=PyTorchModel(nodes.module, nodes.optimizer, torch.optim.SGD(nodes.module.parameters(), 1.0)),
        model_train_params=NNTrainHyperParams(
            local_learning_rate=STEPSIZE, local_batch_size=work.batch_size, local_num_epochs=1
        ),
        callbacks=[Clock()],
        send_metrics_to_platform=False,
    )
