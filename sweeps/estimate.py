"""`fedsweep plan`: what a sweep will take, from its placement and a short probe on this machine."""

import time
from datetime import timedelta
from pathlib import Path

from rich.console import Console

from fedsweep.orchestrator.job import Shape, Trial
from fedsweep.orchestrator.placement import Placement, makespan
from fedsweep.orchestrator.session import Session, cluster_address
from fedsweep.sweeps.assembly import Assembly
from fedsweep.sweeps.components import at
from fedsweep.sweeps.ledger import Ledger
from fedsweep.sweeps.runner import folder_of
from fedsweep.sweeps.spec import Sweep
from fedsweep.sweeps.stopwatch import Stopwatch
from fedsweep.trainables import device
from fedsweep.trainables.schedule import Run, evaluations

PROBE_SECONDS = 4.0
POINT_BYTES, RUN_BYTES, REPORT_BYTES = 200, 600, 800_000
"""What a point, a run and one copy of the report take in the results folder."""
OWN_MEMORY = 1500 * 2**20
"""That of this command, Ray, two drivers and the mirror."""
START_UPS = 1.75
"""All but training is reckoned in units of Ray's start, which tells how fast this machine is."""

Work = list[tuple[Trial, list[Run], int]]


def show_plan(sweep: Sweep, out: Path | None, address: str | None, console: Console) -> None:
    with Session(cluster_address(address)) as session:
        began, assembly = time.monotonic(), Assembly(sweep)
        loading = time.monotonic() - began
        ledger = Ledger(folder_of(sweep, out), assembly)
        runs = ledger.record.count_runs()
        if ledger.is_complete():
            console.print(f"{ledger.folder} holds all {runs:,} runs. Nothing is left to compute.")
            return
        began, placement = time.monotonic(), ledger.plan(session)
        start_up, work = time.monotonic() - began, ledger.unfinished()
    shape = max((trial.shape for trial, _, _ in work), key=lambda each: each.actors)
    at_once = min(len(work), placement.capacity(shape) // shape.actors)
    actors, sizes = shape.actors * at_once, [len(held) for _, held, _ in work]

    probed = device.claim(gpu=placement.gpu, threads=max(1, int(shape.cpus)))
    seconds = makespan(_seconds(Stopwatch(assembly.data, probed), assembly, placement, work, shape), at_once)
    settings = min(len(assembly.cells), 24)  # More get no panel of their own.
    seconds += loading + start_up * (
        START_UPS + max(1, actors / placement.cpus) + settings / 12 + runs / 2000
    )
    unprobed = ", so the GPUs will be faster" if placement.gpu and probed.type == "cpu" else ""

    copies = 3 + min(settings, 5)  # The page, its figures twice, and MLflow's artifacts.
    rounds, steps, disk = sweep.spec.rounds, 0, copies * REPORT_BYTES * (1 + settings // 8)
    for trial, held, first in work:
        workload = assembly.cells[trial.setting].workload
        steps += len(held) * workload.busy_nodes * workload.local_steps * (rounds - first)
        curves = len(held) * (RUN_BYTES + POINT_BYTES * evaluations(rounds, sweep.spec.evaluate.every))
        disk += workload.state_bytes(len(held)) + curves
    reserved = f"{shape.gpus:g} GPU" if shape.gpus else f"{shape.cpus:g} CPU"
    rows = {
        "runs": f"{runs:,}; {sum(sizes):,} to compute, {steps:,} node-steps",
        "trials": f"{len(work):,}, of up to {max(sizes):,} runs; {at_once} at a time",
        "placement": f"{shape.actors} node actor{'s' * (shape.actors > 1)} a trial, with {reserved} each",
        "memory": f"{_size(shape.memory)} an actor, {_size(shape.memory * actors + OWN_MEMORY)} in all",
        "disk": f"{_size(disk)} in {ledger.folder}",
        "time": f"{timedelta(seconds=int(min(seconds, 1e13)))}, by a probe on this {probed.type}{unprobed}",
    }
    for name, text in rows.items():
        console.print(f"{name:10}{text}")


def _seconds(
    watch: Stopwatch, assembly: Assembly, placement: Placement, work: Work, shape: Shape
) -> list[float]:
    """The time of each trial, from a probe of the middle trial of each setting."""
    spec, by_setting = assembly.sweep.spec, dict[str, list[list[Run]]]()
    for trial, held, _ in work:
        by_setting.setdefault(trial.setting, []).append(held)
    costs = {}
    with at("the probe"):
        for key, trials in by_setting.items():
            budget = PROBE_SECONDS / len(by_setting)
            costs[key] = watch.costs(assembly.cells[key], trials[len(trials) // 2], spec.rounds, budget)
    cores = shape.actors * (1 if shape.gpus else min(1, shape.cpus))
    seconds = []
    for trial, held, first in work:
        (round, evaluation), workload = costs[trial.setting], assembly.cells[trial.setting].workload
        points = evaluations(spec.rounds, spec.evaluate.every) - evaluations(first, spec.evaluate.every) + 1
        exchange = workload.exchange_seconds(len(held), trial.shape.actors, placement.gpu)
        per_round = len(held) * round / cores + exchange
        seconds.append((spec.rounds - first) * per_round + points * len(held) * evaluation / cores + 0.05)
    return seconds


def _size(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.0f} MiB"
