"""The user's modules through whole rounds, against the obvious loop over nodes."""

import pytest
import torch
from in_process import Case, table
from made_modules import KINDS
from network_checks import cross_entropy, make_data
from pandas.testing import assert_frame_equal
from plain_loop import plain_loop
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset, random_split

from fedsweep.trainables.errors import InputError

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
    assert_matches_plain(case_of(lambda: make(), shape, local_steps=k, seeds=seeds), make, cross_entropy)


def assert_matches_plain(case, make, loss):
    training = case.training()
    training.advance(3)
    saved = {name.removeprefix("model/"): torch.tensor(value[-1]) for name, value in training.save().items()}
    torch.manual_seed(1)
    module = make().double().eval()
    if any(map(nn.parameter.is_lazy, module.parameters())):
        module(torch.tensor(case.data.train.x[:2]))
    expected = plain_loop(case, module, loss, 0.02, seed=1).state_dict()
    assert_close({name: saved[name] for name in expected}, dict(expected), rtol=1e-8, atol=1e-10)


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.2)
        self.bias.data.clamp_(-0.1, 0.1)
        return super().forward(x)


class Penalized(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).flatten(1), self.weight


def embedded(**options):
    return lambda: nn.Sequential(nn.Embedding(3, 4, **options), nn.Linear(4, 3)), None, "cross_entropy"


def penalty(output, target):
    return cross_entropy(output[0], target) + output[1].square().sum()


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(
    ("make", "shape", "loss"),
    [
        embedded(padding_idx=0),
        embedded(max_norm=0.5),
        embedded(scale_grad_by_freq=True),
        (lambda: MaxNorm(5, 3), (5,), "cross_entropy"),
        (lambda: Penalized(2, 3, 3, padding=1), (2, 1, 1), penalty),
    ],
    ids=["padding", "max_norm", "by frequency", "constrained", "penalized"],
)
def test_modules_that_do_more_than_read_their_weights(make, shape, loss, k):
    case = case_of(make, shape, local_steps=k, seeds=[1], loss=loss)
    assert_matches_plain(case, make, cross_entropy if loss == "cross_entropy" else loss)


def test_a_loss_that_would_broadcast_is_refused():
    data = torch.randn(20, 5), torch.randn(20)
    with pytest.raises(InputError, match="broadcasts"):
        Case(ROUNDS, data=data, model="mlp", loss=nn.MSELoss(), local_steps=1)


def test_batch_norm_on_a_lone_sample_is_refused():
    with pytest.raises(InputError, match="more than 1 value per channel"):
        case_of(lambda: nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)), (5,), local_steps=1, batch_size=1)


def test_the_halves_of_a_random_split_are_not_taken_for_nodes():
    halves = random_split(TensorDataset(torch.randn(20, 5), torch.arange(20) % 2), [15, 5])
    with pytest.raises(InputError, match="random_split"):
        Case(ROUNDS, data=lambda: halves, model="mlp", loss="cross_entropy", local_steps=1)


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
