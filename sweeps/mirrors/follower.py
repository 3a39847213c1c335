"""The process behind `Mirror`.

It reads its task, then `flush` and `finish`, from standard input. After `finish` it answers with a dot for
each piece of progress, and at last with an Outcome as JSON.
"""

import gc
import io
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Lock, Thread

from filelock import FileLock

from fedsweep.sweeps.folder import load, stamp
from fedsweep.sweeps.mirrors.background import LOCK, Outcome
from fedsweep.sweeps.mirrors.board import Board
from fedsweep.sweeps.mirrors.series import Sweep, arrange
from fedsweep.sweeps.mirrors.uris import scrub

PAUSE = 2.0
"""The least seconds between passes."""
REST = 15
"""A pass is followed by a pause of this many times its CPU time."""
GRACE = 3
"""Seconds that an orphaned process may spend on closing its runs."""

Write = Callable[[Sweep, bool], None]


class ScrubbedLog(io.TextIOBase):
    def __init__(self, uri: str) -> None:
        self.uri = uri

    def write(self, text: str) -> int:
        with suppress(OSError):
            os.write(2, scrub(text, self.uri).encode(errors="replace"))
        return len(text)


class Follower:
    """Runs each mirror on its own thread, so that TensorBoard never waits for MLflow."""

    def __init__(self, folder: Path, uri: str | None) -> None:
        self.folder, self.uri = folder, uri
        self.closing = Event()
        self.alarms: list[SimpleQueue[None]] = [SimpleQueue(), SimpleQueue()]
        self._reading = Lock()
        self._read = lru_cache(maxsize=1)(lambda _stamp: arrange(load(folder)))

    def run(self) -> Outcome:
        writers: list[Write] = [Board(self.folder / "tensorboard").write]
        if self.uri:
            # Imported here so that MLflow's loggers pick up the scrubbed log.
            from fedsweep.sweeps.mirrors.experiment import Experiment

            writers.append(Experiment(self.uri, self.progress).write)
        gc.freeze()
        with FileLock(self.folder / LOCK), ThreadPoolExecutor() as threads:
            problems = list(threads.map(self.follow, writers, self.alarms))
        return Outcome(not any(problems), problems[-1] or problems[0])

    def follow(self, write: Write, alarm: SimpleQueue[None]) -> str:
        """Writes whenever the folder has changed. Returns what went wrong in the last pass, if anything."""
        written, problem = None, ""
        while True:
            closing, start = self.closing.is_set(), time.thread_time()
            try:
                with self._reading:
                    sweep = self._read(stamp(self.folder))
                if closing or sweep is not written:
                    write(sweep, closing)
                written, problem = sweep, ""
            except Exception as error:
                previous, problem = problem, self.describe(error)
                if problem != previous:
                    print(traceback.format_exc())
            if closing:
                return problem
            with suppress(Empty):
                alarm.get(timeout=max(PAUSE, REST * (time.thread_time() - start)))

    def describe(self, error: BaseException) -> str:
        """The root cause in one line: the layers above it only repeat it at length."""
        while cause := error.__cause__ or error.__context__:
            error = cause
        return scrub(f"{type(error).__name__}: {error}", self.uri or "").splitlines()[0][:200]

    def progress(self) -> None:
        if self.closing.is_set():
            answer(".")

    def order(self, closing: bool) -> None:
        if closing:
            self.closing.set()
        for alarm in self.alarms:
            alarm.put(None)

    def listen(self) -> None:
        for line in sys.stdin:
            self.order(closing=line.strip() == "finish")

    def watch(self, parent: int) -> None:
        # The end of standard input is no sure sign: a fork of the parent would keep it open.
        while os.getppid() == parent:
            time.sleep(0.5)
        signal.alarm(GRACE)
        self.order(closing=True)


def answer(text: str) -> None:
    with suppress(BrokenPipeError):
        os.write(1, text.encode())


def main() -> None:
    # A pass makes many objects and few cycles, and collecting them would be a third of its time.
    gc.set_threshold(200_000)
    # A scheduler signals every process of a job. This one has runs to close, and ends with its parent.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    task = json.loads(sys.stdin.readline())
    sys.stdout = sys.stderr = ScrubbedLog(task["uri"] or "")
    follower = Follower(Path(task["folder"]), task["uri"])
    Thread(target=follower.listen, daemon=True).start()
    Thread(target=follower.watch, args=[task["parent"]], daemon=True).start()
    answer(json.dumps(asdict(follower.run())) + "\n")
    os._exit(0)


if __name__ == "__main__":
    main()
