"""A step replayed as a CUDA graph, so that launching its kernels costs nothing.

A graph reads and writes fixed addresses. So it serves one pair of stacks, and each step's small inputs
are copied into tensors of its own.
"""

import logging
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .stacks import Parts

Step = Callable[[Tensor, Tensor, Tensor, Tensor | None, Tensor | None], Parts]
"""(x, buffers, rows, shares, keys) -> the gradient. It changes `buffers`, and nothing else."""
Capture = Callable[[Callable[[], Parts]], tuple[Parts, Callable[[], None]]]
"""Records some work. Gives its result, and a function that computes that again in the same tensors."""

WARM_UP = 8
"""Plain steps on the same stacks before a capture, which passing tensors would never repay."""
KEPT = 4
"""Each graph holds a step's memory."""


def capture_cuda(work: Callable[[], Parts]) -> tuple[Parts, Callable[[], None]]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    debug_mode = torch.cuda.get_sync_debug_mode()
    with torch.cuda.stream(stream):
        # A rehearsal sets up this stream's libraries. It also refuses work that waits for the device,
        # which in a capture would leave the stream unusable.
        torch.cuda.set_sync_debug_mode("error")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(debug_mode)
            stream.synchronize()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # NCCL has threads.
            result = work()
    return result, graph.replay


@dataclass
class _Graph:
    inputs: list[Tensor | None]
    result: Parts
    replay: Callable[[], None]
    lent: "weakref.ref[Parts] | None" = None
    """The last step's gradient, which a replay would overwrite while its caller still holds it."""

    def run(self, inputs: tuple[Tensor | None, ...]) -> Parts:
        for own, given in zip(self.inputs, inputs, strict=True):
            if own is not None and given is not None:
                own.copy_(given)
        self.replay()
        result = Parts(self.result)
        self.lent = weakref.ref(result)
        return result


class Replays:
    """`step`, replayed where that is possible and gives the same bits."""

    def __init__(self, step: Step, capture: Capture) -> None:
        self._step, self._capture = step, capture
        self._graphs: dict[object, _Graph | int] = {}
        """Least recently used first. A number counts the plain steps so far."""
        self._refused = False

    def __call__(
        self, x: Tensor, buffers: Tensor, rows: Tensor, shares: Tensor | None, keys: Tensor | None
    ) -> Parts:
        inputs = rows, shares, keys
        stacks = [(stack.data_ptr(), stack.shape, stack.stride()) for stack in (x, buffers) if stack.numel()]
        key = (*stacks, rows.shape, shares is None)
        graph = self._graphs.pop(key, 0)
        if len(self._graphs) == KEPT:
            del self._graphs[next(iter(self._graphs))]
        if graph == WARM_UP and not self._refused:
            graph = self._checked_graph(x, buffers, *inputs) or graph
        self._graphs[key] = graph + 1 if isinstance(graph, int) else graph
        if isinstance(graph, int) or (graph.lent and graph.lent()):
            return self._step(x, buffers, *inputs)
        return graph.run(inputs)

    def _checked_graph(
        self, x: Tensor, buffers: Tensor, rows: Tensor, shares: Tensor | None, keys: Tensor | None
    ) -> _Graph | None:
        """Leaves `buffers` as they were. It records with blank inputs, so that the check sees any it kept."""
        before = buffers.clone()

        def outcome(parts: Parts) -> Tensor:
            numbers = torch.cat([parts.total(x).flatten(), buffers.flatten()]).nan_to_num_()
            buffers.copy_(before)
            return numbers

        plain = outcome(self._step(x, buffers, rows, shares, keys))
        own_rows = torch.zeros_like(rows)
        own_shares, own_keys = (
            None if given is None else torch.zeros_like(given) for given in (shares, keys)
        )
        try:
            recorded = self._capture(lambda: self._step(x, buffers, own_rows, own_shares, own_keys))
            graph = _Graph([own_rows, own_shares, own_keys], *recorded)
            buffers.copy_(before)
            # Only equal bits keep a resumed run, which warms up again, equal to an uninterrupted one.
            if torch.equal(outcome(graph.run((rows, shares, keys))), plain):
                return graph
            reason = "its result differs"
        except RuntimeError as error:
            buffers.copy_(before)
            reason = str(error)
        logging.getLogger(__name__).warning("Steps run without a CUDA graph: %s", reason)
        self._refused = True
        return None
