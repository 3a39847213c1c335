"""Each stage of a sweep, for every algorithm, model and problem, on an input and on one ten times larger.

Times are in milliseconds, on one core, for one trial of K=5 local steps. `loading` makes the data, the
partition and the model. The others are for all of the trial's runs.
"""

import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import own_code
from benchmarks.methods import FIRST_ORDER
from benchmarks.tables import figure, parser, show_hardware, show_table
from benchmarks.workloads import play, small_stepsizes
from fedsweep.orchestrator import checkpoint
from fedsweep.orchestrator.job import Shape, Trial
from fedsweep.sweeps import spec
from fedsweep.sweeps.assembly import Assembly
from fedsweep.trainables.device import CPU, claim
from fedsweep.trainables.training import Training

Spec = dict[str, Any]
Case = Callable[[int], Spec]
"""A spec, by how many times larger it is."""


def more_nodes(**keys: Any) -> Case:
    """Softmax regression on 30 or 300 nodes of unequal sizes, with 8 stepsizes and 3 seeds."""
    base = {"model": "linear", "loss": "cross_entropy", "batch_size": 16, "stepsize": small_stepsizes(8)}
    return lambda times: {**base, "data": {"name": "synthetic", "nodes": 30 * times}, **keys}


def more_images(model: Any, stepsizes: int = 1) -> Case:
    """1,000 or 10,000 byte images of 28x28, on 5 or 50 nodes, with one seed."""
    base = {"model": model, "loss": "cross_entropy", "batch_size": 20, "seeds": 0}
    return lambda times: {
        **base,
        "data": lambda: own_code.pictures(1000 * times),
        "nodes": 5 * times,
        "stepsize": small_stepsizes(stepsizes),
    }


def more_features(loss: str) -> Case:
    """4,000 samples of 300 or 3,000 features, on 10 nodes, with 20 stepsizes and 3 seeds."""
    base = {"model": "linear", "loss": loss, "nodes": 10, "batch_size": 32, "stepsize": small_stepsizes(20)}
    return lambda times: {**base, "data": {"name": "hyperplane", "samples": 4000, "features": 300 * times}}


def pca(times: int) -> Spec:
    data = {"name": "spectrum", "samples": 10_000 * times, "features": 100}
    return {"data": data, "problem": "pca", "algorithm": "local_power", "nodes": 20}


def ridge(times: int) -> Spec:
    problem = {"name": "tridiagonal_ridge", "nodes": 10, "block": 3 * times}
    return {"problem": problem, "stepsize": small_stepsizes(20), "seeds": 0}


CASES: dict[str, Case] = {
    **{name: more_nodes(algorithm=name) for name in FIRST_ORDER},
    "drawn": more_nodes(algorithm={"name": "fedavg", "drawn": 10}),
    "full-batch": more_nodes(batch_size="full"),
    "diagnostics": more_nodes(evaluate={"drift": True, "gradient_norm": True}),
    "local_power": pca,
    "tridiagonal_ridge": ridge,
    "logistic": more_features("logistic"),
    "linear": more_images("linear", stepsizes=4),
    "mlp": more_images("mlp", stepsizes=4),
    "cnn": more_images("cnn"),
    "resnet18": more_images({"name": "resnet18", "width": 32}),
}


def trial(given: Spec) -> Training:
    assembly = Assembly(spec.load({"rounds": 1, "local_steps": 5, **given}))
    (cell,) = assembly.cells.values()
    runs = [(stepsize, seed) for stepsize in cell.stepsizes for seed in assembly.sweep.spec.seeds]
    return Training(cell.setting, cell.setting.make_problem(assembly.data, device=CPU), assembly.data, runs)


def write_checkpoint(training: Training, folder: Path) -> None:
    runs = list(training.places)
    saved = checkpoint.Checkpoint(runs, runs, state=training.save())
    checkpoint.write(folder, Trial("trial", "", runs, Shape(1, 1, 0, 0)), saved)


def milliseconds(given: Spec, repeats: int) -> Iterator[float]:
    """The median of each stage, after a call to warm it up."""
    training = trial(given)
    with tempfile.TemporaryDirectory() as folder:
        stages: list[Callable[[], object]] = [
            lambda: trial(given),
            lambda: play(training),
            lambda: [training.measure(stack) for stack in training.stacks],
            lambda: write_checkpoint(training, Path(folder)),
        ]
        for stage in stages:
            yield 1000 * statistics.median(timeit.repeat(stage, number=1, repeat=repeats + 1)[1:])


def row(name: str, repeats: int) -> list[str]:
    small, large = (list(milliseconds(CASES[name](times), repeats)) for times in (1, 10))
    return [name, *(f"{figure(one)} / {figure(ten)}" for one, ten in zip(small, large, strict=True))]


def main() -> None:
    chosen = parser(__doc__, CASES, repeats=3).parse_args()
    claim(gpu=False, threads=1)
    show_hardware()
    head = ["ms, small / large", "loading", "a round", "an evaluation", "a checkpoint"]
    show_table(head, (row(name, chosen.repeats) for name in chosen.pieces))


if __name__ == "__main__":
    main()
