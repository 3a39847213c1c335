"""Everything that the runs of one setting have in common."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from .algorithms.local_sgd import LocalSGD
from .data.dataset import Data
from .federation import Federation
from .problems.problem import Constants, Problem
from .theory import Theorem


@dataclass(frozen=True)
class Evaluation:
    every: int | None = None
    samples: int | None = None
    """Evaluate on this many training samples, and as many test samples, always the same ones."""
    drift: bool = False
    gradient_norm: bool = False


@dataclass(frozen=True)
class Setting:
    make_problem: Callable[..., Problem]
    """(data, *, device) -> Problem. Settings that can share a problem share this object."""
    federation: Federation
    algorithm: LocalSGD
    local_steps: int
    batch_size: int | None
    """None takes all of a node's samples."""
    weight_decay: float = 0.0
    evaluation: Evaluation = Evaluation()
    theorem: Theorem | None = None

    def constants(self, problem: Problem, data: Data) -> Constants:
        known = problem.constants(self.federation.sample_weights(len(data.train)))
        if not self.weight_decay:
            return known
        if known.smoothness is None:
            return Constants()
        # Weight decay moves the optimum, and adds its curvature to a loss that was at least convex.
        curved = Constants(known.smoothness + self.weight_decay, (known.convexity or 0) + self.weight_decay)
        return replace(curved, interpolates=False)
