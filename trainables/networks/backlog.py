"""Updates of large matrices that wait as thin factors, so that the nodes of a run keep sharing one matrix.

After some plain steps a node's matrix is the server's plus S^T R, where R holds the layer's inputs so far
and S its slopes times the stepsize. A product with the server's matrix serves all nodes at once, at the
core's full rate, and one with the factors is small. Written out, each node's matrix would pass through
memory three times a step, for the sake of a few rows.
"""

from collections import Counter
from collections.abc import Container

from torch import Tensor

from .layout import Slot
from .products import Behind, accumulate
from .stacks import Part, Parts, lane_scales

MOST_SIZE = 0.75
"""The factors may grow to this share of their matrix's size, and are then multiplied out."""


class _Waiting:
    """One matrix's factors, in every lane."""

    def __init__(self, own: Tensor, start: Tensor, rows: int, steps: int) -> None:
        self.own, self.each, self.filled = own, rows, 0
        self.start: Tensor | None = start
        self.slopes, self.rows = (own.new_zeros(len(own), rows * steps, size) for size in own.shape[1:])

    def end_step(self) -> None:
        self.filled += self.each
        if self.filled == self.rows.shape[1]:
            self.settle()

    def settle(self) -> None:
        if self.filled:
            accumulate(self.own, self.slopes[:, : self.filled], self.rows[:, : self.filled])
        self.start, self.filled = None, 0


class Backlog:
    def __init__(self, lanes: Tensor, start: Tensor, steps: int, slots: Container[Slot]) -> None:
        """`lanes` [lane, weight] is `start` [run, weight] for each node. Only products read the `slots`."""
        self._lanes, self._start, self._steps, self._slots = lanes, start, steps, slots
        self._waiting: dict[Slot, _Waiting] = {}
        self._begun = False

    def behind(self, part: Part) -> dict[Slot, Behind]:
        """For each matrix that is not up to date in these lanes, what it stands for."""
        runs, found = len(self._start), {}
        lanes = range(len(self._lanes))[part]
        for slot, each in self._waiting.items():
            start = each.start
            if start is not None and isinstance(lanes, int):
                start = start[lanes % runs]
            elif isinstance(lanes, range) and (lanes.start % runs or len(lanes) % runs):
                start = None  # The lanes' own matrices still equal it.
            found[slot] = Behind(start, each.slopes[part, : each.filled], each.rows[part, : each.filled])
        return found

    def add_to(self, parts: Parts, out: Tensor, scale: Tensor) -> None:
        """A `Gradient` for the stack of these lanes, which holds back what may wait."""
        scales = lane_scales(out, scale)
        for part, pieces in parts:
            if not self._begun:
                uses = Counter(slot for slot, *_ in [*pieces.dense, *pieces.factors])
                for slot, slopes, _ in pieces.factors:
                    if uses[slot] == 1 and slot in self._slots and slot not in self._waiting:
                        self._admit(slot, slopes.shape[-2])
            for slot, slopes, rows in pieces.factors:
                if each := self._waiting.get(slot):
                    places = part, slice(each.filled, each.filled + each.each)
                    each.slopes[places], each.rows[places] = slopes * scales[part, None, None], rows
            pieces.factors = [factors for factors in pieces.factors if factors[0] not in self._waiting]
        parts.add_to(out, scale)
        self._begun = True
        for each in self._waiting.values():
            each.end_step()

    def _admit(self, slot: Slot, rows: int) -> None:
        own = slot.matrix(self._lanes)
        steps = min(self._steps, int(MOST_SIZE * own[0].numel() / sum(own.shape[1:]) / rows))
        if steps >= min(self._steps, 3):
            self._waiting[slot] = _Waiting(own, slot.matrix(self._start), rows, steps)

    def settle(self) -> None:
        """Brings the lanes up to date."""
        for each in self._waiting.values():
            each.settle()
