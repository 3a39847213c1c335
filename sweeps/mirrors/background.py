"""Starts and ends the process that mirrors a results folder to MLflow and TensorBoard."""

import json
import math
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

LOCK = ".mirror.lock"
"""In the results folder: held by the one process that may mirror it."""
RECORD = "mlflow.json"
"""In the results folder: the redacted URI and the experiment it was last mirrored to."""
PATIENCE = 5.0
"""Seconds that the last pass may go without progress."""
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}


@dataclass(frozen=True)
class Outcome:
    caught_up: bool
    why: str = ""
    """One line, free of passwords, if a mirror is behind the folder."""


class Mirror:
    """Follows `folder` from another process, so that no state of MLflow can stall or fail a sweep.

    With `uri=None` it writes TensorBoard's files only.
    """

    def __init__(self, folder: Path, uri: str | None, log: Path) -> None:
        self.folder, self.uri, self.log = folder.absolute(), uri, log

    def __enter__(self) -> Self:
        # MLflow retries a dead server for minutes, and a retried `create_run` can make two runs.
        settings = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "OMP_NUM_THREADS": "1"}
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                # -P keeps a user's own mlflow.py or random.py in the current folder off the path.
                [sys.executable, "-P", "-m", "fedsweep.sweeps.mirrors.follower"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env={"MLFLOW_HTTP_REQUEST_TIMEOUT": "30", **os.environ, **NO_TELEMETRY, **settings},
                start_new_session=True,
            )
        self._send(json.dumps({"folder": str(self.folder), "uri": self.uri, "parent": os.getpid()}))
        return self

    def flush(self) -> None:
        """Asks for a pass now, without waiting for it."""
        self._send("flush")

    def finish(self, within: float = math.inf) -> Outcome:
        """Makes the last pass, waiting as long as it makes progress, but at most `within` seconds."""
        assert self._process.stdout
        self._send("finish")
        deadline, heard = time.monotonic() + within, b""
        while (left := deadline - time.monotonic()) > 0:
            worked = self._cpu_seconds()
            if select.select([self._process.stdout], [], [], min(left, PATIENCE))[0]:
                news = self._process.stdout.read(65536)
                heard = (heard + news).lstrip(b".")
                if heard.endswith(b"\n"):
                    return Outcome(**json.loads(heard))
                if not news:
                    return Outcome(False, f"the mirror's process ended early; see {self.log}")
            elif left >= PATIENCE and self._cpu_seconds() < worked + 0.1:
                return Outcome(False, f"no answer for {PATIENCE:g} s: MLflow is down, slow or locked")
        return Outcome(False, f"still writing after {within:g} s")

    def __exit__(self, *_: object) -> None:
        # Every write can be cut short: the next pass starts from what the mirrors hold.
        with self._process:
            self._process.kill()

    def _send(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def _cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            return sum(psutil.Process(self._process.pid).cpu_times()[:2])
        return 0.0
