"""A Tune callback that looks at the trials once a second."""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from fedsweep.orchestrator.job import Event, Job


class Ticker(tune.Callback):
    """Its children count ticks and not the clock, so that a laptop may sleep."""

    def __init__(self, job: Job, tell: Callable[[Event], None]) -> None:
        self.job, self.tell, self._ticked = job, tell, time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for.

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if time.monotonic() >= self._ticked + 1:
            self._ticked = time.monotonic()
            self.tick(trials)

    @abstractmethod
    def tick(self, trials: list[TuneTrial]) -> None: ...


def name_of(trial: TuneTrial) -> str:
    return str(trial.config["setting"]["trial"]["name"])
