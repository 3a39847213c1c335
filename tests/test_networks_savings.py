"""Each saving is exact, or is skipped. Also randomness, checkpoints and bad input."""

import random
from functools import partial

import pytest
import torch
from made_modules import CLASSES, KINDS, RANDOM, ROW, TINY, TOKENS, Custom, around
from network_checks import assert_trains_as_plain, batch, draw, gradient, make_data, network, start, tensors
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from fedsweep.trainables.data.dataset import Data, Samples
from fedsweep.trainables.errors import InputError
from fedsweep.trainables.losses import SquaredError
from fedsweep.trainables.models import cnn, mlp, resnet18
from fedsweep.trainables.networks import rewrite


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("samples", [1, 8, 40])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (partial(mlp, (2000,), CLASSES, hidden=(700, 90)), (2000,)),
        (partial(cnn, (64, 4, 4), CLASSES, channels=(96, 128), hidden=()), (64, 4, 4)),
    ],
    ids=["mlp", "cnn"],
)
def test_float32_products_match_plain_autograd(make, shape, samples, lanes):
    problem = network(make, shape, dtype=torch.float32, lanes=lanes)
    assert_trains_as_plain(problem, make, samples=samples, steps=1, tolerance=2e-5)


@pytest.mark.parametrize("lanes", [1, 2])
def test_large_batches_are_split_and_small_maps_unrolled(lanes):
    make, shape, *_ = KINDS["resnet"]
    problem = network(make, shape, lanes=lanes)
    problem._sizes.chunk = 32
    assert_trains_as_plain(problem, make, samples=37, steps=2)


@pytest.mark.parametrize("kind", ["resnet", "transformer", "batch norm"])
def test_the_gpu_forms_run_on_a_cpu(kind, monkeypatch):
    monkeypatch.setattr(rewrite, "suits_product", lambda x, window: True)
    make, shape, *_ = KINDS[kind]
    assert_trains_as_plain(network(make, shape, lanes=4), make)


@pytest.mark.parametrize("kind", ["resnet", "lstm"])
def test_a_pooled_batch_is_the_weighted_sum_of_its_nodes(kind):
    problem, rows = network(*KINDS[kind][:2]), draw(1, 3, 4)
    problem._sizes.chunk = 5
    weights = torch.tensor([0.5, 0.3, 0.2], dtype=torch.float64)
    pooled = gradient(problem, rows.view(1, 1, -1), shares=weights.repeat_interleave(4) / 4)
    assert_close(pooled[0, 0], weights @ gradient(problem, rows)[0])


@pytest.mark.parametrize(
    "mix",
    [
        lambda m, h: h - h.mean(0),
        lambda m, h: h + m.gate * h.mean(0),
        lambda m, h: h + (h.mean(0) - h.mean(0).detach()),
        lambda m, h: h / h.clamp(max=1e-3).amax(),
        lambda m, h: h / len(h),
        lambda m, h: h.softmax(0),
        lambda m, h: h.roll(1, 0),
        lambda m, h: h.view(6, -1).T,
        lambda m, h: (h @ h.T).softmax(1) @ h,
    ],
)
def test_samples_that_interact_are_neither_pooled_nor_split(mix):
    make = around(mix, gate=lambda: nn.Parameter(torch.zeros(6)))
    problem = network(make, ROW)
    problem._sizes.chunk = 2
    assert problem.pool == 0
    assert_trains_as_plain(problem, make)


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_loss_of_the_user_is_never_pooled(lanes):
    weighted = nn.CrossEntropyLoss(torch.tensor([1.0, 5.0, 0.25]))
    make = KINDS["mlp"][0]
    problem = network(make, ROW, weighted, lanes=lanes)
    problem._sizes.chunk = 2
    assert (problem.pool, problem._stacks) == (0, True)
    assert_trains_as_plain(problem, make, weighted.double())
    measured = [
        each.evaluate(*(vector[None] for vector in each.initial(0)), torch.arange(40), test=False)[1]
        for each in (problem, network(make, ROW))
    ]
    assert 0 < measured[0].mean() < 1
    assert_close(*measured)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("last", [nn.Identity(), nn.Flatten(0)], ids=["column", "flat"])
def test_regression(last, lanes):
    x = make_data(ROW).train.x
    data = Data(*[Samples(x, x[:, :1] ** 2)] * 2)

    def make():
        return nn.Sequential(nn.Linear(6, 1), nn.Tanh(), last)

    problem = network(make, data, SquaredError(), lanes=lanes)
    assert_trains_as_plain(problem, make, lambda output, y: functional.mse_loss(output.view(-1, 1), y))


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("kind", ["mlp", "weight as input", "resnet"])
def test_a_gradient_outlives_its_point_and_takes_any_memory_order(kind, lanes):
    problem, rows = network(*KINDS[kind][:2], lanes=lanes), draw(2, 3, 4)
    x, buffers = start(problem, [0, 0], 3)
    expected = gradient(problem, rows, x[:, :1].expand_as(x))
    add = problem.gradient(x, buffers, batch(rows))
    x.zero_()
    out, scale = torch.zeros(x.shape[::-1], dtype=x.dtype).permute(2, 1, 0), torch.randn(2, 3, 1).double()
    add(out, scale)
    assert_close(out, scale * expected)


@pytest.mark.parametrize("kind", ["resnet", "batch norm", "transformer"])
def test_a_broken_lane_disturbs_no_other(kind):
    problem, rows = network(*KINDS[kind][:2], lanes=4, dtype=torch.float32), draw(2, 2, 4)
    x, _ = start(problem, [0, 0], 2)
    x[0] = torch.nan
    assert_close(gradient(problem, rows, x)[1], gradient(problem, rows)[1], rtol=0, atol=0)


@pytest.mark.parametrize("kind", RANDOM)
def test_randomness_follows_seed_node_and_step_alone(kind):
    problem, rows = network(*RANDOM[kind], lanes=8), draw(1, 1, 4).expand(2, 3, 4)
    generators = torch.get_rng_state(), random.getstate()
    together = gradient(problem, rows, seeds=[5, 6], step=7)
    assert torch.equal(generators[0], torch.get_rng_state()) and generators[1] == random.getstate()
    assert (problem.pool, problem._stacks) == (0, kind == "dropout")
    assert len(together.flatten(0, 1).unique(dim=0)) == 6
    assert_close(gradient(problem, rows[:1, :1], seeds=[6], nodes=[2], step=7)[0, 0], together[1, 2])
    assert not torch.allclose(gradient(problem, rows, seeds=[5, 6], step=8), together)


def test_dropout_has_the_right_distribution():
    def make():
        ones = nn.Parameter(torch.ones(1, 5001))
        return Custom(lambda m, x: functional.dropout(m.ones.expand(len(x), -1), 0.3), ones=ones)

    masks = gradient(network(make, ROW, lambda output, y: output.sum()), draw(1, 20, 1))[0, :, :5001]
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert masks.mean() == pytest.approx(1, abs=0.01)
    assert (masks.corrcoef() - torch.eye(20)).abs().max() < 0.06


@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("kind", ["resnet", "mlp", "groups and batch norm"])
def test_bfloat16_is_near_float32(kind, lanes):
    exact, rough = (
        gradient(network(*KINDS[kind][:2], dtype=torch.float32, lanes=lanes, bfloat16=on), draw(1, 2, 32))
        for on in (False, True)
    )
    assert rough.dtype == torch.float32
    assert 1e-4 < (rough - exact).norm() / exact.norm() < 0.3


def test_a_squeezed_output_fits_a_batch_of_one():
    def make():
        return Custom(lambda m, x: m.last(x).squeeze(), last=nn.Linear(6, CLASSES))

    squeezed, plain = network(make, ROW), network(partial(nn.Linear, 6, CLASSES), ROW)
    assert_close(gradient(squeezed, draw(1, 2, 1)), gradient(plain, draw(1, 2, 1)))


def test_taps_are_kept_where_idle_weights_move():
    make, shape, *_ = KINDS["dead taps"]
    problem = network(make, shape, cut_idle=False)
    assert len(problem.initial(0)[0]) == problem.parameters > len(network(make, shape).initial(0)[0])
    assert_trains_as_plain(problem, make)


def test_an_average_of_counters_survives_a_checkpoint():
    make = KINDS["batch norm"][0]
    problem = network(make, ROW)
    x, buffers = problem.initial(0)
    state = problem.state_dict(x, buffers + 0.75, 0)
    make().load_state_dict(state)
    assert_close(problem.vectors(state), (x, buffers + 0.75), rtol=0, atol=0)


def test_resnet18_is_torchvisions():
    from torchvision.models import resnet18 as original

    shape = (3, 32, 32)
    problem = network(partial(resnet18, shape, 10), shape, dtype=torch.float32, batch_size=8)
    x, buffers = problem.initial(3)
    torch.manual_seed(3)
    theirs = original(num_classes=10, norm_layer=partial(nn.GroupNorm, 1))
    state = problem.state_dict(x, buffers, 3)
    assert list(state) == list(theirs.state_dict())
    assert_close(state, dict(theirs.state_dict()), rtol=0, atol=0)
    assert (problem.parameters, round(len(x), -4), problem._stacks) == (11_181_642, 4_230_000, True)
    assert sum(weight.numel() for weight in resnet18(shape, 10, stem="cifar").parameters()) == 11_173_962

    x += -0.01 * gradient(problem, draw(1, 1, 8))[0, 0]
    theirs.load_state_dict(problem.state_dict(x, buffers, 3))
    inputs, targets = tensors(problem._data.train, torch.float32)
    losses, _ = problem.evaluate(x[None], buffers[None], torch.arange(40), test=False)
    expected = functional.cross_entropy(theirs(inputs), targets, reduction="none")
    assert_close(losses[0], expected.detach(), rtol=1e-4, atol=1e-4)


def lowest(m, h):
    m.low = torch.minimum(m.low, h.detach().min())
    return h


@pytest.mark.parametrize(
    ("make", "shape", "loss", "message"),
    [
        (lambda: "net", ROW, None, "returned a str"),
        (nn.ReLU, ROW, None, "no trainable parameter"),
        (partial(nn.Linear, 6, 2), ROW, None, r"need the shape \[5, 3\]"),
        (partial(nn.GRU, 6, 3), ROW, None, "returned a tuple"),
        (partial(nn.Linear, 6, 3), ROW, lambda output, y: output.sum(1), "batch's mean"),
        (partial(nn.Linear, 6, 3), ROW, lambda output, y: output.detach().sum(), "no gradient"),
        (around(lowest, low=lambda: torch.tensor(torch.inf)), ROW, None, "buffer low cannot be averaged"),
        (partial(cnn, ROW, 3), ROW, None, "needs images"),
        (partial(cnn, TINY, 3), TINY, None, "cannot be halved"),
        (partial(mlp, (4,), 3), TOKENS, None, "samples are integers"),
        (partial(mlp, ROW, 3, hidden=(0,)), ROW, None, "1 or more"),
        (partial(mlp, ROW, 3, hidden=(10**6, 10**6)), ROW, None, "past the limit"),
        (partial(resnet18, TINY, 3, width=10**4), TINY, None, "past the limit"),
    ],
)
def test_bad_input_is_refused(make, shape, loss, message):
    with pytest.raises(InputError, match=message):
        network(make, shape, loss)
