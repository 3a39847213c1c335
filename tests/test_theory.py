"""Each theorem's stepsize, and its bound on the mean over many seeds."""

import pytest
import torch
from in_process import PERCEPTRON, Case

CONVEX = {
    **PERCEPTRON,
    "data": {"name": "hyperplane", "samples": 300, "features": 8, "margin": 0.2},
    "weights": "equal",
    "partition": "shards",
    "batch_size": 1,
    "seeds": range(40),
    "rounds": 60,
}
STRONGLY_CONVEX = {
    **CONVEX,
    "model": None,
    "loss": None,
    "problem": {"name": "strongly_convex_perceptron", "mu": 0.5},
}


def seed_means(base, k, theorem):
    return Case(base, local_steps=k, stepsize={"theorem": theorem}).curves().groupby("round").mean()


@pytest.mark.parametrize("k", [2, 10])
@pytest.mark.parametrize(("base", "theorem"), [(STRONGLY_CONVEX, "strongly_convex"), (CONVEX, "convex")])
def test_the_convex_bounds_hold(base, theorem, k):
    means = seed_means(base, k, theorem).loc[1:]
    assert (means.bounded <= means.bound).all()
    assert means.bounded.iloc[-1] < means.bounded.iloc[0] / 2


@pytest.mark.parametrize("k", [2, 10])
@pytest.mark.parametrize(
    "base", [STRONGLY_CONVEX, {"problem": "non_convex_lower_bound", "rounds": 3000, "seeds": 0}]
)
def test_the_non_convex_bound_holds(base, k):
    means = seed_means(base, k, "non_convex")
    assert (means.bounded.cummin().shift() <= means.bound).iloc[1:].all()


@pytest.mark.parametrize(
    ("theorem", "stepsize", "bound"),
    [
        ("strongly_convex", 1 / 4, (1 - 1 / 4) ** 15),
        ("convex", 1 / 8, 2 * 5 * 4 / (0.5 * 5 * 15 + 15)),
        ("non_convex", 1 / (3 * 5 * 4 * 2), 27 * 5 * 4 * 2 * (1 / 8) / 15),
    ],
)
def test_stepsizes_and_bounds_from_given_constants(theorem, stepsize, bound):
    given = {"theorem": theorem, "L": 4, "mu": 1, "rho": 2, "c": 0.5}
    case = Case(
        {"problem": {"name": "convex_lower_bound", "horizon": 1}}, stepsize=given, local_steps=5, rounds=3
    )
    assert case.cell.stepsizes == [pytest.approx(stepsize)]
    assert case.curves().bound.iloc[-1] == pytest.approx(bound)


def test_the_weighted_average_iterate():
    instance = {"problem": {"name": "convex_lower_bound", "horizon": 1}, "dtype": "float64", "seeds": 0}
    curves = Case(instance, stepsize={"theorem": "convex", "c": 0.3}, local_steps=4, rounds=3).curves()
    nodes, means, weights = torch.ones(4, dtype=torch.float64), [], []
    for t in range(12):
        means.append(float(nodes.mean()))
        weights.append(1 if t % 4 == 0 or (t + 1) % 4 == 0 else 0.3)
        nodes[0] *= 1 - 0.5
        if (t + 1) % 4 == 0:
            nodes[:] = nodes.mean()
    average = sum(w * x for w, x in zip(weights, means, strict=True)) / sum(weights)
    assert curves.bounded.iloc[-1] == pytest.approx(average**2 / 8, rel=1e-12)
