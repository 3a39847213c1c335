"""What every benchmark shares: its choices, its clock and its Markdown."""

import argparse
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import torch

CORES = len(os.sched_getaffinity(0))


def parser(about: str | None, pieces: Collection[str], repeats: int | None = None) -> argparse.ArgumentParser:
    """Leaves in `pieces` the parts to run, which are all by default."""

    def piece(name: str) -> str:
        if name not in pieces:
            raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(pieces)}")
        return name

    made = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("pieces", nargs="*", type=piece, default=list(pieces), help=f"of: {', '.join(pieces)}")
    if repeats:
        made.add_argument("--repeats", type=int, default=repeats, help="default: %(default)s")
    return made


def show_hardware(*more: str) -> None:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    machine = f"{names[0] if names else platform.machine()}, {CORES} cores, {memory:.0f} GiB"
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    print("; ".join([machine, versions, *more]), flush=True)


def show_table(head: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    """Prints each row as it comes, so that an interrupted benchmark keeps what it has."""
    print(f"\n| {' | '.join(head)} |\n{'|---' * len(head)}|", flush=True)
    for row in rows:
        print(
            f"| {' | '.join(each if isinstance(each, str) else figure(each) for each in row)} |", flush=True
        )


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def rate(work: Callable[[], float], seconds: float) -> float:
    """Calls `work`, which returns how much it did, for at least `seconds`. Returns the amount per second."""
    start, done = time.perf_counter(), work()
    while (elapsed := time.perf_counter() - start) < seconds:
        done += work()
    return done / elapsed


def median_rates(works: Mapping[str, Callable[[], float]], repeats: int, seconds: float) -> dict[str, float]:
    """After a call each to warm up, they take turns, so that a busy moment hits all alike."""
    for work in works.values():
        work()
    turns = [{name: rate(work, seconds) for name, work in works.items()} for _ in range(repeats)]
    return {name: statistics.median(turn[name] for turn in turns) for name in works}
