"""The numbers that the papers' authors released, or that independent implementations agree on."""

import numpy as np
import pytest
import torch
from in_process import RIDGE, Case
from pytest import approx

from fedsweep.sweeps.reading import read
from fedsweep.trainables.algorithms.participation import weigh
from fedsweep.trainables.problems.pca import orthonormalize


def last(base, **changes):
    return Case(base, **changes).curves().iloc[-1]


@pytest.mark.parametrize("k", [1, 5, 20])
@pytest.mark.parametrize(("partition", "loss"), [("even", 0.154), ("slabs", 0.211), ("single", 0.487)])
def test_the_perceptrons_loss_depends_on_steps_and_not_on_k(partition, loss, k):
    end = last(
        read("perceptron"), partition=partition, local_steps=k, rounds=2000 // k, stepsize=0.01, seeds=0
    )
    assert end.train_loss == approx(loss, rel=0.08)  # The figures are from another draw of the data.


def test_the_perceptrons_smoothness():
    case = Case(read("perceptron"), local_steps=1, stepsize=0.01)
    assert case.setting.constants(case.problem(), case.data).smoothness == approx(93, rel=0.05)


@pytest.mark.parametrize("k", [1, 5, 20])
def test_the_convex_lower_bound(k):
    loss = Case(read("convex-lower-bound"), local_steps=k).curves().train_loss.xs(10, level="round")
    assert loss.iloc[-1] == approx(0.0075336, abs=5e-8)
    assert (loss >= k / (16 * 10 * k)).all()


@pytest.mark.parametrize("k", [2, 5, 20])
def test_the_non_convex_lower_bound(k):
    etas = np.unique(np.linspace(2 / k, 1, 5))
    case = Case(
        read("non-convex-lower-bound"),
        local_steps=k,
        stepsize=etas,
        rounds=5,
        evaluate={"gradient_norm": True},
    )
    curves, x = case.curves(), (((1 - etas) ** k + (1 + etas / 2) ** k) / 2) ** 5
    assert curves.train_loss.xs(5, level="round").to_numpy() == approx(x**2 / 8, rel=1e-10)
    assert (curves.gradient_norm**2 >= 1 / 64).all()
    assert case.setting.constants(case.problem(), case.data).growth == approx(16)


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [("I", 4.0), ("II", 5.2), ("original", 3.0), ("renormalized", 13 / 3), ("transformed_II", 4.0)],
)
def test_the_averaging_schemes(scheme, expected):
    draw = weigh(scheme, np.array([0.1, 0.2, 0.3, 0.4]), np.array([1, 3]))
    assert 1 + draw.growth + draw.shares @ (np.array([2, 3, 4, 5])[draw.nodes] - 1) == approx(expected)


def test_the_ridge_optimum():
    case = Case(RIDGE, local_steps=1, stepsize=0.4, rounds=1)
    known = case.setting.constants(case.problem(), case.data)
    assert float(known.optimum.norm()) == approx(2.5297459688, abs=1e-10)
    assert known.least == approx(-0.0947930154, abs=1e-10)


def test_a_small_constant_stepsize_misses_in_proportion():
    """A round is affine, w -> A w + b, so one round from each unit vector gives the limit."""
    k, eta = 5, 1e-4
    training = Case(RIDGE, local_steps=k, stepsize=eta, seeds=range(22), rounds=1).training()
    (stack,) = training.stacks
    stack.server["model"][1:] = torch.eye(21)
    training.play(stack, 0)
    b, *images = stack.server["model"]
    limit = torch.linalg.solve(torch.eye(21) - (torch.stack(images) - b).T, b)
    assert float(training.measure.known.distance(limit[None])) == approx(0.0772 * (k - 1) * eta, rel=2e-3)


def test_a_decaying_stepsize_removes_the_miss():
    ridge = {**RIDGE, "problem": {"name": "tridiagonal_ridge", "mu": 0.5}, "local_steps": 5}
    constant = Case(ridge, stepsize=0.1, rounds=400).curves().distance[0]
    decayed = (
        Case(ridge, stepsize={"theorem": "fedavg"}, rounds=400, evaluate={"every": 200}).curves().distance[0]
    )
    assert constant.iloc[-1] == approx(constant.iloc[-3], rel=1e-6)
    assert decayed[400] == approx(decayed[200] / 2, rel=0.1)
    assert decayed[400] < constant.iloc[-1] / 10


@pytest.mark.parametrize(
    ("alone", "gossip", "distance", "drift"),
    [(0, 1, 2.1950131369, 3.943085e-5), (4, 1, 2.2049286379, 1.144537e-3), (3, 2, 2.1997094747, 1.760481e-4)],
)
def test_ld_sgd_on_a_ring(alone, gossip, distance, drift):
    algorithm, k = {"name": "ld_sgd", "gossip_steps": gossip}, alone + gossip
    end = last(
        RIDGE, algorithm=algorithm, local_steps=k, rounds=100 // k, stepsize=0.1, evaluate={"drift": True}
    )
    assert (end.distance, end.drift) == (approx(distance, abs=1e-10), approx(drift, rel=1e-6))


@pytest.mark.parametrize(
    ("k", "options", "errors"),
    [
        (1, {}, [9.875040e-1, 2.741227e-1, 4.894529e-3]),
        (4, {"align": "none"}, [1.925306e-1, 3.613031e-2, 3.611903e-2]),
        (4, {"align": "sign"}, [4.607786e-1, 3.745135e-2, 3.611903e-2]),
        (4, {"align": "procrustes"}, [4.386834e-1, 1.482366e-2, 1.200410e-2]),
        (4, {"align": "procrustes", "halve": True}, [4.386834e-1, 9.279153e-2, 1.966065e-3]),
    ],
)
def test_local_power(k, options, errors):
    i, j = np.arange(1, 241)[:, None], np.arange(1, 9)
    x = ((i**2 * j + 7 * i * j**2 + 3 * i) % 101 / 50.5 - 1) * 0.8 ** (j - 1)
    pca = {
        "problem": {"name": "pca", "components": 3},
        "data": lambda: (x, np.zeros(240)),
        "dtype": "float64",
    }
    case = Case(
        pca,
        algorithm={"name": "local_power", **options},
        nodes=4,
        partition="contiguous",
        local_steps=k,
        rounds=10,
        seeds=0,
    )
    problem, start = case.problem(), orthonormalize(torch.tensor(j[:, None] ** np.arange(3.0))).flatten()
    problem.initial = lambda seed: (start, start[:0])
    assert list(case.curves(problem=problem).distance[0][[1, 3, 10]]) == approx(errors, rel=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "distance"),
    [
        ("local_sgd", 2.3209200104),
        ("minibatch_sgd", 2.3125534652),
        ({"name": "fedprox", "mu": 1}, 2.3489642295),
        ("scaffold", 2.3144082693),
        ("server_momentum", 2.0126063358),
        ("server_nesterov", 2.0672372638),
        ("server_adam", 1.5996175323),
    ],
)
def test_the_comparisons(algorithm, distance):
    assert last(RIDGE, algorithm=algorithm, local_steps=5, stepsize=0.1, rounds=10).distance == approx(
        distance, abs=1e-10
    )
