"""Updates of large matrices that wait as factors give what the obvious loop gives."""

import threading
from types import SimpleNamespace

import pytest
import torch
from in_process import Case, as_team, table
from made_modules import Custom
from network_checks import cross_entropy, make_data
from pandas.testing import assert_frame_equal
from plain_loop import plain_loop
from torch import nn
from torch.nn.functional import binary_cross_entropy, linear
from torch.testing import assert_close

from fedsweep.trainables.networks import backlog

WIDTH = 190
ROUNDS = {"nodes": 4, "partition": "power_law", "batch_size": 4, "rounds": 2, "dtype": "float64"}


def wide(middle, outputs=3):
    """`middle(m, h)` uses the large layer `m.large`."""

    def forward(m, x):
        return m.last(middle(m, m.first(x).tanh()).tanh())

    layers = {"first": (5, WIDTH), "large": (WIDTH, WIDTH), "last": (WIDTH, outputs)}
    return lambda: Custom(forward, **{name: nn.Linear(*size) for name, size in layers.items()})


def small_maps():
    layers = nn.Conv2d(64, 96, 3, padding=1), nn.Tanh(), nn.Conv2d(96, 128, 3, 2, 1)
    return nn.Sequential(nn.Conv2d(2, 64, 1), *layers, nn.Flatten(), nn.Linear(128, 3))


def plainly(m, h):
    return m.large(h)


def routed(m, h):
    chosen, out = h[:, 0] > 0, h.clone()
    out[chosen] = m.large(h[chosen])
    return out


MODULES = {
    "linear": (wide(plainly), (5,), True),
    "small maps": (small_maps, (2, 2, 2), True),
    "used twice": (wide(lambda m, h: m.large(m.large(h).tanh())), (5,), False),
    "also read": (wide(lambda m, h: m.large(h) + m.large.weight.detach()[0]), (5,), False),
    "also an input": (wide(lambda m, h: m.large(h) + linear(m.large.weight, h).T), (5,), False),
    "rows that depend on the data": (wide(routed), (5,), False),
}


def case_of(make, shape, **changes):
    samples = make_data(shape).train
    given = {"data": (samples.x, samples.y), "model": make, "loss": "cross_entropy", "seeds": [1]}
    return Case({**ROUNDS, **given, "local_steps": 4, "stepsize": [0.05, 0.1]}, **changes)


@pytest.fixture
def settled(monkeypatch):
    """The rows of each product that brought a matrix up to date."""
    rows, accumulate = [], backlog.accumulate
    monkeypatch.setattr(backlog, "accumulate", lambda *a: (rows.append(a[1].shape[1]), accumulate(*a)))
    return rows


@pytest.mark.parametrize(
    ("lanes", "at_once"), [(1, 1), (4, 4), (8, 8), (8, 3), (8, 1)], ids=lambda count: str(count)
)
@pytest.mark.parametrize("kind", MODULES)
def test_any_stacking_matches_a_plain_loop(kind, lanes, at_once, settled):
    make, shape, waits = MODULES[kind]
    case = case_of(make, shape)
    problem = case.problem()
    problem._sizes.lanes = lambda samples: at_once
    assert_matches_plain(case, make, problem=problem, lanes=lanes)
    assert bool(settled) == waits


def test_factors_that_outgrow_their_matrix_are_multiplied_out_on_the_way(settled):
    make, shape, _ = MODULES["linear"]
    assert_matches_plain(case_of(make, shape, batch_size=12, local_steps=13, rounds=1), make)
    assert settled[:3] == [12 * 5, 12 * 5, 12 * 3]


def assert_matches_plain(case, make, **options):
    training = case.training(**options)
    training.advance(case.spec.rounds)
    saved = training.save()
    for place, (stepsize, seed) in enumerate(case.runs):
        torch.manual_seed(seed)
        expected = plain_loop(case, make(), cross_entropy, stepsize, seed).state_dict()
        found = {name: torch.tensor(saved[f"model/{name}"][place]) for name in expected}
        assert_close(found, dict(expected), rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize(
    "changes",
    [
        {"algorithm": {"name": "fedavg", "drawn": 3, "scheme": "transformed_II", "decay": "step"}},
        {"algorithm": "server_adam", "evaluate": {"drift": True, "gradient_norm": True}},
        {"batch_size": "full"},
        {"partition": "single", "weights": "equal"},
    ],
    ids=str,
)
def test_waiting_changes_no_curve(changes, settled):
    case = case_of(*MODULES["linear"][:2], **changes)
    eager = case.problem()
    eager.shares_weights = False
    expected = case.curves(problem=eager)
    assert not settled
    assert_frame_equal(case.curves(), expected, rtol=1e-9)
    assert settled
    one_at_a_time = threading.Lock()  # Building a module seeds the global generator.

    def member(team):
        with one_at_a_time:
            training = case.training(team=team)
        return training.advance(2)

    split, *_ = as_team(3, member)
    assert_frame_equal(table(split), expected, rtol=1e-9)


@pytest.mark.parametrize("changes", [{"algorithm": "fedprox"}, {"weight_decay": 0.1}], ids=str)
def test_nothing_waits_where_a_step_reads_the_model(changes, settled):
    case_of(*MODULES["linear"][:2], **changes).curves()
    assert not settled


def test_nothing_waits_that_the_loss_may_read(settled):
    def make():
        return Custom(lambda m, x: SimpleNamespace(y=m.net(x), w=m.net.large.weight), net=wide(plainly)())

    def loss(output, target):
        return cross_entropy(output.y, target) / output.w.detach().norm()

    assert case_of(make, (5,), loss=loss).curves().train_loss.notna().all() and not settled


def test_a_resumed_run_has_the_same_bits(settled):
    case = case_of(*MODULES["linear"][:2], dtype="float32")
    first, second = case.training(), case.training()
    first.advance(1)
    second.load(1, case.runs, first.save())
    assert_frame_equal(table(second.advance(3)), table(first.advance(3)), check_exact=True)
    assert settled


def test_a_neighbour_that_raises_on_its_nan_changes_nothing(settled):
    def loss(output, target):
        return binary_cross_entropy(output.sigmoid()[:, 0], (target > 0).double()) + output.exp().mean()

    case = case_of(wide(plainly, outputs=1), (5,), loss=loss, stepsize=[0.05, 1e30])
    together, alone = case.curves(lanes=8), case.curves(runs=case.runs[:1])
    assert settled and together.loc[1].train_loss.isna().any()
    assert_frame_equal(together.loc[[0]], alone, rtol=1e-10)
