"""Local SGD, which is FedAvg. Every other algorithm is a subclass that overrides what differs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from torch import Tensor

from ..errors import require
from ..federation import Federation
from ..problems.pca import PCA
from ..problems.problem import Gradient, Problem
from ..randomness import Purpose, generator
from ..team import Team
from .participation import Draw, Scheme, pick, weigh

State = dict[str, Tensor]


@dataclass(slots=True)
class Local:
    """Some nodes of some runs, at work. Tensors are [run, node, weight], or broadcast to that."""

    model: Tensor
    """y, which the steps change in place."""
    server: State
    """The server's state, to read only."""
    memory: State
    """What these nodes keep from round to round."""
    gradient: Callable[[Tensor], Gradient]
    """`gradient(at)(out, scale)` adds `scale` times this step's minibatch gradient at `at` to `out`."""
    nodes: Tensor
    """The nodes' numbers."""
    importance: Tensor
    """p_i over the node's share in this round's sums. Send a value times this to sum it by p_i."""
    phase: int
    stepsize: Tensor
    step: int = 0
    """t, counted from the start of the run."""
    scratch: State = field(default_factory=dict)
    """For values that last from `begin` to `send`."""

    @property
    def start(self) -> Tensor:
        """x, the server's model."""
        return self.server["model"].expand_as(self.model)


@dataclass(kw_only=True)
class LocalSGD:
    """Each node starts from x and takes K steps y <- y - eta g(y). Then x <- x + sum p_i (y_i - x)."""

    drawn: int | None = None
    """How many nodes take part in a round. By default all do."""
    scheme: Scheme = "renormalized"
    decay: Literal["none", "round", "step"] = "none"
    """The stepsize is eta, eta / (1 + r) in round r, or eta gamma / (gamma + t) at step t."""
    gamma: float = 1.0

    sends: ClassVar[int] = 1
    """How many tensors `send` returns."""
    has_stepsize: ClassVar[bool] = True

    # Two licences to save work, which no subclass inherits, since an override could make them false.
    poolable_steps: ClassVar[float] = 1
    """For K up to this, the sums are linear in gradients taken at x, so the nodes' batches may be one."""
    ignores_idle_weights: ClassVar[bool] = True
    """A weight whose gradient is always zero neither moves nor matters, so a problem may leave it out."""

    def __init_subclass__(cls) -> None:
        cls.poolable_steps = vars(cls).get("poolable_steps", 0)
        cls.ignores_idle_weights = vars(cls).get("ignores_idle_weights", False)

    @property
    def takes_plain_steps(self) -> bool:
        """Whether nodes start from x and only follow their gradients, as they do here."""
        return type(self).begin is LocalSGD.begin and type(self).step is LocalSGD.step

    def prepare(self, problem: Problem, federation: Federation, local_steps: int) -> None:
        """Refuses a setting that makes no sense, and works out whatever depends on it."""
        require(not isinstance(problem, PCA), "`problem: pca` needs `algorithm: local_power`.")
        require(self.gamma > 0, "gamma must be positive.")
        require(self.gamma == 1 or self.decay == "step", "gamma needs `decay: step`.")
        nodes = len(federation)
        require(self.drawn is None or 1 <= self.drawn <= nodes, f"drawn must be from 1 to the {nodes} nodes.")
        require(self.drawn or self.scheme == "renormalized", "a scheme needs `drawn`, the nodes in a round.")

    # The state.

    def server_state(self, model: Tensor) -> State:
        """What the server keeps besides "model": [run, weight] -> [run, ...] each."""
        return {}

    def node_state(self, model: Tensor) -> State:
        """What each node keeps, as all have it at first: [run, weight] -> [run, weight] each."""
        return {}

    # The shape of a round.

    @property
    def redraws(self) -> bool:
        """Whether the nodes that take part may depend on the seed and the round."""
        return self.drawn is not None

    def draw(self, federation: Federation, seed: int, round: int) -> Draw:
        """Called once a stack, unless `redraws`."""
        if self.drawn is None:
            return weigh("original", federation.weights, np.arange(len(federation)))
        picked = pick(self.scheme, federation, self.drawn, generator(Purpose.PARTICIPATION, seed, round))
        return weigh(self.scheme, federation.weights, picked)

    def phases(self, local_steps: int, round: int) -> list[int]:
        """The number of steps before each time that the nodes communicate in this round."""
        return [local_steps]

    def rate(self, round: int, step: int) -> float:
        """The factor on the stepsize."""
        if self.decay == "none":
            return 1.0
        return 1 / (1 + round) if self.decay == "round" else self.gamma / (self.gamma + step)

    def messages(self, nodes: int, phases: list[int]) -> int:
        """How many model-sized messages cross the network in a round in which `nodes` take part."""
        return 2 * self.sends * nodes

    # The work of a phase, in order.

    def begin(self, local: Local) -> None:
        local.model.copy_(local.start)

    def step(self, local: Local) -> None:
        local.gradient(local.model)(local.model, -local.stepsize)

    def send(self, local: Local) -> list[Tensor]:
        """What is summed over the nodes, each by its share. The first is the change of the model."""
        return [local.model.sub_(local.start)]

    def exchange(self, memory: State, team: Team) -> None:
        """Communication from node to node. `memory` holds all of this actor's nodes."""

    def update(self, server: State, sums: list[Tensor], phase: int) -> None:
        """Changes the server's state in place. Tensors are [run, weight]."""
        server["model"] += sums[0]
