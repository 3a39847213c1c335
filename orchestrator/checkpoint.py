"""A trial's one file: its curves and its state, replaced together, so that they always agree.

It is a NumPy archive of plain arrays and one JSON text. Opening it never unpickles.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from fedsweep.orchestrator.files import replacing
from fedsweep.orchestrator.job import Trial
from fedsweep.trainables.data.dataset import Array
from fedsweep.trainables.errors import InputError
from fedsweep.trainables.schedule import Run


@dataclass
class Checkpoint:
    runs: list[Run]
    alive: list[Run]
    """The runs that are still finite, in the order of `state`."""
    round: int = 0
    device: str = ""
    lanes: int = 0
    """The size of a stack on that device. It changes rounding, so a resumed trial keeps it."""
    columns: list[str] = field(default_factory=list)
    curves: Array = field(default_factory=lambda: np.empty((0, 0)))
    """[point, column]. The first column is the place of the point's run in `runs`."""
    state: dict[str, Array] = field(default_factory=dict)

    def has_point(self, round: int) -> bool:
        """Whether the runs that were alive at `round` were evaluated there."""
        places, rounds = self.curves[:, 0], self.curves[:, self.columns.index("round")]
        alive = {*places[rounds > round], *map(self.runs.index, self.alive)}
        return alive <= set(places[rounds == round])

    def extend(self, points: list[dict[str, Array]]) -> None:
        if points:
            earlier = [self.curves] if self.columns else []
            self.columns = self.columns or list(points[0])
            blocks = [np.column_stack([some[name] for name in self.columns]) for some in points]
            self.curves = np.concatenate([*earlier, *blocks])


def path_of(folder: Path, name: str) -> Path:
    return folder / "trials" / f"{name}.npz"


def write(folder: Path, trial: Trial, checkpoint: Checkpoint) -> None:
    header = {name: value for name, value in vars(checkpoint).items() if name not in ("curves", "state")}
    arrays: dict[str, Any] = {f"state/{name}": value for name, value in checkpoint.state.items()}
    with replacing(path_of(folder, trial.name)) as temporary, temporary.open("wb") as file:
        np.savez(file, header=np.bytes_(json.dumps(header)), curves=checkpoint.curves, **arrays)


def read(folder: Path, trial: Trial, state: Callable[[str], bool] = lambda name: False) -> Checkpoint:
    """How far the trial's runs have come, with those parts of the state whose names `state` accepts."""
    paths = [path_of(folder, name) for name in (trial.name, trial.source) if name]
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        return Checkpoint(trial.runs, trial.runs)
    try:
        with np.load(path, allow_pickle=False) as archive:
            header, curves = json.loads(archive["header"].item()), archive["curves"]
            names = [name.removeprefix("state/") for name in archive if name.startswith("state/")]
            arrays = {name: archive[f"state/{name}"] for name in names if state(name)}
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Delete it, and its runs are computed again."
        ) from None
    # A source holds other runs too.
    places = {run: place for place, run in enumerate(trial.runs)}
    renumbered = np.array([places.get(tuple(run), -1) for run in header["runs"]])
    curves[:, 0] = renumbered[curves[:, 0].astype(int)]
    rows = [row for row, run in enumerate(header["alive"]) if tuple(run) in places]
    if len(rows) < len(header["alive"]):
        arrays = {name: value[rows] for name, value in arrays.items()}
    header |= {"runs": trial.runs, "alive": [tuple(header["alive"][row]) for row in rows]}
    return Checkpoint(**header, curves=curves[curves[:, 0] >= 0], state=arrays)
