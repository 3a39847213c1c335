"""fedsweep's round on a GPU beside the plain loop on the same card, and whether the results agree.

It needs only torch and torchvision, and no installation.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from benchmarks.plain import STEPSIZE, Loop, Nodes
from benchmarks.tables import CORES, median_rates, parser, show_hardware, show_table
from benchmarks.workloads import WORKLOADS, Workload, first_model, play
from trainables.device import CPU, claim

Model = Mapping[str, Tensor]
CHECKED_ROUNDS = 3
"""Enough for the step to be captured as a graph and replayed."""


def plain_round(loop: Loop, round: int) -> int:
    """With PyTorch's fastest settings, TF32 included, where fedsweep is deterministic and in full float32."""
    strict = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(False)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
        steps = loop.play(round)
    torch.use_deterministic_algorithms(strict, warn_only=True)
    return steps


def speeds(
    work: Workload, device: torch.device, seeds: int, repeats: int, seconds: float
) -> dict[str, float]:
    def finished(round: Callable[[], int]) -> int:
        steps = round()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return steps

    loop, count, runs = (
        Loop(Nodes(work, device)),
        itertools.count(),
        [(STEPSIZE, seed) for seed in range(seeds)],
    )
    rounds: dict[str, Callable[[], int]] = {
        "plain loop": lambda: plain_round(loop, next(count)),
        "fedsweep": partial(play, work.training(runs, device=device)),
        "fedsweep, bfloat16": partial(play, work.training(runs, device=device, bfloat16=True)),
    }
    for round in [*rounds.values()] * CHECKED_ROUNDS:
        round()
    return median_rates({name: partial(finished, round) for name, round in rounds.items()}, repeats, seconds)


def differences(work: Workload, device: torch.device) -> Iterator[tuple[str, float]]:
    """In float64, how far fedsweep's model on `device` is from others, relative to how far it has moved."""
    trainings = [work.training([(STEPSIZE, 0)], device=each, dtype=torch.float64) for each in (device, CPU)]
    nodes = Nodes(work, CPU, torch.float64)
    nodes.module.load_state_dict(first_model(trainings[1]))
    start, loop = _vector(nodes.module.state_dict()), Loop(nodes)
    for round in range(CHECKED_ROUNDS):
        loop.play(round)
        for training in trainings:
            play(training)
    ours = _vector(first_model(trainings[0]))
    for name, model in ("fedsweep", first_model(trainings[1])), ("the plain loop", nodes.module.state_dict()):
        yield f"{name} on the CPU", float((ours - _vector(model)).norm() / (ours - start).norm())


def _vector(model: Model) -> Tensor:
    return torch.cat(
        [value.cpu().flatten() for _, value in sorted(model.items()) if value.is_floating_point()]
    )


def main(arguments: list[str] | None = None) -> None:
    options = parser(__doc__, ["speed", "agreement"], repeats=3)
    options.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options.add_argument("--workload", choices=list(WORKLOADS)[1:], default="resnet-k5")
    options.add_argument("--seeds", type=int, default=3, help="the runs of a trial; default: 3")
    options.add_argument("--seconds", type=float, default=3, help="the least time measured; default: 3")
    chosen = options.parse_args(arguments)
    device, work = claim(gpu=chosen.device == "cuda", threads=CORES), WORKLOADS[chosen.workload]
    if device.type != chosen.device:
        options.error("torch finds no GPU. `--device cpu` tries the benchmark without one.")
    show_hardware(torch.cuda.get_device_name() if device.type == "cuda" else "no GPU used")
    if "speed" in chosen.pieces:
        rates = speeds(work, device, chosen.seeds, chosen.repeats, chosen.seconds)
        rows = [(name, rate, rate / rates["plain loop"]) for name, rate in rates.items()]
        show_table([chosen.workload, "node-steps/s", "times the plain loop"], rows)
    if "agreement" in chosen.pieces:
        head = [f"fedsweep on {device.type} against", "relative difference"]
        show_table(head, differences(replace(work, nodes=4), device))


if __name__ == "__main__":
    main()
