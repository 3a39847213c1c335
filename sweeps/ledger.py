"""A results folder as the command that writes it sees it: what it holds, and what is still missing."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import numpy as np
from filelock import FileLock, Timeout

from fedsweep.orchestrator import checkpoint
from fedsweep.orchestrator.job import Run, Shape, Trial
from fedsweep.orchestrator.placement import Host, Placement, Request
from fedsweep.sweeps import manifest
from fedsweep.sweeps.assembly import Assembly
from fedsweep.sweeps.manifest import Entry, Manifest
from fedsweep.trainables.device import gpu_memory
from fedsweep.trainables.errors import InputError, require

OUTPUTS = (
    "curves.parquet",
    "runs.csv",
    "summary.csv",
    "report.html",
    "figures",
    "tensorboard",
    "trials",
    "tune",
)
LIBRARIES = ("fedsweep", "torch", "torchvision", "ray", "mlflow", "numpy")
MAX_TRIALS = 20_000


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds the lock, so it ends with the process, however that ends."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{folder}: another `fedsweep run` is writing it. Wait, or choose another --out."
        ) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"{folder}: cannot be a results folder ({error.strerror}). Choose another --out."
        ) from None
    try:
        for leftover in [*folder.glob(".*.partial"), *folder.glob("trials/.*.partial")]:
            leftover.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


class Ledger:
    """Changes nothing on the disk until `save`."""

    def __init__(self, folder: Path, assembly: Assembly) -> None:
        self.folder, self.assembly = folder, assembly
        self.record = _describe(assembly)
        if not (folder / manifest.FILE).exists():
            for name in OUTPUTS:
                require(
                    not (folder / name).exists(),
                    f"{folder} has a {name} that is not ours. Choose another --out.",
                )
        elif any(folder.glob("trials/*.npz")):
            self._continue(manifest.read(folder))
        elif not manifest.change(old := manifest.read(folder), self.record):
            self._continue(old)

    def _continue(self, old: Manifest) -> None:
        cure = "Undo that, or start a new sweep with --out."
        if change := manifest.change(old, self.record):
            raise InputError(
                f"{self.folder} holds a sweep whose results would no longer hold: {change}. {cure}"
            )
        kept = {"id": old.id, "trials": old.trials, "hardware": old.hardware}
        self.record = self.record.model_copy(update={**kept, "digests": old.digests | self.record.digests})
        rounds = self.record.spec["rounds"]
        done = max(
            (checkpoint.read(self.folder, trial).round for trial, _ in self.record.holders()), default=0
        )
        require(
            done <= rounds, f"{self.folder} holds {done} rounds already, and rounds is now {rounds}. {cure}"
        )

    def unfinished(self) -> list[tuple[Trial, list[Run], int]]:
        """The recorded trials that have work left: with their runs that are still wanted, and their round."""
        found = []
        for trial, runs in self.record.holders():
            saved = checkpoint.read(self.folder, trial)
            if saved.round < self.record.spec["rounds"] and set(runs) & set(saved.alive):
                found.append((trial, runs, saved.round))
        return found

    def unplanned(self) -> dict[str, list[Run]]:
        """The wanted runs that no trial has, by setting."""
        held = {(trial.setting, run) for trial, runs in self.record.holders() for run in runs}
        missing = {
            key: [run for run in runs if (key, run) not in held] for key, runs in self.record.wanted().items()
        }
        return {key: runs for key, runs in missing.items() if runs}

    def plan(self, hosts: list[Host]) -> Placement:
        """Gives every missing run a trial. Recorded trials keep their runs and, if they can, their shape."""
        record, request = self.record, Request(**self.assembly.sweep.spec.placement.model_dump())
        workloads = {key: cell.workload for key, cell in self.assembly.cells.items()}
        placement = Placement(hosts, request, workloads, gpu_memory())
        hardware = f"{sorted((host.cpus, host.gpus) for host in hosts)} {request}"
        begun, fresh = self.unfinished(), placement.blocks(self.unplanned())
        count = len(begun) + len(fresh)
        require(
            count <= MAX_TRIALS,
            f"{count:,} trials, and the limit is {MAX_TRIALS:,}. Raise stepsizes_per_trial.",
        )
        shapes = placement.shapes([(trial.setting, runs) for trial, runs, _ in begun] + fresh)
        changed = {}
        for (trial, runs, _), shape in zip(begun, shapes, strict=False):
            if hardware == record.hardware and placement.capacity(trial.shape) >= trial.shape.actors:
                shape = trial.shape
            if runs == trial.runs:
                changed[trial.name] = replace(trial, shape=shape)
            else:
                has_own = checkpoint.path_of(self.folder, trial.name).exists()
                self._add(trial.setting, runs, shape, trial.name if has_own else trial.source)
        for (key, runs), shape in zip(fresh, shapes[len(begun) :], strict=True):
            self._add(key, runs, shape, None)
        record.trials, record.hardware = [changed.get(trial.name, trial) for trial in record.trials], hardware
        return placement

    def _add(self, key: str, runs: list[Run], shape: Shape, source: str | None) -> None:
        trials, k = self.record.trials, self.record.settings[key].axes["local_steps"]
        ends = "..".join(f"{size:g}" for size in dict.fromkeys([runs[0][0], runs[-1][0]]) if size is not None)
        trials.append(
            Trial(f"{len(trials):04}_K={k}" + (ends and f"_stepsize={ends}"), key, runs, shape, source)
        )

    def save(self) -> None:
        self.record.write(self.folder)


def _describe(assembly: Assembly) -> Manifest:
    return Manifest(
        id=uuid.uuid4().hex,
        spec=assembly.resolved(),
        axes=assembly.sweep.axes,
        versions={"python": python_version(), **{name: version(name) for name in LIBRARIES}},
        digests=assembly.digests(),
        settings={
            key: Entry(axes=cell.axes, stepsizes=cell.stepsizes, least_loss=cell.least_loss)
            for key, cell in assembly.cells.items()
        },
        holdings=_holdings(assembly),
    )


def _holdings(assembly: Assembly) -> dict[str, list[int | str]]:
    """How many samples of each label each node holds, by column."""
    data = assembly.data
    labelled = data.classes and data.train.y.ndim == 1
    names = data.classes if labelled else ("",)
    columns: dict[str, list[int | str]] = {
        name: [] for name in ("partition", "nodes", "node", "label", "samples")
    }
    for (partition, nodes), federation in assembly.federations.items():
        labels = data.train.y[federation.rows].astype(int) if labelled else 0
        pairs, counts = np.unique(
            np.repeat(np.arange(nodes), federation.sizes) * len(names) + labels, return_counts=True
        )
        columns["partition"] += [partition] * len(pairs)
        columns["nodes"] += [nodes] * len(pairs)
        columns["node"] += (pairs // len(names)).tolist()
        columns["label"] += [names[label] for label in pairs % len(names)]
        columns["samples"] += counts.tolist()
    return columns
