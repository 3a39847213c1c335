"""A data set as NumPy arrays, which Ray's object store shares between actors without a copy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Task = Literal["classes", "values", "any"]
"""What a loss needs as targets: class numbers from 0, real numbers, or whatever the data gives."""


@dataclass(frozen=True)
class Samples:
    x: Array
    """[sample, ...]. Images are [sample, channel, height, width]."""
    y: Array
    """[sample, ...]"""

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True)
class Data:
    train: Samples
    test: Samples | None = None
    classes: tuple[str, ...] = ()
    """The name of each class number, where the targets are class numbers."""
    owners: Array | None = None
    """[sample]: the node, from 0, that holds each training sample, where the data has a natural split."""
    standardize: tuple[Array, Array] | None = None
    """(shift, scale), each broadcasting against one sample: a model sees (x - shift) * scale.

    Images stay bytes in memory, and become floats one minibatch at a time.
    """
    separator: Array | None = None
    """[feature]: the normal of the hyperplane that labelled the samples, where one did."""
    indexed: bool = False
    """Whether whole-number targets already index the model's outputs, and so must not be renumbered."""

    @property
    def sets(self) -> list[Samples]:
        return [self.train] if self.test is None else [self.train, self.test]

    def map(self, change: Callable[[Samples], Samples]) -> "Data":
        """With the same change to the training and the test set."""
        return replace(self, train=change(self.train), test=None if self.test is None else change(self.test))
