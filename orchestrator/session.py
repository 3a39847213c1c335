"""Ray, at arm's length.

Ray and Tune run in a child process, the conductor, with an environment and a Unix session of its own.
So they start while the main process still loads data, their noise goes to a file, their signal handlers
and settings never touch the caller's, and all that they started can be ended at once.
"""

import os
import secrets
import shutil
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Self

import psutil

from fedsweep.orchestrator.job import Event, Failure, Job, Notice, Progress
from fedsweep.orchestrator.placement import Host
from fedsweep.trainables.errors import InputError, require

LOG = "fedsweep.log"

SETTINGS = {
    "PYTHONUNBUFFERED": "1",
    "RAY_COLOR_PREFIX": "0",
    "RAY_DEDUP_LOGS": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the current folder.
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "300",  # Tune's snapshot is never restored.
}
UNWATCHED = {"RAY_enable_metrics_collection": "0", "RAY_task_events_report_interval_ms": "0"}
"""Without the Ray Dashboard, nobody reads what these spend a laptop's time on."""
NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
"""Tune gives its actors an environment, so they can never take a worker that was started ahead."""


def embedded_environment(private: Path) -> dict[str, str]:
    """What keeps a Ray of our own on loopback, silent, and out of the user's home."""
    # A head asks the cloud metadata services where it is, unless its home holds this file.
    (private / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(private),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this binds Ray to loopback.
        "RAY_TMPDIR": str(private),
        "TUNE_MAX_PENDING_TRIALS_PG": "2",  # Waiting trials only serve to summon more hosts.
    }


def cluster_address(given: str | None) -> str | None:
    """The cluster to join: the one given, else the caller's own, else RAY_ADDRESS. None starts our own."""
    ray = sys.modules.get("ray")
    if not given and ray and ray.is_initialized():
        given = ray.get_runtime_context().gcs_address
    address = given or os.environ.get("RAY_ADDRESS") or "local"
    if address in ("local", "auto"):
        return None if address == "local" else address
    host, _, port = address.rpartition(":")
    require(
        "://" not in address and port.isdigit() and int(port) < 2**16,
        f"--address {address}: give `auto` or the head's HOST:PORT, on a host of the cluster. "
        "From elsewhere, use `ray job submit`.",
    )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"--address {address}: no Ray head answers there ({error}).") from None
    return address


class Session:
    """Ray, started or joined when it is first needed. From `start` to `end` it serves one job."""

    def __init__(self, address: str | None, *, dashboard: bool = False) -> None:
        self.address, self.dashboard = address, dashboard
        self.conductor: subprocess.Popen[bytes] | None = None
        self._hosts: list[Host] | None = None
        self._working = False

    def __enter__(self) -> Self:
        return self

    def start(self) -> None:
        """Returns at once."""
        # Ray's socket paths leave 32 bytes for this folder, which rules out TMPDIR on many systems.
        self.private = Path(tempfile.mkdtemp(prefix="fedsweep-", dir="/tmp"))
        own = {} if self.address else embedded_environment(self.private) | NO_SPARE_WORKERS
        if not (self.address or self.dashboard):
            own |= UNWATCHED
        self.link, theirs = Pipe()
        arguments = [str(each) for each in (theirs.fileno(), os.getpid(), self.private)]
        with theirs, (self.private / LOG).open("wb") as log:
            self.conductor = subprocess.Popen(
                # Ray puts its driver's folder on every worker's path: it must hold none of the user's files.
                [sys.executable, "-P", "-m", "fedsweep.orchestrator.conductor", *arguments],
                cwd=self.private,
                env={"TUNE_MAX_PENDING_TRIALS_PG": "32", **os.environ, **SETTINGS, **own},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.link.send((self.address, self.dashboard))

    def hosts(self) -> list[Host]:
        """Waits for Ray. One that was killed while it started gets another chance."""
        chances = 3
        while self._hosts is None:
            if self.conductor is None:
                self.start()
            try:
                while isinstance(news := self.link.recv(), Notice):
                    print(news.text, file=sys.stderr)
                self._hosts = news
            except (EOFError, ConnectionError):
                last = (self.private / LOG).read_text(errors="replace").strip().rpartition("\n")[2]
                self.end()
                require(not (self.address and "Error" in last), f"--address {self.address}: {last}")
                if not (chances := chances - 1):
                    raise ConnectionError(f"Ray did not start: {last}") from None
        return self._hosts

    def run(self, job: Job, data: object, settings: bytes) -> Iterator[Event]:
        """The job's news, until every trial has ended or Ray has."""
        self.hosts()
        waiting, self._working = set(job.trials), True
        with suppress(EOFError, ConnectionError):
            self.link.send((job, data, settings))
            while waiting:
                event: Event = self.link.recv()
                if isinstance(event, Failure) or (isinstance(event, Progress) and event.done):
                    waiting.discard(event.trial)
                yield event

    def settle(self) -> None:
        """Gives Tune a moment to write its files, after a job that ran to its end."""
        with suppress(EOFError, ConnectionError):
            while self._working and self.link.poll(30):
                self.link.recv()

    def end(self) -> None:
        if self.conductor:
            end_processes(self.conductor.pid, self.private)
            self.conductor.wait()
            self.link.close()
        self.conductor, self._hosts, self._working = None, None, False

    def __exit__(self, *_: object) -> None:
        self.end()


def end_processes(session: int, private: Path) -> None:
    """Kills every other process of a Unix session, and removes its private folder."""
    ended = {os.getpid()}
    while members := {pid for pid in psutil.pids() if _session_of(pid) == session} - ended:
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        ended |= members
    shutil.rmtree(private, ignore_errors=True)


def _session_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None
