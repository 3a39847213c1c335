"""Runs the command line as a user does, and keeps track of every process that it starts."""

import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

FEDSWEEP = (sys.executable, "-P", "-m", "fedsweep")
TINY = ("perceptron", "data.samples=300", "data.features=8", "nodes=4", "rounds=12", "local_steps=[1,3]")


class Command:
    def __init__(self, *arguments, cwd, program=FEDSWEEP, env=()):
        self.mark, self.log = uuid.uuid4().hex, tempfile.TemporaryFile("a+")  # noqa: SIM115
        variables = {**os.environ, "FEDSWEEP_TEST": self.mark, **dict(env)}
        environment = {name: value for name, value in variables.items() if value is not None}
        self.process = subprocess.Popen(
            [*program, *map(str, arguments)], cwd=cwd, env=environment, stdout=self.log, stderr=self.log
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    @property
    def output(self):
        self.log.seek(0)
        return self.log.read()

    def processes(self, title=""):
        """Those that inherited this command's environment, however far down."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("FEDSWEEP_TEST") == self.mark and title in " ".join(
                    process.cmdline()
                ):
                    found.append(process)
        return found

    def until(self, condition, pause=0.05):
        """The condition's first true value. The command must not end before."""
        deadline = time.monotonic() + 240
        while not (value := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(pause)
        return value

    def expect(self, status):
        """Waits for the end, and checks that no process stays behind."""
        assert self.process.wait(480) == status, self.output
        deadline = time.monotonic() + 20
        while left := self.processes():
            assert time.monotonic() < deadline, [process.cmdline() for process in left]
            time.sleep(0.1)
        return self.output


def complete(*arguments, cwd, status=0, **options):
    with Command(*arguments, cwd=cwd, **options) as command:
        return command.expect(status)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
