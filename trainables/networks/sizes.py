"""How much to compute at once. Every choice follows from sizes, so a rerun makes the same one."""

import torch

from .layout import Layout
from .probe import Probe

MB = 2**20
CACHE = 16.0 * MB
FLOPS_A_CALL, FLOPS_A_CONVOLUTION, FLOPS_A_BYTE = 4e6, 25e6, 8
"""The arithmetic that a core could do in the time of one call's overhead, or of fetching one byte."""


def _power_of_two(limit: float) -> int:
    """The greatest within `limit`, and at least 1."""
    return 1 << (max(1, int(limit)).bit_length() - 1)


class Sizes:
    def __init__(self, probe: Probe, layout: Layout, device: torch.device, shared: int) -> None:
        """`shared` counts the weights that a pass reads once for all its lanes."""
        self._on_cpu, self._flops, self._attends = device.type == "cpu", probe.flops, probe.attends
        self._fixed = FLOPS_A_CALL * len(probe.calls) + FLOPS_A_CONVOLUTION * probe.calls.count("conv2d")
        self._fixed += 3 * FLOPS_A_BYTE * shared * layout.dtype.itemsize
        self._shares = shared > 0
        self._model = max(1, sum(layout.sizes) * layout.dtype.itemsize)
        self._sample = probe.activations * layout.dtype.itemsize
        # What a pass works on should fit a CPU's cache. A GPU needs far more beside it: gradients, patches,
        # the algorithm's stacks and a few graphs.
        self._free, self._room = (
            (CACHE, CACHE) if self._on_cpu else (memory / 24 for memory in torch.cuda.mem_get_info(device))
        )
        repays_the_weights = min(8 * self._model, 256 * MB)
        self.chunk = min(4096, _power_of_two(max(self._room, repays_the_weights) / self._sample))
        """The samples in one pass, where batches may be pooled and split."""
        self.whole = _power_of_two(512 * MB / self._sample)
        """The samples in one pass of an evaluation where they may interact, so that only memory counts."""

    def lanes(self, samples: int) -> int:
        """The most lanes in one pass, at this batch size."""
        size, flops = self._model + samples * self._sample, samples * self._flops
        fit = min(1024, self._room / size)
        if not self._on_cpu:
            return _power_of_two(fit)
        if self._attends and flops > self._fixed / 4:
            return 1  # Under vmap attention loses its fused kernel, which only tiny layers can afford.
        # Leaving the cache is the lesser evil, until a pass's fixed cost is a twentieth of its work.
        repay = min(32, 20 * self._fixed / (flops + FLOPS_A_BYTE * size), 256 * MB / size)
        lanes = max(_power_of_two(fit), int(repay) if self._shares else _power_of_two(repay))
        return lanes if lanes >= 4 else 1

    def offered(self, stacked: int, samples: int) -> int:
        """The lanes in one step. Only this follows free memory, as the caller can record it for a rerun."""
        if not self._on_cpu:
            return min(stacked, _power_of_two(self._free / (self._model + samples * self._sample)))
        # Small lanes that are passed one by one still gain from sharing the rest of a step.
        return max(stacked, min(16, _power_of_two(MB / self._model)))
