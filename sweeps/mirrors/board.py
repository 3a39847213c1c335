"""TensorBoard's files: a run per setting and stepsize, with the mean over seeds by round."""

import hashlib
import io
import math
import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from fedsweep.sweeps.mirrors.series import Curve, Sweep, over_seeds

PREFIX = "events.out.tfevents."


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._written: dict[Path, bytes] = {}

    def write(self, sweep: Sweep, closing: bool) -> None:
        written = {}
        for setting in sweep.settings:
            for stepsize, runs in setting.runs.items():
                mean, _ = over_seeds(runs)
                if not len(mean.rounds):
                    continue
                labels, hparams = setting.labels, dict(setting.axes)
                if stepsize is not None:
                    labels.append(f"stepsize={stepsize}")
                    hparams["stepsize"] = stepsize
                folder = self.folder.joinpath(*map(_file_name, labels))
                written[folder] = hashlib.sha256(mean.values.tobytes() + bytes([mean.ended])).digest()
                if self._written.get(folder) != written[folder]:
                    _write_run(folder, hparams, sweep.metrics, mean)
        if written.keys() != self._written.keys():
            for file in list(self.folder.rglob(f"{PREFIX}*.fedsweep")):
                if file.parent not in written:
                    file.unlink()
        self._written = written


def _write_run(folder: Path, hparams: dict[str, object], metrics: list[str], mean: Curve) -> None:
    """Adds to the run's file if that is the start of what it should hold, and else replaces it."""
    folder.mkdir(parents=True, exist_ok=True)
    now = int(time.time())
    for file in folder.glob(f"{PREFIX}*.fedsweep"):
        born = int(file.name.split(".")[3])
        held, wanted = file.read_bytes(), _records(born, hparams, metrics, mean)
        if wanted.startswith(held):
            with file.open("ab") as stream:
                stream.write(wanted[len(held) :])
            return
        file.unlink()
        # A running TensorBoard reads a file only once, so the new one needs a later name.
        now = max(now, born + 1)
    (folder / f"{PREFIX}{now}.fedsweep").write_bytes(_records(now, hparams, metrics, mean))


def _records(born: int, hparams: dict[str, object], metrics: list[str], mean: Curve) -> bytes:
    """The file's content. TensorBoard's own writers start a thread for each file, and can only add points."""
    content = io.BytesIO()
    writer = RecordWriter(content)
    for event in _events(born, hparams, metrics, mean):
        writer.write(event.SerializeToString())
    return content.getvalue()


def _events(born: int, hparams: dict[str, object], metrics: list[str], mean: Curve) -> Iterator[Event]:
    yield Event(wall_time=born, file_version="brain.Event:2")
    yield Event(wall_time=born, summary=hparams_pb(hparams, start_time_secs=born))
    shown = mean.shown()
    # Beyond float32, which is what TensorBoard stores, a value is as good as diverged.
    values = np.where(np.abs(mean.values) < np.finfo(np.float32).max, mean.values, np.nan)
    for step, point in zip(mean.rounds[shown].tolist(), values.T[shown].tolist(), strict=True):
        event = Event(wall_time=born, step=step)
        for name, value in zip(metrics, point, strict=True):
            if name == "train_loss" or not math.isnan(value):
                event.summary.value.add(tag=name, simple_value=value)
        yield event


def _file_name(label: str) -> str:
    """The label itself where any file system takes it, else as much as is safe, and a hash to keep it apart."""
    safe = re.sub(r"[^\w=.,+()\- ]", "_", label).encode()[:120].decode(errors="ignore")
    return label if safe == label else f"{safe}~{hashlib.sha256(label.encode()).hexdigest()[:6]}"
