"""The Tune trial: a driver that commands spans of rounds, writes checkpoints and recovers from mishaps."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray
from ray import tune

from fedsweep.orchestrator import checkpoint
from fedsweep.orchestrator.actor import Mishap
from fedsweep.orchestrator.crew import Crew, Waiting
from fedsweep.orchestrator.hosts import this_host
from fedsweep.orchestrator.job import Job, Trial
from fedsweep.trainables.errors import InputError

SPAN_SECONDS = 2.0
REPORT_SECONDS = 5.0
RETRIES = 3


class Driver(tune.Trainable):
    """Its state is the trial's checkpoint in the results folder, so Tune has none to save or restore."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        """The trial's placement group: the driver, which needs no CPU, and then each node actor."""
        shape = config["setting"]["trial"]
        actor = {"CPU": shape["cpus"], "GPU": shape["gpus"], "memory": shape["memory"]}
        return tune.PlacementGroupFactory([{this_host(): 0.0001}, *[actor] * shape["actors"]])

    def setup(self, config: dict[str, Any], job: Job, inputs: list[Any]) -> None:  # type: ignore[override]
        self.job, self.inputs = job, inputs
        self.crew: Crew | None = None
        self.work: Iterator[None] | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.work = None  # Nothing more: Tune does not retry a failure here.
        return True

    def step(self) -> dict[str, Any]:
        if self.work is None:
            self.report: dict[str, Any] = {"timesteps_total": 0}  # Tune plots against this.
            self.work = self._attempts(self.job.trials[self.config["setting"]["trial"]["name"]])
        # Tune stores every report, so those of a long trial come less often.
        pause = min(1 + self.iteration / 20, REPORT_SECONDS, self.job.patience_seconds)
        due = time.monotonic() + pause
        done = not any(time.monotonic() > due for _ in self.work)
        report = {**self.report, "done": done}
        self.report.pop("notice", None)
        return report

    def _attempts(self, trial: Trial) -> Waiting[None]:
        """Trains until the trial is complete, or failed in a way that another driver would not mend."""
        self.lanes, most_lanes, patience = 1, None, self.job.patience_seconds
        while True:
            try:
                yield from self._train(trial, most_lanes, patience)
                return
            except OSError as error:
                self.report["unwritable"] = [error.errno, error.strerror, error.filename]
                return
            except InputError as error:
                self.report["failure"] = str(error)
                return
            except Mishap as mishap:
                self.cleanup()
                if mishap.kind == "lost":
                    raise  # The host may be gone too, so Tune places the trial anew.
                if mishap.kind == "memory" and self.lanes > 1:
                    most_lanes = self.lanes // 2
                    self.report["notice"] = f"out of memory; retrying with stacks of {most_lanes}"
                elif mishap.kind == "frozen" and patience < self.job.patience_seconds * 2**RETRIES:
                    patience *= 2
                    self.report["notice"] = f"{mishap}; retrying from the checkpoint"
                else:
                    self.report["failure"] = mishap.text
                    return

    def _train(self, trial: Trial, most_lanes: int | None, patience: float) -> Waiting[None]:
        job = self.job
        saved = checkpoint.read(job.folder, trial, state=lambda name: True)
        if self.crew is None:
            self.crew = Crew(trial.shape, patience)
            yield from self.crew.assemble(job, *self.inputs)
        crew, crew.patience = self.crew, patience
        suited = min((yield from crew.command("prepare", trial.setting)))
        useful = len(trial.runs) * int(job.axes[trial.setting]["nodes"])
        self.lanes = most_lanes or (saved.lanes if saved.device == crew.device else min(suited, useful))
        saved.device, saved.lanes = crew.device, self.lanes
        yield from crew.command(
            "begin", trial.runs, self.lanes, saved.round, saved.alive, ray.put(saved.state)
        )
        saved.state = {}
        span, saved_at = 1, time.monotonic()
        while saved.round < job.rounds and saved.alive:
            until, start = min(job.rounds, saved.round + span), time.monotonic()
            (points, alive), *_ = yield from crew.command("advance", until, until == job.rounds)
            saved.extend(points)
            saved.round, saved.alive = until, [trial.runs[place] for place in alive]
            self._note(until, points)
            now = time.monotonic()
            span = max(
                1, min(8 * span, int(span * min(SPAN_SECONDS, job.checkpoint_seconds) / (now - start)))
            )
            if until == job.rounds or not alive or now - saved_at >= job.checkpoint_seconds:
                saved.state = join_states((yield from crew.command("save")))
                checkpoint.write(job.folder, trial, saved)
                saved.state, saved_at = {}, time.monotonic()

    def _note(self, round: int, points: list[dict[str, Any]]) -> None:
        """Tune gets the least of the runs' latest losses. The results folder has every curve."""
        self.report |= {"timesteps_total": round, "reached_at": time.time()}
        latest = max((some["round"][0] for some in points), default=None)
        losses = [loss for some in points if some["round"][0] == latest for loss in some["train_loss"]]
        if finite := [float(loss) for loss in losses if np.isfinite(loss)]:
            self.report["least_train_loss"] = min(finite)

    def cleanup(self) -> None:
        if self.crew:
            self.crew.dismiss()
        self.crew = None


def join_states(states: list[dict[str, Any]]) -> dict[str, Any]:
    """The first actor has the server. Each has its own nodes of every [run, node, weight]."""
    return {
        name: np.concatenate([state[name] for state in states], 1) if name.startswith("memory/") else value
        for name, value in states[0].items()
    }
