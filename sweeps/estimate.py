"""`fedsweep plan`: what a sweep will take, from its placement and a short probe on this machine."""

import math
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torch
from rich.console import Console

from fedsweep.orchestrator.job import Trial
from fedsweep.orchestrator.placement import makespan
from fedsweep.orchestrator.session import Session, cluster_address
from fedsweep.sweeps.assembly import Assembly, Cell
from fedsweep.sweeps.components import at
from fedsweep.sweeps.ledger import Ledger
from fedsweep.sweeps.runner import folder_of
from fedsweep.sweeps.spec import Sweep
from fedsweep.trainables import device
from fedsweep.trainables.problems.problem import Problem
from fedsweep.trainables.schedule import evaluations
from fedsweep.trainables.training import Training

PROBE_SECONDS = 4.0
PROBE_SAMPLES = 2e10
"""The arithmetic that one probed evaluation may take."""
POINT_BYTES, RUN_BYTES, REPORT_BYTES = 130, 600, 2 * 2**20
"""What a point, a run and the report take in the results folder."""
START_UPS = 2.5
"""Starting the actors and writing the report take about this many times the start of this command."""


def show_plan(sweep: Sweep, out: Path | None, address: str | None, console: Console) -> None:
    with Session(cluster_address(address)) as session:
        began = time.monotonic()
        session.start()
        assembly, hosts = Assembly(sweep), session.hosts()
        start_up = time.monotonic() - began
    ledger, spec = Ledger(folder_of(sweep, out), assembly), sweep.spec
    runs = sum(map(len, ledger.record.wanted().values()))
    if not (ledger.unfinished() or ledger.unplanned()):
        console.print(f"{ledger.folder} holds all {runs:,} runs. Nothing is left to compute.")
        return
    placement = ledger.plan(hosts)
    todo = ledger.unfinished()
    trials = [trial for trial, _, _ in todo]
    shape = max((trial.shape for trial in trials), key=lambda each: each.actors)
    at_once = min(len(trials), placement.capacity(shape) // shape.actors)
    busy = min(at_once * shape.actors, placement.cpus) / at_once  # Actors beyond the cores take turns.

    probe = Probe(assembly, device.claim(gpu=placement.gpu, threads=max(1, int(shape.cpus))))
    by_setting: dict[str, list[Trial]] = {}
    for trial in trials:
        by_setting.setdefault(trial.setting, []).append(trial)
    budget = PROBE_SECONDS / len(by_setting)
    with at("the probe"):
        costs = {
            key: probe.seconds(assembly.cells[key], some[len(some) // 2], budget)
            for key, some in by_setting.items()
        }
    points = evaluations(spec.rounds, spec.evaluate.every)
    seconds = []
    for trial, held, first in todo:
        (round, evaluation), workload = costs[trial.setting], assembly.cells[trial.setting].workload
        work = (spec.rounds - first) * round + (
            points - evaluations(first, spec.evaluate.every) + 1
        ) * evaluation
        exchange = (spec.rounds - first) * workload.exchange_seconds(
            len(held), trial.shape.actors, placement.gpu
        )
        seconds.append(len(held) * work / busy + exchange + 0.05)
    total = (
        makespan(seconds, at_once)
        + START_UPS * start_up * max(1, shape.actors * at_once / placement.cpus) ** 0.5
    )

    left = sum(len(held) for _, held, _ in todo)
    workloads = [(assembly.cells[trial.setting].workload, len(held), first) for trial, held, first in todo]
    steps = sum(
        each.busy_nodes * each.local_steps * count * (spec.rounds - first) for each, count, first in workloads
    )
    disk = sum(
        each.state_bytes(count) + count * (RUN_BYTES + points * POINT_BYTES) for each, count, _ in workloads
    )
    reserves = f"{shape.gpus:g} GPU" if shape.gpus else f"{shape.cpus:g} CPU"
    where = "" if (probe.device.type == "cuda") == placement.gpu else ", so the GPUs will be faster"
    rows = {
        "runs": f"{runs:,} in {len(assembly.cells):,} settings; {left:,} to compute, {steps:,} node-steps",
        "trials": f"{len(trials):,}, of up to {max(len(trial.runs) for trial in trials):,} runs; {at_once} at a time",
        "placement": f"{shape.actors} node actor{'s' * (shape.actors > 1)} a trial, with {reserves} each",
        "memory": f"{_size(shape.memory)} an actor, {_size(shape.memory * shape.actors * at_once)} in all",
        "disk": f"{_size(disk + REPORT_BYTES)} in {ledger.folder}",
        "time": f"{timedelta(seconds=int(min(total, 1e13)))}, by a probe on this machine's {probe.device.type}{where}",
    }
    for name, text in rows.items():
        console.print(f"{name:10}{text}")


class Probe:
    def __init__(self, assembly: Assembly, device: torch.device) -> None:
        self.assembly, self.device = assembly, device
        self.problems: dict[object, Problem] = {}

    def seconds(self, cell: Cell, trial: Trial, budget: float) -> tuple[float, float]:
        """One run's share of the time of a round, and of an evaluation."""
        data, setting = self.assembly.data, cell.setting
        if setting.make_problem not in self.problems:
            self.problems[setting.make_problem] = setting.make_problem(data, device=self.device)
        problem = self.problems[setting.make_problem]
        # A long round is measured on fewer runs and steps, and a long evaluation on fewer samples.
        runs = trial.runs[: max(1, problem.lanes)] if cell.workload.heavy else trial.runs
        fits = budget / cell.workload.round_seconds(len(runs), gpu=self.device.type == "cuda")
        steps = (
            setting.local_steps
            if fits >= 1
            else min(setting.local_steps, max(5, int(setting.local_steps * fits)))
        )
        sizes = [len(setting.federation.rows), len(data.test or ())]
        samples = min(
            setting.evaluation.samples or math.inf, max(256, PROBE_SAMPLES / problem.flops / len(runs))
        )
        asked, taken = (
            sum(min(size, most or size) for size in sizes) for most in (setting.evaluation.samples, samples)
        )
        cut = replace(
            setting, local_steps=steps, evaluation=replace(setting.evaluation, samples=int(samples))
        )
        training = Training(cut, problem, data, runs)
        finite, rounds, spent = [], 0, []
        while sum(spent) < budget and rounds < self.assembly.sweep.spec.rounds:
            began = time.perf_counter()
            for stack in training.stacks:
                training.play(stack, rounds)
            finite = [float(stack.server["model"].isfinite().all(1).sum()) for stack in training.stacks]
            spent.append(time.perf_counter() - began)
            rounds += 1
        began = time.perf_counter()
        for stack in training.stacks:
            training.measure(stack)
        evaluation = (time.perf_counter() - began) * asked / taken
        round = sorted(spent)[(len(spent) - 1) // 2] * setting.local_steps / steps
        share = max(sum(finite) / len(runs), 0.25) / len(runs)  # A diverged run soon stops costing time.
        return round * share, evaluation * share


def _size(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.0f} MiB"
