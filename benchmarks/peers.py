"""fedsweep's command line beside a plain PyTorch loop, pfl and Flower, in node-steps per second.

Every tool has all cores. A peer is tried in each layout, and repeated in its fastest only:
  threads  one process with a thread per core
  workers  one simulation, with a worker per core
  copies   a simulation per core, side by side

A rate is that of the median round after warming up, without start-up and evaluation, summed over what runs
side by side. But fedsweep's `perceptron` is the whole command, with Ray, MLflow and the report.
Progress goes to standard error, and the table to standard output.
"""

import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import pandas as pd

from benchmarks import command
from benchmarks.environments import REQUIREMENTS, ROOT, python_of
from benchmarks.tables import CORES, figure, note, parser, show_hardware, show_table
from benchmarks.workloads import PERCEPTRON, WORKLOADS, small_stepsizes
from fedsweep.orchestrator.session import embedded_environment, end_processes

LAYOUTS = {"threads": (1, 1, CORES), "workers": (1, CORES, 1), "copies": (CORES, 1, 1)}
"""(simulations, workers of each, threads of each worker)"""
PEERS = ("plain", "pfl", "flower")
ENTRANTS = [
    f"{peer}:{layout}" for peer in PEERS for layout in LAYOUTS if (peer, layout) != ("plain", "workers")
]
QUIET = {
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_LOG_LEVEL": "ERROR",
    "FLWR_TELEMETRY_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "RAY_USAGE_STATS_ENABLED": "0",
}
ENDLESS = 10**8
POLL_SECONDS = 0.25

Marks = dict[int, float]
"""When each number of rounds was first seen done."""


def enough(marks: Marks, seconds: float) -> bool:
    return len(marks) > 1 and max(marks.values()) - min(marks.values()) >= seconds


def rounds_per_second(marks: Marks) -> float:
    return statistics.median((b - a) / (marks[b] - marks[a]) for a, b in pairwise(marks))


def time_peer(entrant: str, case: str, seconds: float) -> float:
    peer, layout = entrant.split(":")
    copies, workers, threads = LAYOUTS[layout]
    with ExitStack() as running:
        simulations = [_start_peer(running, peer, case, workers, threads) for _ in range(copies)]
        marks: list[Marks] = [{}]
        while not all(enough(each, seconds) for each in marks):
            time.sleep(POLL_SECONDS)
            for folder, processes in simulations:
                if any(process.poll() is not None for process in processes):
                    raise RuntimeError(f"{entrant} failed:\n{(folder / 'log').read_text()}")
            lines = [(folder / "times0").read_text().split() for folder, _ in simulations]
            marks = [dict(enumerate(map(float, times))) for times in lines]
    return sum(map(rounds_per_second, marks)) * WORKLOADS[case].nodes * WORKLOADS[case].local_steps


def _start_peer(
    running: ExitStack, peer: str, case: str, workers: int, threads: int
) -> tuple[Path, list["subprocess.Popen[bytes]"]]:
    folder = Path(tempfile.mkdtemp(prefix="peer-", dir="/tmp"))  # Short, for Ray's socket paths.
    (folder / "times0").touch()
    shared = {**os.environ, **embedded_environment(folder), **QUIET, "PEER_WORKERS": str(workers)}
    ranks: list[dict[str, str]] = [{}]
    if peer == "pfl" and workers > 1:
        addresses = ",".join(f"127.0.0.1:{_free_port()}" for _ in range(workers))
        ranks = [{"PFL_WORKER_RANK": str(rank), "PFL_WORKER_ADDRESSES": addresses} for rank in range(workers)]
    processes = []
    with (folder / "log").open("ab") as log:
        for rank, own in enumerate(ranks):
            arguments = [peer, case, str(threads), str(ENDLESS), folder / f"times{rank}"]
            line = [str(python_of(peer)), "-m", "benchmarks.peer", *map(str, arguments)]
            process = subprocess.Popen(
                line, cwd=ROOT, env=shared | own, stdout=log, stderr=log, start_new_session=True
            )
            running.callback(process.wait)
            running.callback(end_processes, process.pid, folder)
            processes.append(process)
    return folder, processes


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def time_perceptron_command() -> float:
    place = command.workplace("peers")
    line = command.run_line(place, "perceptron", "partition=even", "batch_size=8", "stepsize.stop=1.0")
    seconds = command.seconds(line, place)
    curves = pd.read_parquet(place / "results" / "curves.parquet")
    steps = PERCEPTRON.nodes * int(curves.groupby(["local_steps", "stepsize", "seed"])["step"].max().sum())
    note(f"perceptron: {steps:,} node-steps in {seconds:.1f} s")
    return steps / seconds


def time_fedsweep(case: str, seconds: float) -> float:
    """Watches the trials' reports to Tune, and interrupts the sweep once it has seen enough."""
    if case == "perceptron":
        return time_perceptron_command()
    work, place = WORKLOADS[case], command.workplace("peers")
    stepsizes = small_stepsizes(20 if case == "own-mlp" else CORES)
    marks: dict[Path, Marks] = {}
    runs: dict[Path, int] = {}
    line = command.run_line(place, work.spec(rounds=ENDLESS, stepsize=stepsizes))
    with command.started(line, place) as process:
        while not (marks and all(enough(each, seconds) for each in marks.values())):
            time.sleep(POLL_SECONDS)
            if process.poll() is not None:
                raise RuntimeError(f"{case}: the sweep ended early.")
            for file in command.live_results(process.pid):
                reports = file.read_text().split("\n")[:-1]
                marks.setdefault(file, {})
                if reports and (report := json.loads(reports[-1]))["timesteps_total"]:
                    if report["done"]:
                        raise RuntimeError(f"{case}: a trial ended early: {report}")
                    marks[file].setdefault(report["timesteps_total"], report["reached_at"])
                    trial = report["config"]["setting"]["trial"]
                    runs[file] = sum(
                        trial["stepsize"] <= each <= trial["last_stepsize"] for each in stepsizes
                    )
    note(f"{case}: {len(marks)} trials side by side, with {sum(runs.values())} runs")
    return sum(runs[file] * rounds_per_second(marks[file]) for file in marks) * work.nodes * work.local_steps


def takes_part(entrant: str, case: str) -> bool:
    if case.startswith("own-"):
        return entrant.startswith("plain")
    # Flower holds every node's model at once.
    return not (entrant.startswith("flower") and WORKLOADS[case].nodes >= 1000)


def compare(case: str, entrants: Sequence[str], repeats: int, seconds: float) -> Iterator[list[str | float]]:
    rates: dict[str, list[float]] = {
        each: [] for each in entrants if each == "fedsweep" or takes_part(each, case)
    }
    for _ in range(repeats):
        for each, seen in rates.items():
            seen.append(
                time_fedsweep(case, seconds) if each == "fedsweep" else time_peer(each, case, seconds)
            )
            note(f"{case}: {each} {figure(seen[-1])}")
        winners = {each.split(":")[0]: each for each in sorted(rates, key=lambda each: rates[each][0])}
        rates = {each: seen for each, seen in rates.items() if each in winners.values()}
    medians = {each: statistics.median(seen) for each, seen in rates.items()}
    for each, seen in rates.items():
        ratio = medians["fedsweep"] / medians[each] if "fedsweep" in medians else ""
        yield [case, each, medians[each], f"{figure(min(seen))} to {figure(max(seen))}", ratio]


def main() -> None:
    options = parser(__doc__, WORKLOADS, repeats=3)
    tools = ["fedsweep", *PEERS]
    options.add_argument("--tools", nargs="+", default=tools, choices=tools + ENTRANTS, help="default: all")
    options.add_argument("--seconds", type=float, default=5, help="the least time measured; default: 5")
    options.add_argument("--set-up", action="store_true", help="only install the peers, under build/peers")
    chosen = options.parse_args()
    entrants = [each for each in ["fedsweep", *ENTRANTS] if {each, each.split(":")[0]} & set(chosen.tools)]
    peers = [peer for peer in REQUIREMENTS if any(each.startswith(peer) for each in entrants)]
    for peer in peers:
        python_of(peer)
    if chosen.set_up:
        return
    show_hardware(*(REQUIREMENTS[peer] for peer in peers))
    rows = (row for case in chosen.pieces for row in compare(case, entrants, chosen.repeats, chosen.seconds))
    show_table(["case", "tool", "node-steps/s", "range", "fedsweep / tool"], rows)


if __name__ == "__main__":
    main()
