"""How much to compute at once. Every choice follows from sizes, so a rerun makes the same one."""

import torch

from .layout import Layout
from .probe import Probe

MB = 2**20


def _power_of_two(limit: float) -> int:
    """The greatest within `limit`, and at least 1."""
    return 1 << (max(1, int(limit)).bit_length() - 1)


class Sizes:
    def __init__(self, probe: Probe, layout: Layout, device: torch.device) -> None:
        self._on_cpu, self._flops = device.type == "cpu", probe.flops
        self._model = sum(layout.sizes) * layout.dtype.itemsize
        self._sample = probe.activations * layout.dtype.itemsize
        # On a CPU the bytes worked on should stay in cache. A GPU needs room for gradients, patches, the
        # algorithm's stacks and a few captured graphs beside them.
        self._room = 16 * MB if self._on_cpu else _power_of_two(torch.cuda.mem_get_info(device)[0] / 24)
        self.pool = min(4096, _power_of_two(4 * self._room / self._sample))
        """The samples worth pooling."""
        self.chunk = 2 * self.pool
        """The most samples in one backward pass, where a batch can be split."""
        self.evaluated = min(4096, _power_of_two(2 * self._room / self._sample))
        """The samples in one pass of an evaluation."""
        self.whole = _power_of_two(512 * MB / self._sample)
        """The same where samples might interact, so that only memory is a reason to split them."""

    def lanes(self, samples: int) -> int:
        """How many lanes to stack, at this batch size."""
        lanes = min(1024, _power_of_two(self._room / (self._model + samples * self._sample)))
        return 1 if self._on_cpu and lanes < 4 else lanes
