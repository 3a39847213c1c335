"""One contract for every algorithm, the reductions between them, and plain reimplementations."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from in_process import PERCEPTRON, Case, as_team, table
from pandas.testing import assert_frame_equal
from torch.nn.functional import binary_cross_entropy
from torch.testing import assert_close

import fedsweep
from fedsweep.orchestrator.driver import join_states
from fedsweep.trainables.algorithms import ALGORITHMS
from fedsweep.trainables.errors import InputError

PCA = {
    "problem": {"name": "pca", "components": 2},
    "data": {"name": "spectrum", "samples": 200, "features": 6},
    "nodes": 6,
    "algorithm": "local_power",
    "local_steps": 3,
    "rounds": 6,
    "seeds": [0, 1],
    "dtype": "float64",
}
GRID = {
    **PERCEPTRON,
    "stepsize": [0.02, 0.05],
    "seeds": [0, 1],
    "evaluate": {"drift": True, "gradient_norm": True},
}
NETWORK = {**GRID, "model": {"name": "mlp"}, "loss": "cross_entropy", "rounds": 4}
CASES = {
    **{name: {**GRID, "algorithm": name} for name in ALGORITHMS},
    "local_power": PCA,
    **{
        f"{name} on a network": {**NETWORK, "algorithm": name} for name in ("local_sgd", "scaffold", "ld_sgd")
    },
    **{
        f"scheme {scheme}": {
            **GRID,
            "algorithm": {"name": "fedavg", "drawn": 2, "scheme": scheme, "decay": "round"},
        }
        for scheme in ("I", "II", "transformed_II", "original", "renormalized")
    },
    "partial scaffold": {
        **GRID,
        "algorithm": {"name": "scaffold", "drawn": 3, "decay": "step"},
        "weight_decay": 0.1,
    },
    "ld_sgd with decay": {**GRID, "algorithm": {"name": "ld_sgd", "graph": "torus", "halve_every": 2}},
    "pooled": {**GRID, "local_steps": 1, "evaluate": {}},
    "full batches": {**GRID, "batch_size": "full"},
    "empty nodes": {**GRID, "partition": "single", "weights": "equal"},
    "many stepsizes": {**GRID, "stepsize": {"start": 0.01, "stop": 0.09, "step": 0.01}},
    "convex theorem": {**GRID, "partition": "even", "stepsize": {"theorem": "convex"}},
}


def assert_same_curves(one, other):
    assert_frame_equal(one, other, rtol=1e-9, atol=1e-14)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return Case(CASES[request.param])


def test_stacked_equals_alone(case):
    alone = {place: case.curves(runs=[run], lanes=1).loc[0] for place, run in enumerate(case.runs)}
    assert_same_curves(case.curves(), pd.concat(alone, names=["run"]))


@pytest.mark.parametrize("actors", [2, 6])
def test_split_equals_whole(case, actors):
    problems = [case.problem() for _ in range(actors)]
    trainings = {}
    for rank, problem in enumerate(problems):  # Initialization seeds torch's one global generator.
        starts = {seed: problem.initial(seed) for seed in case.spec.seeds}
        problem.initial, trainings[rank] = starts.__getitem__, problem
    for curves in as_team(actors, lambda team: case.curves(team=team, problem=trainings[team.rank])):
        assert_same_curves(curves, case.curves())


def test_resumed_equals_uninterrupted(case):
    first, second = case.training(), case.training()
    points = first.advance(3, last=False)
    second.load(3, [case.runs[place] for place in first.alive], first.save())
    assert_frame_equal(table(points + second.advance(case.spec.rounds)), case.curves(), check_exact=True)


@pytest.mark.parametrize("name", ["scaffold", "ld_sgd"])
def test_a_team_of_another_size_resumes(name):
    case = Case(CASES[name])

    def begin(team):
        training = case.training(team=team)
        training.advance(3)
        return training.save()

    whole = case.training()
    whole.load(3, case.runs, join_states(as_team(3, begin)))
    assert_same_curves(table(whole.advance(6)), case.curves().query("round > 3"))


@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name != "local_power"])
def test_a_diverging_neighbour_changes_nothing_and_is_dropped(name):
    case = Case(PERCEPTRON, algorithm=name, loss="mse", stepsize=[0.02, 1e30], local_steps=8)
    training = case.training()
    together = table(training.advance(6))
    assert_same_curves(together.loc[0], case.curves(runs=case.runs[:1]).loc[0])
    assert training.alive == [0]
    assert not np.isfinite(together.loc[1].train_loss.iloc[-1])


@pytest.mark.parametrize("lanes", [1, None])
def test_a_loss_that_raises_on_nan_only_ends_the_diverged_run(lanes):
    def loss(output, target):
        return binary_cross_entropy(output[:, 0].sigmoid(), target.to(output.dtype)) + output.square().mean()

    case = Case(PERCEPTRON, loss=loss, stepsize=[0.02, 1e30], local_steps=8)
    together = case.curves(lanes=lanes)
    assert_same_curves(together.loc[0], case.curves(runs=case.runs[:1]).loc[0])
    assert not np.isfinite(together.loc[1].train_loss.iloc[-1])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"local_steps": 1}, {"local_steps": 1, "algorithm": "minibatch_sgd"}),
        ({}, {"algorithm": {"name": "fedprox", "mu": 0}}),
        ({}, {"algorithm": {"name": "server_momentum", "beta": 0}}),
        ({}, {"algorithm": {"name": "fedavg", "drawn": 6, "scheme": "II"}}),
        ({"weights": "equal"}, {"weights": "equal", "algorithm": {"name": "ld_sgd", "graph": "complete"}}),
        ({"local_steps": 1}, {"local_steps": 1, "evaluate": {"drift": True}}),
        ({"algorithm": "minibatch_sgd"}, {"algorithm": "minibatch_sgd", "evaluate": {"drift": True}}),
    ],
    ids=["K=1", "fedprox", "momentum", "all drawn", "complete graph", "pooled", "pooled minibatch"],
)
def test_reductions(one, other):
    assert_close(Case(PERCEPTRON, **one).model(), Case(PERCEPTRON, **other).model(), rtol=1e-11, atol=1e-14)


def test_local_power_with_one_step_is_power_iteration():
    case = Case(PCA, local_steps=1, seeds=0)
    x, z = torch.tensor(case.data.train.x), case.problem().initial(0)[0].view(6, 2)
    for _ in range(6):
        z = torch.linalg.qr(x.T @ x @ z).Q
    assert_close(case.model().view(6, 2).abs(), z.abs())


@pytest.mark.parametrize("scheme", ["I", "transformed_II", "renormalized"])
def test_partial_scaffold_with_weight_decay_matches_a_plain_loop(scheme):
    algorithm = {"name": "scaffold", "drawn": 3, "scheme": scheme, "decay": "round"}
    case = Case(PERCEPTRON, algorithm=algorithm, loss="logistic", weight_decay=0.1)
    inputs = np.column_stack([case.data.train.x, np.ones(300)])
    signs, p = 2.0 * case.data.train.y - 1, case.setting.federation.weights
    x, controls, samples = np.zeros(9), np.zeros((6, 9)), 0
    for r in range(6):
        draw, c, change = case.setting.algorithm.draw(case.setting.federation, 0, r), p @ controls, 0
        for node, share in zip(draw.nodes, draw.shares, strict=True):
            y, eta = x.copy(), 0.05 / (1 + r) * (6 * p[node] if scheme == "transformed_II" else 1)
            for step in range(3 * r, 3 * r + 3):
                rows = case.batch(0, node, step)
                slope = -signs[rows] / (1 + np.exp(signs[rows] * (inputs[rows] @ y)))
                y = y - eta * (slope @ inputs[rows] / 2 + 0.1 * y + c - controls[node])
                samples += 2
            controls[node] += (x - y) / (3 * eta) - c
            change = change + share * (y - x)
        x = x + change
    assert_close(case.model(), torch.tensor(x), rtol=1e-10, atol=1e-14)
    end, loss = case.curves().iloc[-1], np.log1p(np.exp(-signs * (inputs @ x))).mean()
    assert (end.train_loss, end.objective) == pytest.approx((loss, loss + 0.05 * x @ x), rel=1e-10)
    assert (end.step, end.samples, end.bytes) == (18, samples, samples // 6 * 4 * 9 * 8)


def test_the_objective_its_gradient_and_drift_on_unequal_nodes():
    case = Case(PERCEPTRON, weights="equal", rounds=1, evaluate={"drift": True, "gradient_norm": True})
    inputs = torch.tensor(np.column_stack([case.data.train.x, np.ones(300)]))
    signs, federation = torch.tensor(2.0 * case.data.train.y - 1), case.setting.federation

    def loss(w, rows):
        return (1 - signs[rows] * (inputs[rows] @ w)).relu().square().mean()

    def objective(w):
        return sum(loss(w, federation.everything(np.array([node]))[0]) for node in range(6)) / 6

    models = torch.zeros(6, 9, dtype=torch.float64)
    for node in range(6):
        for step in range(3):
            models[node] -= 0.05 * torch.func.grad(loss)(models[node], case.batch(0, node, step))
    x, end = models.mean(0), case.curves().iloc[-1]
    expected = (
        loss(x, slice(None)),
        objective(x),
        torch.func.grad(objective)(x).norm(),
        (models - x).square().sum() / 6,
    )
    assert [end.train_loss, end.objective, end.gradient_norm, end.drift] == pytest.approx(
        [*map(float, expected)]
    )
    assert end.train_accuracy == pytest.approx(float(((inputs @ x).sign() == signs).double().mean()))


def test_node_draws_follow_the_seed_and_the_weights():
    setting = Case(PERCEPTRON, algorithm={"name": "fedavg", "drawn": 2, "scheme": "I"}).setting
    draws = [[setting.algorithm.draw(setting.federation, seed, r) for r in range(2000)] for seed in (0, 1)]
    assert [list(draw.nodes) for draw in draws[0]] != [list(draw.nodes) for draw in draws[1]]
    shares = sum(np.bincount(draw.nodes, draw.shares, 6) for draw in draws[0]) / 2000
    assert shares == pytest.approx(setting.federation.weights, abs=0.02)


def test_minibatches_are_uniform_over_a_nodes_own_samples():
    federation, node = Case(PERCEPTRON, partition="even").setting.federation, np.array([2])
    rows, counts = np.unique(
        federation.minibatches(np.array([0]), node, np.arange(10_000), 5), return_counts=True
    )
    assert set(rows) == set(federation.everything(node)[0])
    assert counts == pytest.approx(1000, rel=0.15)


def test_a_subclass_inherits_no_licence_to_pool():
    @dataclass
    class SignSGD(fedsweep.LocalSGD):
        def send(self, local):
            return [super().send(local)[0].sign()]

    pooled, apart = (
        Case(PERCEPTRON, algorithm=SignSGD, local_steps=1, evaluate={"drift": d}) for d in (False, True)
    )
    assert torch.equal(pooled.model(), apart.model())


@dataclass
class Momenta(fedsweep.LocalSGD):
    """Momentum on the nodes and on the server, kept in place or by assigning new tensors."""

    in_place: bool = True

    def server_state(self, model):
        return {"last": torch.zeros_like(model)}

    node_state = server_state

    def keep(self, state, value):
        state["last"] = state["last"].copy_(value) if self.in_place else value

    def step(self, local):
        velocity = 0.5 * local.memory["last"]
        local.gradient(local.model)(velocity, torch.ones_like(local.stepsize))
        self.keep(local.memory, velocity)
        local.model = local.model - local.stepsize * velocity

    def update(self, server, sums, phase):
        server["model"] = server["model"] + sums[0] + 0.5 * server["last"]
        self.keep(server, sums[0])


@pytest.mark.parametrize("drawn", [None, 3])
def test_an_algorithm_may_assign_its_state(drawn):
    cases = [Case(PERCEPTRON, algorithm=Momenta(drawn=drawn, in_place=way)) for way in (True, False)]
    assert_close(cases[0].model(), cases[1].model(), rtol=1e-12, atol=0)


def test_mistakes_that_would_give_wrong_numbers_are_named():
    class Twice(fedsweep.LocalSGD):
        def step(self, local):
            gradient = local.gradient(local.model)
            for _ in range(2):
                gradient(local.model, -local.stepsize / 2)

    class Counter(fedsweep.LocalSGD):
        def server_state(self, model):
            return {"t": torch.zeros(1)}

    for changes, cause in [
        ({"algorithm": Twice}, "added once"),
        ({"algorithm": Counter}, "a row for each run"),
        ({"loss": lambda output, target: output.log().mean()}, "not finite before the first step"),
    ]:
        with pytest.raises(InputError, match=cause):
            Case(PERCEPTRON, **changes).model()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"algorithm": {"name": "ld_sgd", "edges": [[0, 1], [1, 2], [3, 4], [4, 5]]}}, "disconnected"),
        ({"algorithm": {"name": "ld_sgd", "edges": [[0, 6]]}}, "nodes from 0 to 5"),
        ({"algorithm": {"name": "ld_sgd", "matrix": [[0.5, 0.5], [0.4, 0.6]]}, "nodes": 2}, "not symmetric"),
        ({"algorithm": {"name": "ld_sgd", "matrix": [[0.5, 0.4], [0.4, 0.5]]}, "nodes": 2}, "sums to 0.9"),
        ({"algorithm": {"name": "ld_sgd", "matrix": [[0, 1], [1, 0]]}, "nodes": 2}, "swap for ever"),
        ({"algorithm": {"name": "ld_sgd", "matrix": [[1]]}}, "6 rows"),
        ({"algorithm": {"name": "ld_sgd", "gossip_steps": 4}}, "gossip_steps"),
        ({"algorithm": {"name": "ld_sgd", "drawn": 2}}, "without a server"),
        ({"algorithm": {"name": "fedavg", "drawn": 7}}, "drawn must be"),
        ({"algorithm": {"name": "fedavg", "scheme": "I"}}, "needs `drawn`"),
        ({"algorithm": {"name": "fedavg", "gamma": 5}}, "needs `decay: step`"),
        ({"algorithm": "local_power"}, "needs `problem: pca`"),
        (
            {"problem": "pca", "model": None, "loss": None, "batch_size": None},
            "needs `algorithm: local_power`",
        ),
        ({"stepsize": {"theorem": "strongly_convex"}}, "needs mu"),
        ({"stepsize": {"theorem": "convex"}, "algorithm": "scaffold"}, "plain local_sgd"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        Case(PERCEPTRON, **changes)
