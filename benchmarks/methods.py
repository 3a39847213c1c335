"""The round alone, on one core: each algorithm, partial participation, and the arithmetic limit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from benchmarks.tables import median_rates, parser, show_hardware, show_table
from benchmarks.workloads import CIFAR_STEM, PERCEPTRON, RESNET, WORKLOADS, Workload, play, small_stepsizes
from trainables.algorithms import ALGORITHMS
from trainables.device import claim

Rates = Callable[[dict[str, Callable[[], float]]], dict[str, float]]
Row = list[str | float]
FIRST_ORDER = [name for name, method in ALGORITHMS.items() if method.has_stepsize and name != "fedavg"]
SWEPT = [(stepsize, 0) for stepsize in small_stepsizes(50)]
ALONE = SWEPT[-1:]
LIGHT = replace(PERCEPTRON, local_steps=5)


def algorithms(work: Workload, runs: list[tuple[float, int]], rates: Rates) -> None:
    found = rates({name: partial(play, work.training(runs, name)) for name in FIRST_ORDER})
    rows = [(name, rate, rate / found["local_sgd"]) for name, rate in found.items()]
    show_table(
        [f"{work.model}, K={work.local_steps}, {len(runs)} stacked", "node-steps/s", "/ local_sgd"], rows
    )


def participation(rates: Rates) -> None:
    def rows() -> Iterator[Row]:
        for work, runs in (LIGHT, SWEPT), (replace(WORKLOADS["1000-nodes"], local_steps=5), ALONE):
            sizes = {
                str(nodes): replace(work, nodes=nodes).training(runs, drawn=10) for nodes in (100, 10_000)
            }
            found = rates({nodes: partial(play, training) for nodes, training in sizes.items()})
            few, many = (1000 * len(runs) * 10 * work.local_steps / rate for rate in found.values())
            yield [work.model, few, many, many / few]

    show_table(["ms a round, 10 nodes drawn", "of 100", "of 10,000", "ratio"], rows())


def step_flops(work: Workload) -> tuple[float, float]:
    """The arithmetic in a step's convolutions: as written, and without the products with padding."""
    module, counts = work.module(), torch.zeros(2, dtype=torch.float64)

    def count(layer: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        taps = torch.ones(1, 1, *layer.kernel_size)
        met = conv2d(torch.ones(1, 1, *inputs[0].shape[2:]), taps, None, layer.stride, layer.padding)
        passes = 3 if inputs[0].requires_grad else 2  # The images need no gradient.
        per_tap = 2 * passes * work.batch_size * layer.in_channels * layer.out_channels
        counts.add_(torch.tensor([taps.numel() * met.numel(), met.sum()]), alpha=per_tap)

    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(count)
    module(torch.zeros(1, *work.shape))
    return float(counts[0]), float(counts[1])


def limit(rates: Rates) -> None:
    square, out = torch.randn(1024, 1024), torch.empty(1024, 1024)
    maps, kernel = (
        torch.randn(size).contiguous(memory_format=torch.channels_last)
        for size in ((8, 128, 34, 34), (128, 128, 3, 3))
    )
    kernels: dict[str, Callable[[], float]] = {
        "matrix product": lambda: 2 * len(square) * torch.mm(square, square, out=out).numel(),
        "convolution": lambda: 2 * kernel[0].numel() * conv2d(maps, kernel).numel(),
    }
    stems = {"torchvision's stem": RESNET, "CIFAR stem": CIFAR_STEM}
    found = rates(kernels | {name: partial(play, work.training(ALONE)) for name, work in stems.items()})
    show_table(["float32, one core", "GFLOP/s"], [(name, found[name] / 1e9) for name in kernels])
    best, rows = max(found[name] for name in kernels), list[Row]()
    for name, work in stems.items():
        written, needed = step_flops(work)
        achieved = needed * found[name]
        rows.append(
            [name, found[name], written / 1e9, needed / 1e9, achieved / 1e9, f"{achieved / best:.0%}"]
        )
    head = ["node-steps/s", "GFLOP a step", "without padding", "GFLOP/s without padding", "of the limit"]
    show_table(["ResNet18, K=5, one core", *head], rows)


PIECES: dict[str, Callable[[Rates], None]] = {
    "perceptron": partial(algorithms, LIGHT, SWEPT),
    "resnet": partial(algorithms, replace(RESNET, nodes=10), ALONE),
    "participation": participation,
    "limit": limit,
}


def main() -> None:
    options = parser(__doc__, PIECES, repeats=3)
    options.add_argument("--seconds", type=float, default=0.25, help="the least time measured; default: 0.25")
    chosen = options.parse_args()
    claim(gpu=False, threads=1)
    show_hardware()
    for piece in chosen.pieces:
        PIECES[piece](partial(median_rates, repeats=chosen.repeats, seconds=chosen.seconds))


if __name__ == "__main__":
    main()
