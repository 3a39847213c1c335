"""The actors that share a trial's nodes, as the round sees them."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    add_up: Callable[[Tensor], None] = lambda tensor: None
    """Replaces a contiguous tensor with its sum over the team. Every member must call it."""
    beat: Callable[[], None] = lambda: None
    """Called after each piece of work, so that a slow member can be told from a frozen one."""

    def share(self, count: int) -> slice:
        """This member's part of `count` things in a row."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, mine: Tensor, nodes: int) -> Tensor:
        """Every member's rows: [my node, ...] -> [node, ...]."""
        if self.size == 1:
            return mine
        everyone = mine.new_zeros(nodes, *mine.shape[1:])
        everyone[self.share(nodes)] = mine
        self.add_up(everyone)
        return everyone
