"""What the user sees while a sweep trains."""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

from fedsweep.orchestrator.job import Progress

LINE_SECONDS = 30


def plain_console(*, quiet: bool = False) -> Console:
    """Names and paths are the user's text, never markup."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet)


class Bar:
    """A bar with the time left on a terminal, and a line now and then in a log."""

    def __init__(self, console: Console, rounds: int, trials: Mapping[str, tuple[int, float]]) -> None:
        """`trials` has each trial's first round, and a number in proportion to the time of a round."""
        self.console, self.rounds = console, rounds
        self.reached = {name: first for name, (first, _) in trials.items()}
        self.weights = {name: weight for name, (_, weight) in trials.items()}
        self.total = sum((rounds - first) * weight for first, weight in trials.values())
        self.completed, self.done, self.printed = 0.0, 0, time.monotonic()
        self.first: tuple[float, float] | None = None
        columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
        self.bar = progress.Progress(
            *columns,
            "{task.description}",
            console=console,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self.task = self.bar.add_task("starting", total=self.total)

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def update(self, event: Progress) -> None:
        now = time.monotonic()
        round = self.rounds if event.done else max(event.round, self.reached[event.trial])
        self.completed += (round - self.reached[event.trial]) * self.weights[event.trial]
        self.reached[event.trial] = round
        self.done += event.done
        text = f"{self.done} of {len(self.reached)} trials"
        if self.first is None:
            self.first = (now, self.completed) if self.completed else None  # Starting up is no guide.
        elif self.completed > self.first[1]:
            left = (self.total - self.completed) * (now - self.first[0]) / (self.completed - self.first[1])
            text += f", {timedelta(seconds=int(min(max(left, 0), 1e10)))} left"
        self.bar.update(self.task, completed=self.completed, description=text)
        if not self.console.is_terminal and now > self.printed + LINE_SECONDS:
            self.printed = now
            self.console.print(f"{self.completed / self.total:4.0%}  {text}")

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self.bar.stop()
