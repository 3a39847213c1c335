"""Time and peak memory of the whole command, as runs, trials and nodes grow.

`all` is every process of the command, with shared pages counted once. `head` is the main process and the
conductor, and `actor` the largest node actor, both as resident size.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import command
from benchmarks.tables import parser, show_hardware, show_table
from benchmarks.workloads import RESNET, WORKLOADS, small_stepsizes

ONE_EACH = "placement.stepsizes_per_trial=1"


def many_runs(place: Path, runs: int) -> list[str]:
    """The preset's five K values, with two seeds."""
    grid = f"stepsize={small_stepsizes(max(1, runs // 10))}"
    return command.run_line(place, "perceptron", "rounds=20", "seeds=[0, 1]", grid)


def many_trials(place: Path, trials: int) -> list[str]:
    grid = f"stepsize={small_stepsizes(trials)}"
    return command.run_line(place, "perceptron", "rounds=20", "seeds=0", "local_steps=5", grid, ONE_EACH)


def many_nodes(place: Path, nodes: int) -> list[str]:
    work = replace(RESNET, nodes=nodes, local_steps=2, batch_size=2)
    return command.run_line(place, work.spec(rounds=1, stepsize=0.01))


def many_network_trials(place: Path, trials: int) -> list[str]:
    spec = replace(WORKLOADS["cnn"], nodes=2).spec(rounds=2, stepsize=small_stepsizes(trials))
    return command.run_line(place, spec, ONE_EACH)


PIECES: dict[str, tuple[Callable[[Path, int], list[str]], tuple[int, int]]] = {
    "runs": (many_runs, (1000, 10_000)),
    "trials": (many_trials, (100, 1000)),
    "resnet-nodes": (many_nodes, (20, 1000)),
    "cnn-trials": (many_network_trials, (6, 50)),
}


def rows(piece: str, sizes: list[int] | None) -> Iterator[list[str | float]]:
    line, usual = PIECES[piece]
    for size in sizes or usual:
        place = command.workplace(f"{size}-{piece}")
        seconds, peaks = command.seconds_and_memory(line(place, size), place)
        memory = [peaks["all"], peaks["all"] / size, peaks["head"], peaks["head"] / size, peaks["actor"]]
        yield [f"{size:,} {piece}", seconds, 1000 * seconds / size, *memory]


def main() -> None:
    options = parser(__doc__, PIECES)
    options.add_argument("--sizes", type=int, nargs="+", help="in place of each piece's two")
    chosen = options.parse_args()
    show_hardware()
    head = ["sweep", "seconds", "ms each", "all, MiB", "each", "head, MiB", "each", "actor, MiB"]
    show_table(head, (row for piece in chosen.pieces for row in rows(piece, chosen.sizes)))


if __name__ == "__main__":
    main()
