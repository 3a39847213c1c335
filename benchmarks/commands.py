"""The wall time of each command, `fedsweep.run` and each data reader, on small and large inputs."""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fedsweep
from benchmarks import command, readers, stages
from benchmarks.command import FEDSWEEP
from benchmarks.tables import parser, show_hardware, show_table
from fedsweep.sweeps.mirrors.background import Mirror
from fedsweep.sweeps.mirrors.uris import sqlite_uri
from fedsweep.trainables.data.sources import SOURCES

Timings = Iterator[tuple[str, float]]


def _median(repeats: int, line: list[str], place: Path, status: int = 0) -> float:
    return statistics.median(command.seconds(line, place, status) for _ in range(repeats))


def quick(repeats: int) -> Timings:
    place = command.workplace("commands")
    for words, status in ("--help", 0), ("presets", 0), ("run perceptron local_step=5", 2):
        yield f"`{words}`", _median(repeats, [*FEDSWEEP, *words.split()], place, status)


def sweep(name: str, overrides: list[str], repeats: int) -> Timings:
    line = command.run_line(place := command.workplace("commands"), "perceptron", *overrides)
    yield f"`plan`, {name}", command.seconds([*FEDSWEEP, "plan", "perceptron", *overrides], place)
    yield f"`run`, {name}", command.seconds(line, place)
    yield f"`run` again, {name}", _median(repeats, line, place)
    yield from _opening(name, place, repeats)


def _opening(name: str, place: Path, repeats: int) -> Timings:
    yield f"`report`, {name}", _median(repeats, [*FEDSWEEP, "report", "results"], place)
    script = [sys.executable, "-c", "import fedsweep; fedsweep.load('results')"]
    yield f"`fedsweep.load` in a new Python, {name}", _median(repeats, script, place)
    start = time.perf_counter()
    with Mirror(place / "results", sqlite_uri(place / "new.db"), place / "mirror.log") as mirror:
        assert mirror.finish().caught_up
    yield f"filling a new MLflow, {name}", time.perf_counter() - start
    start = time.perf_counter()
    with subprocess.Popen([*FEDSWEEP, "ui", "results"], cwd=place, stdout=subprocess.PIPE, text=True) as ui:
        assert ui.stdout and any("Ctrl-C" in line for line in ui.stdout)
        yield f"`ui`, {name}", time.perf_counter() - start
        ui.terminate()


def from_python(repeats: int) -> Timings:
    """In this process, which has torch loaded, as a notebook would."""
    for case, rounds in ("local_sgd", 50), ("local_power", 50), ("mlp", 20), ("cnn", 2):
        for times in 1, 10:
            place, spec = command.workplace("commands"), {**stages.CASES[case](times), "rounds": rounds}
            start, uri = time.perf_counter(), sqlite_uri(place / "mlflow.db")
            fedsweep.run(spec, "local_steps=[1, 5]", out=place / "results", tracking_uri=uri, quiet=True)
            yield f"`fedsweep.run`, {case} x {times}, {rounds} rounds", time.perf_counter() - start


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
    "tiny": partial(sweep, "1 run of 10 rounds", ["rounds=10", "local_steps=1", "stepsize=0.1", "seeds=0"]),
    "perceptron": partial(sweep, "750 runs", []),
    "large": partial(sweep, "7,500 runs", ["stepsize={start: 0.001, stop: 0.5, step: 0.001}"]),
    "python": from_python,
    "readers": read,
}


def main() -> None:
    chosen = parser(__doc__, PIECES, repeats=3).parse_args()
    show_hardware()
    show_table(["what", "seconds"], (row for piece in chosen.pieces for row in PIECES[piece](chosen.repeats)))


if __name__ == "__main__":
    main()
