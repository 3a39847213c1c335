"""Watches over trials that no host is there for. Tune would let them wait for ever, in silence."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from fedsweep.orchestrator import hosts
from fedsweep.orchestrator.job import Job, Notice, Shape
from fedsweep.orchestrator.placement import Host


class StrandedError(Exception):
    """Ends the search, so that what is left is planned again for the hosts that remain."""


class Lookout(tune.Callback):
    """Acts only while no trial runs, so that it never costs work."""

    def __init__(self, job: Job, tell: Callable[[Notice], None]) -> None:
        self.job, self.tell = job, tell
        self.said, self.hopeless, self.checked = "", 0, time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for.

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if time.monotonic() < self.checked + 1:
            return
        self.checked, patience = time.monotonic(), self.job.patience_seconds
        pending = (trial.config["setting"]["trial"] for trial in trials if trial.status == TuneTrial.PENDING)
        shapes = {self.job.trials[each["name"]].shape for each in pending}
        running = any(trial.status == TuneTrial.RUNNING for trial in trials)
        if running or not shapes or _any_fits(shapes, hosts.present()):
            self.said, self.hopeless = "", 0
        elif _any_fits(shapes, hosts.obtainable()):
            self._say("Waiting for hosts: the autoscaler has been asked. `ray status` shows how that goes.")
            self.hopeless = 0
        else:
            self._say(f"Too few hosts are left for a trial. Waiting {patience:g} s for one to return.")
            self.hopeless += 1
            if self.hopeless > patience:
                raise StrandedError

    def _say(self, text: str) -> None:
        if text != self.said:
            self.tell(Notice(text))
        self.said = text


def _any_fits(shapes: Iterable[Shape], among: list[Host]) -> bool:
    return any(sum(host.holds(shape) for host in among) >= shape.actors for shape in shapes)
