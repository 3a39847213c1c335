"""The user's modules through whole rounds, against the obvious loop over nodes."""

import pytest
import torch
from in_process import Case, table
from pandas.testing import assert_frame_equal
from plain_loop import plain_loop
from test_networks import KINDS, cross_entropy, make_data
from torch import nn
from torch.testing import assert_close

ROUNDS = {
    "nodes": 3,
    "partition": "power_law",
    "batch_size": 4,
    "rounds": 3,
    "stepsize": 0.02,
    "dtype": "float64",
}


def case_of(make, shape, **changes):
    samples = make_data(shape).train
    return Case({**ROUNDS, "data": (samples.x, samples.y), "model": make, "loss": "cross_entropy"}, **changes)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("k", "seeds"), [(1, [0, 1]), (2, [0, 1]), (2, [1])])
@pytest.mark.parametrize("kind", KINDS)
def test_rounds_match_a_plain_loop(kind, k, seeds):
    make, shape, *_ = KINDS[kind]
    case = case_of(lambda: make(), shape, local_steps=k, seeds=seeds)
    training = case.training()
    training.advance(3)
    saved = {name.removeprefix("model/"): torch.tensor(value[-1]) for name, value in training.save().items()}
    torch.manual_seed(1)
    module = make().double().eval()
    module(torch.tensor(case.data.train.x[:2]))  # A lazy module takes its shape.
    expected = plain_loop(case, module, cross_entropy, 0.02, seed=1).state_dict()
    assert_close({name: saved[name] for name in expected}, dict(expected), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("dropout", [nn.Dropout, nn.AlphaDropout])
def test_random_layers_give_the_same_bits_on_a_rerun_and_a_resume(dropout):
    def make():
        return nn.Sequential(nn.Linear(5, 16), nn.BatchNorm1d(16), dropout(0.5), nn.Linear(16, 3))

    case = case_of(make, (5,), local_steps=2, seeds=[0, 1])
    first, second = case.training(), case.training()
    points = first.advance(2, last=False)
    torch.rand(7)
    second.load(2, case.runs, first.save())
    assert_frame_equal(table(points + second.advance(3)), case.curves(), check_exact=True)
