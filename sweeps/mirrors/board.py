"""TensorBoard's files: a run per setting and stepsize, with the mean over seeds by round."""

import hashlib
import io
import math
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from fedsweep.sweeps.mirrors.series import Curve, Sweep, over_seeds

PREFIX = "events.out.tfevents."
LOSSES = ("train_loss", "objective", "test_loss")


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
                    _write_run(folder, partial(_records, " ".join(labels), hparams, sweep.metrics, mean))
        if written.keys() != self._written.keys():
            for file in list(self.folder.rglob(f"{PREFIX}*.fedsweep")):
                if file.parent not in written:
                    file.unlink()
        self._written = written


def _write_run(folder: Path, records: Callable[[int], bytes]) -> None:
    """Adds to the run's file if that is the start of what it should hold, and else replaces it."""
    folder.mkdir(parents=True, exist_ok=True)
    now = int(time.time())
    for file in list(folder.glob(f"{PREFIX}*.fedsweep")):
        born = int(file.name.split(".")[3])
        held, wanted = file.read_bytes(), records(born)
        if wanted.startswith(held):
            with file.open("ab") as stream:
                stream.write(wanted[len(held) :])
            return
        file.unlink()
        # A running TensorBoard reads a file only once, so the new one needs a later name.
        now = max(now, born + 1)
    (folder / f"{PREFIX}{now}.fedsweep").write_bytes(records(now))


def _records(name: str, hparams: dict[str, object], metrics: list[str], mean: Curve, born: int) -> bytes:
    """A file's content. TensorBoard's own writers start a thread for each file, and cannot resume one."""
    events = [
        Event(wall_time=born, file_version="brain.Event:2"),
        Event(wall_time=born, summary=_row(name, hparams, born)),
    ]
    shown = mean.shown()
    # Beyond float32, which is what TensorBoard stores, a value is as good as diverged.
    values = np.where(np.abs(mean.values) < np.finfo(np.float32).max, mean.values, np.nan)
    # All stepsizes share a chart, and one that has blown up would flatten every other.
    losses = [place for place, metric in enumerate(metrics) if metric in LOSSES]
    ceiling = 10 * np.abs(values[losses, :1])
    values[losses] = np.where((values[losses] > ceiling) & (ceiling > 0), np.nan, values[losses])
    for step, point in zip(mean.rounds[shown].tolist(), values.T[shown].tolist(), strict=True):
        events.append(Event(wall_time=born, step=step))
        for metric, value in zip(metrics, point, strict=True):
            if metric == "train_loss" or not math.isnan(value):
                events[-1].summary.value.add(tag=metric, simple_value=value)
    content = io.BytesIO()
    writer = RecordWriter(content)
    for event in events:
        writer.write(event.SerializeToString())
    return content.getvalue()


def _row(name: str, hparams: dict[str, object], born: int) -> Summary:
    """The run's row in the HParams view."""
    summary: Summary = hparams_pb(hparams, trial_id=name, start_time_secs=born)
    # Each process orders a protobuf map in its own way, and a resumed file must start with the same bytes.
    plugin = summary.value[0].metadata.plugin_data
    plugin.content = HParamsPluginData.FromString(plugin.content).SerializeToString(deterministic=True)
    return summary


def _file_name(label: str) -> str:
    """The label where any file system takes it, else as much as is safe and a hash to keep it apart."""
    safe = re.sub(r"[^\w=.,+()\- ]", "_", label).encode()[:120].decode(errors="ignore")
    return label if safe == label else f"{safe}~{hashlib.sha256(label.encode()).hexdigest()[:6]}"
