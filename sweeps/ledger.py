"""A results folder as the command that writes it sees it: what it holds, and what is still missing."""

import math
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
from fedsweep.orchestrator.job import Trial
from fedsweep.orchestrator.placement import Placement, Request
from fedsweep.orchestrator.session import Session
from fedsweep.sweeps import manifest
from fedsweep.sweeps.assembly import Assembly
from fedsweep.sweeps.manifest import Entry, Manifest
from fedsweep.trainables.device import gpu_memory
from fedsweep.trainables.errors import InputError, require
from fedsweep.trainables.schedule import Run

OUTPUTS = ("curves.parquet", "runs.csv", "summary.csv", "report.html", "figures", "tensorboard", "trials")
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
        record, cure = self.record, "Undo that, or start a new sweep with --out."
        if change := manifest.change(old, record):
            raise InputError(f"{self.folder} holds another sweep: {change}. {cure}")
        record.id, record.trials, record.versions = old.id, old.trials, old.versions
        record.digests = old.digests | record.digests
        record.past_axes = sorted({*old.past_axes, *old.axes})
        record.past_rounds = sorted({*old.past_rounds, old.spec["rounds"]})
        # An extension may be taken back. Otherwise a run cannot end at a round that it has passed.
        rounds = record.spec["rounds"]
        for trial, _ in record.holders():
            saved = checkpoint.read(self.folder, trial)
            require(
                saved.round < rounds or (rounds in record.past_rounds and saved.has_point(rounds)),
                f"{self.folder} has runs at round {saved.round} already, and rounds is now {rounds}. {cure}",
            )

    def is_complete(self) -> bool:
        return not (self.unplanned() or self.unfinished())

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

    def plan(self, session: Session) -> Placement:
        """Gives every missing run a trial. On its own hardware a recorded trial stays, to keep its bits."""
        record, request = self.record, Request(**self.assembly.sweep.spec.placement.model_dump())
        hosts, memory = session.hosts(), gpu_memory()
        if memory is None and not session.address:  # Ray also counts GPUs that this torch cannot use.
            hosts = [replace(host, gpus=0) for host in hosts]
        workloads = {key: cell.workload for key, cell in self.assembly.cells.items()}
        placement = Placement(hosts, request, workloads, memory or math.inf)
        hardware = f"{sorted((host.cpus, host.gpus) for host in hosts)} {request}"

        def stays(trial: Trial, runs: list[Run]) -> bool:
            fits = placement.capacity(trial.shape) >= trial.shape.actors
            return trial.hardware == hardware and runs == trial.runs and fits

        work = [(t.setting, runs, self._source(t)) for t, runs, _ in self.unfinished() if not stays(t, runs)]
        work += [(key, runs, None) for key, runs in self.unplanned().items()]
        cuts = zip(work, placement.cut([(key, runs) for key, runs, _ in work]), strict=True)
        fresh = [(key, runs, source) for (key, _, source), blocks in cuts for runs in blocks]
        count, cure = len(fresh), "Raise placement.stepsizes_per_trial."
        require(
            count <= MAX_TRIALS, f"The sweep has {count:,} trials, and the limit is {MAX_TRIALS:,}. {cure}"
        )
        shapes = placement.shapes([(key, runs) for key, runs, _ in fresh]) if fresh else []
        for (key, runs, source), shape in zip(fresh, shapes, strict=True):
            record.trials.append(Trial(self._name(key, runs), key, runs, shape, source, hardware))
        for name, now in _versions().items():
            record.versions[name] = ", ".join(dict.fromkeys([*record.versions[name].split(", "), now]))
        return placement

    def _source(self, trial: Trial) -> str | None:
        return trial.name if checkpoint.path_of(self.folder, trial.name).exists() else trial.source

    def _name(self, key: str, runs: list[Run]) -> str:
        ends = "..".join(f"{size:g}" for size in dict.fromkeys([runs[0][0], runs[-1][0]]) if size is not None)
        k = self.record.settings[key].axes["local_steps"]
        return f"{len(self.record.trials):04}_K={k}" + (ends and f"_stepsize={ends}")

    def save(self) -> None:
        self.record.write(self.folder)


def _versions() -> dict[str, str]:
    return {"python": python_version(), **{name: version(name) for name in LIBRARIES}}


def _describe(assembly: Assembly) -> Manifest:
    return Manifest(
        id=uuid.uuid4().hex,
        spec=assembly.resolved(),
        axes=assembly.sweep.axes,
        versions=_versions(),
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
