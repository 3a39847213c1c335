"""The node actor as Ray sees it. torch is imported on first use, so that drivers can import this module."""

import gc
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import ray

from fedsweep.trainables.errors import user_traceback

if TYPE_CHECKING:
    from fedsweep.orchestrator.member import Member


@dataclass
class Mishap(Exception):
    """Why a command failed. It is returned, not raised, so that the user's traceback stays as it was."""

    kind: Literal["error", "memory", "lost", "frozen"]
    text: str

    def __reduce__(self) -> tuple[Any, ...]:
        return Mishap, (self.kind, self.text)

    def __str__(self) -> str:
        return self.text


class NodeActor:
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size, self.beats = rank, size, 0

    def __repr__(self) -> str:
        return f"nodes {self.rank + 1}/{self.size}"

    @cached_property
    def member(self) -> "Member":
        gc.disable()  # Collecting would be a sixth of the time that torch takes to load.
        from fedsweep.orchestrator.member import Member

        gc.freeze()
        gc.enable()
        return Member(self.rank, self.size, self._beat)

    def _beat(self) -> None:
        self.beats += 1

    @ray.method(concurrency_group="pulse")
    def pulse(self) -> int:
        """Answers on its own thread, also while a command runs."""
        return self.beats

    def do(self, command: str, *arguments: Any) -> Any:
        """Calls the member's method `command`."""
        member = self.member

        from fedsweep.orchestrator.collective import PeerLostError
        from fedsweep.trainables.device import is_out_of_memory

        try:
            return getattr(member, command)(*arguments)
        except PeerLostError as error:
            return Mishap("lost", str(error))
        except (Exception, SystemExit) as error:
            return Mishap("memory" if is_out_of_memory(error) else "error", user_traceback(error))
