"""The runs of one trial on one actor: their rounds, their evaluation, and their saved state."""

from collections.abc import Mapping, Sequence

import numpy as np

from .data.dataset import Array, Data
from .errors import require
from .metrics import Metrics
from .problems.problem import Problem
from .round import Round
from .schedule import Run, is_evaluated, next_evaluation, next_landmark
from .setting import Setting
from .stack import Stack
from .team import Team

Points = dict[str, Array]
"""Points of curves, by column: `run` (its place in the trial), `round`, the counters and the metrics."""


def group(runs: Sequence[Run], most: int, *, by_seed: bool) -> list[list[Run]]:
    """Cuts runs into stacks. Stepsizes of one seed share their minibatches, so many of them go together."""
    seeds = list(dict.fromkeys(seed for _, seed in runs))
    apart = by_seed or len(runs) >= 8 * len(seeds)
    families = [[run for run in runs if run[1] == seed] for seed in seeds] if apart else [list(runs)]
    return [family[start : start + most] for family in families for start in range(0, len(family), most)]


class Training:
    """Results depend on the runs, the lanes and the team's size, but never on where `advance` pauses."""

    def __init__(
        self,
        setting: Setting,
        problem: Problem,
        data: Data,
        runs: Sequence[Run],
        team: Team | None = None,
        lanes: int | None = None,
    ) -> None:
        self.setting, self.problem, self.team = setting, problem, team or Team()
        self.lanes = lanes or problem.lanes
        self.places = {run: place for place, run in enumerate(runs)}
        self.play = Round(setting, problem, self.team, self.lanes)
        self.measure = Metrics(setting, problem, data, self.team)
        nodes = self.play.mine.stop - self.play.mine.start
        # Seeds share a stack only where the nodes alone would not fill it, and all draw the same nodes.
        filled = len(setting.federation) >= self.lanes * self.team.size
        most = self.lanes
        if problem.shares_weights and self.play.plain:
            busy = setting.algorithm.drawn or len(setting.federation)
            most = max(1, self.lanes * self.team.size // max(busy, self.team.size))
        groups = group(runs, most, by_seed=filled or setting.algorithm.redraws)
        self.stacks = [Stack.begin(some, problem, self.play.algorithm, nodes) for some in groups]
        self.round = 0

    @property
    def alive(self) -> list[int]:
        """The places of the runs that are still finite, in the order in which `save` has them."""
        return [self.places[run] for stack in self.stacks for run in stack.runs]

    def advance(self, until: int, *, last: bool = True) -> list[Points]:
        """Trains up to round `until`, which is evaluated whatever the schedule if it is the `last`."""
        points: list[Points] = []
        every, start, stacks = self.setting.evaluation.every, self.round, []
        for stack in self.stacks:  # One stack at a time, so that it stays in the cache.
            round = start
            if round == 0:
                points.append(self._points(stack, 0))
                finite = np.isfinite(points[-1]["train_loss"]).all()
                require(finite, "The loss is not finite before the first step. Check the loss and the data.")
            while round < until and stack.runs:
                landmark = next_landmark(round)
                pause = min(until, landmark, next_evaluation(round, every))
                for each in range(round, pause):
                    self.play(stack, each)
                round = pause
                scheduled = is_evaluated(round, every)
                broken = round == landmark and not stack.server["model"].isfinite().all()
                if scheduled or broken or (last and round == until):
                    points.append(self._points(stack, round))
                # A sweep's last round drops nobody, so that a longer sweep passes through the same states.
                if scheduled or broken:
                    stack = self._survivors(stack, points[-1])
            stacks += [stack] if stack.runs else []
        self.stacks, self.round = stacks, until
        return points

    def _points(self, stack: Stack, round: int) -> Points:
        counters = {"round": round, "step": stack.step, "samples": stack.samples, "bytes": stack.bytes}
        metrics = self.measure(stack)
        broken = ~stack.server["model"].isfinite().all(1).numpy(force=True)
        return {
            "run": np.array([self.places[run] for run in stack.runs]),
            **{name: np.full(len(stack.runs), value) for name, value in counters.items()},
            **{name: np.where(broken, np.nan, value) for name, value in metrics.items()},
        }

    def _survivors(self, stack: Stack, points: Points) -> Stack:
        finite = np.flatnonzero(np.isfinite(points["train_loss"])).tolist()
        if len(finite) == len(stack.runs):
            return stack
        self.play.release()
        return stack.only(finite)

    def save(self) -> dict[str, Array]:
        """The state of the runs that are `alive`: this member's nodes and, from the first, the server."""
        parts = [stack.save(self.problem, server=self.team.rank == 0) for stack in self.stacks]
        return {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}

    def load(self, round: int, alive: Sequence[Run], saved: Mapping[str, Array]) -> None:
        """Continues from the state of a whole team, of any size. It may hold other runs too."""
        rows, stacks = {run: row for row, run in enumerate(alive)}, []
        for stack in self.stacks:
            keep = [place for place, run in enumerate(stack.runs) if run in rows]
            if keep:
                stack = stack if len(keep) == len(stack.runs) else stack.only(keep)
                stack.load(saved, [rows[run] for run in stack.runs], self.problem, self.play.mine)
                stacks.append(stack)
        self.stacks, self.round = stacks, round
