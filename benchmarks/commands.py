"""The wall time of each command, and of each data reader on an input and on one ten times larger.

`large` uses the sweep that `benchmarks.scaling runs` leaves behind, and runs it first if that is missing.
"""

import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import command, readers, scaling
from benchmarks.command import FEDSWEEP
from benchmarks.tables import parser, show_hardware, show_table
from fedsweep.trainables.data.sources import SOURCES

Timings = Iterator[tuple[str, float]]


def _median(repeats: int, line: list[str], place: Path, status: int = 0) -> float:
    return statistics.median(command.seconds(line, place, status) for _ in range(repeats))


def quick(repeats: int) -> Timings:
    place = command.workplace("commands")
    for words, status in ("--help", 0), ("presets", 0), ("run perceptron local_step=5", 2):
        yield f"`{words}`", _median(repeats, [*FEDSWEEP, *words.split()], place, status)


def plan(repeats: int) -> Timings:
    yield "`plan perceptron`", _median(1, [*FEDSWEEP, "plan", "perceptron"], command.workplace("commands"))


def sweep(name: str, overrides: list[str], repeats: int) -> Timings:
    line = command.run_line(place := command.workplace("commands"), "perceptron", *overrides)
    yield f"`run`, {name}", command.seconds(line, place)
    yield f"`run` again, {name}", _median(repeats, line, place)
    yield from _opening(name, place, repeats)


def large(repeats: int) -> Timings:
    place = command.SWEEPS / "10000-runs"
    if not (place / "results" / "report.html").exists():
        command.seconds(scaling.many_runs(command.workplace(place.name), 10_000), place)
    yield from _opening("10,000 runs", place, repeats)


def _opening(name: str, place: Path, repeats: int) -> Timings:
    yield f"`report`, {name}", _median(repeats, [*FEDSWEEP, "report", "results"], place)
    script = [sys.executable, "-c", "import fedsweep; fedsweep.load('results')"]
    yield f"`fedsweep.load` in a new Python, {name}", _median(repeats, script, place)


def read(repeats: int) -> Timings:
    """In this process, and without the imports of the first call."""
    for write, small in readers.INPUTS.items():
        for samples in small, 10 * small:
            with tempfile.TemporaryDirectory() as folder:
                reader = partial(SOURCES[write.__name__], **write(Path(folder), samples))
                times = timeit.repeat(reader, number=1, repeat=repeats + 1)
            yield f"reading {write.__name__}, {samples:,} samples", statistics.median(times[1:])


PIECES: dict[str, Callable[[int], Timings]] = {
    "quick": quick,
    "plan": plan,
    "tiny": partial(sweep, "1 run of 10 rounds", ["rounds=10", "local_steps=1", "stepsize=0.1", "seeds=0"]),
    "perceptron": partial(sweep, "750 runs", []),
    "large": large,
    "readers": read,
}


def main() -> None:
    chosen = parser(__doc__, PIECES, repeats=3).parse_args()
    show_hardware()
    show_table(["what", "seconds"], (row for piece in chosen.pieces for row in PIECES[piece](chosen.repeats)))


if __name__ == "__main__":
    main()
