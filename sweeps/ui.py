"""`fedsweep ui`: MLflow's UI and TensorBoard for one sweep, on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from rich.console import Console

from fedsweep.sweeps.folder import load
from fedsweep.sweeps.mirrors.background import LOCK, NO_TELEMETRY, RECORD, Mirror
from fedsweep.sweeps.mirrors.uris import SERVERS, database_file, scheme, sqlite_uri
from fedsweep.trainables.errors import require

HOST = "127.0.0.1"
LOG = "ui.log"
# A sweep has no use for the gateway or for the job runner's many processes, and the catalog is a download.
QUIET = {
    **NO_TELEMETRY,
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    process: subprocess.Popen[bytes]

    def address(self, log: Path) -> str:
        """Waits until the server listens."""
        while True:
            self.check(log)
            with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1):
                return f"http://{HOST}:{self.port}"
            time.sleep(0.1)

    def check(self, log: Path) -> None:
        require(self.process.poll() is None, f"{self.name} has stopped. {log} says why.")


def serve(folder: Path, console: Console) -> None:
    """Brings both mirrors up to date and serves them until Ctrl-C, SIGTERM or a hang-up."""
    folder = folder.absolute()
    results, log = load(folder), folder / LOG
    runs = results.runs
    require(
        os.access(folder, os.W_OK), f"{folder} is read-only, and the dashboards write there. Copy it first."
    )
    # A setting has a mean curve once its runs have ended.
    view = "runs" if runs["status"].eq("unfinished").groupby(runs["setting_key"]).any().all() else "settings"

    # With the same ports each time, the browser remembers its settings and a tunnel can stay open.
    port = 20_000 + zlib.crc32(results.id.encode()) % 10_000

    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.signal(number, _exit))
        uri = _source(folder)
        local = scheme(uri) not in SERVERS
        if why := _catch_up(folder, uri if local else None, log):
            console.print(f"The dashboards are behind the folder: {why}")
        board = ["tensorboard.main", "--logdir", str(folder / "tensorboard")]
        servers = [stack.enter_context(running("TensorBoard", board, port + 1, log))]
        if local:
            command = ["mlflow", "server", "--backend-store-uri", uri, "--workers", "1"]
            servers.append(stack.enter_context(running("MLflow", command, port, log)))
        base = servers[1].address(log) if local else re.sub(r"//[^/]*@", "//", uri).rstrip("/")
        if experiment := _record(folder).get("experiment_id"):
            page = f"{base}/#/experiments/{experiment}/runs?workflowType=machine_learning"
            console.print(f"MLflow:       {page}&viewStateShareKey={view}&compareRunsMode=CHART")
            console.print(f"  every run:  {page}&viewStateShareKey=runs")
        else:
            console.print(f"MLflow:       {base}")
        # Smoothing averages over points, and these lie further apart with every round.
        console.print(f"TensorBoard:  {servers[0].address(log)}/?smoothing=0")
        console.print("Ctrl-C stops them." if local else "Ctrl-C stops TensorBoard.")
        while True:
            time.sleep(0.5)
            for server in servers:
                server.check(log)


def _record(folder: Path) -> dict[str, str]:
    return json.loads((folder / RECORD).read_bytes()) if (folder / RECORD).exists() else {}


def _source(folder: Path) -> str:
    """The server or SQLite file that the sweep was mirrored to. Failing that, a database in the folder."""
    uri = _record(folder).get("uri", "")
    file = database_file(uri)
    if scheme(uri) in SERVERS:
        return uri
    return sqlite_uri(file if file and file.is_file() else folder / "mlflow.db")


def _catch_up(folder: Path, uri: str | None, log: Path) -> str:
    """Mirrors the folder, unless a running sweep is doing so. Returns what went wrong, if anything."""
    try:
        with FileLock(folder / LOCK, timeout=0):
            pass
    except Timeout:
        return ""
    with Mirror(folder, uri, log) as mirror:
        return mirror.finish().why


@contextmanager
def running(name: str, arguments: list[str], preferred: int, log: Path) -> Iterator[Server]:
    port = _free_port(preferred)
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments, "--host", HOST, "--port", str(port)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # PYTHONSAFEPATH keeps the user's own modules off the path, of the servers' children too.
            env={**os.environ, **QUIET, "PYTHONSAFEPATH": "1"},
            start_new_session=True,
        )
    try:
        yield Server(name, port, process)
    finally:
        # SQLite's transactions make a kill safe, and it cannot hang on an open connection.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _free_port(preferred: int) -> int:
    try:
        probe = socket.create_server((HOST, preferred))
    except OSError:
        probe = socket.create_server((HOST, 0))
    with probe:
        return int(probe.getsockname()[1])


def _exit(number: int, _frame: object) -> None:
    raise SystemExit(128 + number)
