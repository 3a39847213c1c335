"""What a sweep asks of Ray, and what it hears back."""

from dataclasses import dataclass
from pathlib import Path

from fedsweep.trainables.schedule import Run


@dataclass(frozen=True)
class Shape:
    """A trial's node actors, and what each of them reserves."""

    actors: int
    cpus: float
    gpus: float
    memory: int


@dataclass(frozen=True)
class Trial:
    name: str
    setting: str
    """The setting's key."""
    runs: list[Run]
    shape: Shape
    source: str | None = None
    """The trial whose checkpoint these runs continue from, until they have their own."""
    hardware: str = ""
    """The hosts and wishes for which its runs and shape were chosen."""


@dataclass(frozen=True)
class Job:
    folder: Path
    rounds: int
    trials: dict[str, Trial]
    """By name, longest first."""
    axes: dict[str, dict[str, int | str]]
    """Each setting's axis values, by its key."""
    checkpoint_seconds: float
    patience_seconds: float
    home: str
    cwd: str
    """The user's folders, which the user's code may rely on where they exist."""


@dataclass(frozen=True)
class Progress:
    trial: str
    round: int
    done: bool


@dataclass(frozen=True)
class Failure:
    """A trial ended for a reason that a retry would meet again."""

    trial: str
    text: str


@dataclass(frozen=True)
class Notice:
    text: str


Event = Progress | Failure | Notice | OSError
"""An OSError means that the results folder cannot be written, which ends the sweep."""
