"""Some layers and losses raise when they meet a NaN, as binary_cross_entropy and Categorical do.

That is a run that has diverged. It is no error in the user's code, and no reason to stop its neighbours.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..device import is_out_of_memory
from .stacks import Part

T = TypeVar("T")


class _NaNWatch(TorchFunctionMode):
    seen = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        tensors = (each for each in args if isinstance(each, Tensor) and not each.is_sparse)
        self.seen = self.seen or any(each.isnan().any() for each in tensors)
        return func(*args, **(kwargs or {}))


def each_part(
    parts: list[Part], lanes: int, compute: Callable[[Part], T], diverged: Callable[[int], T]
) -> Iterator[tuple[Part, T]]:
    """Computes each part. One that raises is taken lane by lane, and a lane that met a NaN is `diverged`."""
    for part in parts:
        try:
            result = compute(part)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if isinstance(part, slice):
                yield from each_part([*range(lanes)[part]], lanes, compute, diverged)
                continue
            with suppress(Exception), _NaNWatch() as watch:
                compute(part)
            if not watch.seen:
                raise error from None
            result = diverged(part)
        yield part, result
