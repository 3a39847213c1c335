"""Times a setting's rounds and evaluations, in this process and within a budget."""

import time
from dataclasses import replace
from functools import cache

import torch

from fedsweep.sweeps.assembly import Cell
from fedsweep.trainables.data.dataset import Data
from fedsweep.trainables.schedule import Run
from fedsweep.trainables.training import Training

EVALUATION_FLOPS = 3e10
FEWEST_STEPS = 5
"""Enough local steps to outweigh the rest of a round."""


class Stopwatch:
    def __init__(self, data: Data, device: torch.device) -> None:
        self.data, self.device = data, device
        self.problem = cache(lambda make: make(data, device=device))

    def costs(self, cell: Cell, runs: list[Run], rounds: int, budget: float) -> tuple[float, float]:
        """The seconds that one of these runs takes for a round, and for an evaluation.

        A long round is timed on fewer runs and steps, and a long evaluation on fewer samples.
        """
        setting, problem = cell.setting, self.problem(cell.setting.make_problem)
        runs = runs[: problem.lanes] if cell.workload.heavy else runs
        fits = budget / cell.workload.round_seconds(len(runs), gpu=self.device.type == "cuda")
        steps = min(setting.local_steps, max(FEWEST_STEPS, int(setting.local_steps * fits)))
        sizes = [len(setting.federation.rows), len(self.data.test or ())]
        asked = setting.evaluation.samples or max(sizes)
        samples = min(asked, max(256, int(EVALUATION_FLOPS / max(1, problem.flops) / len(runs))))
        cut = replace(setting, local_steps=steps, evaluation=replace(setting.evaluation, samples=samples))
        training, spent = Training(cut, problem, self.data, runs), list[float]()
        while len(spent) < rounds and (sum(spent) < budget or len(spent) < 2):
            began = time.perf_counter()
            for stack in training.stacks:
                training.play(stack, len(spent))
            finite = sum(int(stack.server["model"].isfinite().all(1).sum()) for stack in training.stacks)
            spent.append(time.perf_counter() - began)
        round = sorted(spent)[(len(spent) - 1) // 2] * setting.local_steps / steps
        evaluation = min(self._evaluation(training) for _ in range(2))
        evaluation *= sum(min(size, asked) for size in sizes) / sum(min(size, samples) for size in sizes)
        # A diverged run soon stops costing time, though a smaller stack saves less than its share.
        share = (1 + finite / len(runs)) / 2 / len(runs)
        return round * share, evaluation * share

    def _evaluation(self, training: Training) -> float:
        began = time.perf_counter()
        for stack in training.stacks:
            training.measure(stack)
        return time.perf_counter() - began
