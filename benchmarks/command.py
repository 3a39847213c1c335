"""fedsweep's command line, run and watched from outside."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.environments import ROOT

FEDSWEEP = [sys.executable, "-P", "-m", "fedsweep"]
CONDUCTOR = "fedsweep.orchestrator.conductor"
SWEEPS = ROOT / "build" / "sweeps"


def workplace(name: str) -> Path:
    """An empty folder for a sweep and its mlflow.db."""
    shutil.rmtree(SWEEPS / name, ignore_errors=True)
    (SWEEPS / name).mkdir(parents=True)
    return SWEEPS / name


def run_line(place: Path, spec: str | Mapping[str, Any], *overrides: str) -> list[str]:
    """`fedsweep run`, into `results` under `place`."""
    if not isinstance(spec, str):
        (place / "spec.yaml").write_text(json.dumps(spec))
    source = spec if isinstance(spec, str) else str(place / "spec.yaml")
    return [*FEDSWEEP, "run", source, *overrides, "--out", str(place / "results")]


@contextmanager
def started(line: Sequence[str], place: Path, status: int = 0) -> Iterator["subprocess.Popen[bytes]"]:
    """Ends the command if it still runs. If it ended by itself, that must have been with `status`."""
    local = {
        key: value for key, value in os.environ.items() if key not in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS")
    }
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(line, cwd=place, env=local, stdout=log, stderr=log)
        try:
            yield process
        finally:
            if (ended := process.poll()) is None:
                process.terminate()
                process.wait()
            elif ended != status:
                log.seek(0)
                raise RuntimeError(f"{' '.join(line)} exited {ended}:\n{log.read()}")


def seconds(line: Sequence[str], place: Path, status: int = 0) -> float:
    start = time.perf_counter()
    with started(line, place, status) as process:
        process.wait()
    return time.perf_counter() - start


def seconds_and_memory(line: Sequence[str], place: Path) -> tuple[float, Counter[str]]:
    """The peaks are in MiB, and are sampled twice a second."""
    start, peaks = time.perf_counter(), Counter[str]()
    with started(line, place) as process:
        while process.poll() is None:
            peaks |= _memory(process.pid)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
    return time.perf_counter() - start, peaks


def _memory(pid: int) -> Counter[str]:
    """`all` counts shared pages once. `head` is the main process and the conductor, `actor` the largest."""
    used = Counter[str]()
    for process in family(pid):
        with suppress(psutil.Error):
            memory, line = process.memory_full_info(), " ".join(process.cmdline())
            used["all"] += memory.pss >> 20
            if process.pid == pid or CONDUCTOR in line:
                used["head"] += memory.rss >> 20
            elif line.startswith("ray::NodeActor"):
                used["actor"] = max(used["actor"], memory.rss >> 20)
    return used


def family(pid: int) -> list[psutil.Process]:
    """A process and its descendants, whatever their Unix session."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def live_results(pid: int) -> list[Path]:
    """Each trial's result.json. Until a sweep ends, Tune keeps them in the conductor's own folder."""
    for process in family(pid):
        with suppress(psutil.Error):
            if CONDUCTOR in process.cmdline():
                return list(Path(process.cwd()).glob("ray/session_latest/artifacts/*/*/*/*/result.json"))
    return []
