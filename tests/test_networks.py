"""Every kind of module, on every path, against plain autograd."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from fedsweep.trainables.data.dataset import Data, Samples
from fedsweep.trainables.errors import InputError
from fedsweep.trainables.losses import CrossEntropy, SquaredError
from fedsweep.trainables.models import cnn, mlp, resnet18
from fedsweep.trainables.networks import rewrite
from fedsweep.trainables.networks.network import Network
from fedsweep.trainables.networks.replay import KEPT, WARM_UP, Replays
from fedsweep.trainables.problems.problem import Batch

CLASSES = 3


def make_data(shape, count=40):
    """A shape of None gives sequences of tokens, with a target for each."""
    rng = np.random.default_rng(0)
    x = rng.integers(CLASSES, size=(count, 4)) if shape is None else rng.normal(size=(count, *shape))
    y = rng.integers(CLASSES, size=(count, 4) if shape is None else count)
    return Data(Samples(x, y), Samples(x[::-1].copy(), y), classes=tuple("abc"))


def network(make, shape, loss=None, *, dtype=torch.float64, lanes=None, device="cpu", **options):
    options = {"batch_size": 4, "cut_idle": True} | options
    data = shape if isinstance(shape, Data) else make_data(shape)
    problem = Network(make, loss or CrossEntropy(), data, dtype=dtype, device=torch.device(device), **options)
    if lanes:
        problem._sizes.lanes = lambda samples: lanes
    return problem


def batch(rows, step=0, shares=None, seeds=None, nodes=None):
    seeds = np.arange(len(rows)) if seeds is None else np.array(seeds)
    return Batch(rows, shares, seeds, np.arange(rows.shape[1]) if nodes is None else np.array(nodes), step)


def draw(*shape, seed=0):
    return torch.randint(40, shape, generator=torch.Generator().manual_seed(seed))


def start(problem, seeds, nodes):
    """The stacks of weights and buffers, with a run for each seed."""
    vectors = zip(*map(problem.initial, seeds), strict=True)
    stacks = [torch.stack(each)[:, None] for each in vectors]
    return [problem.stack(len(seeds), nodes, each.shape[2]).copy_(each) for each in stacks]


def cross_entropy(output, target):
    return functional.cross_entropy(output.flatten(0, -2), target.flatten())


def tensors(samples, dtype=torch.float64):
    x, y = torch.from_numpy(samples.x), torch.from_numpy(samples.y)
    return x.to(dtype) if x.is_floating_point() else x, y


def assert_trains_as_plain(problem, make, loss=cross_entropy, samples=4, steps=3, tolerance=1e-9):
    """Two seeds by two nodes take some steps in place, and are then evaluated."""
    x, buffers = start(problem, [0, 1], 2)
    rows, stepsizes = draw(steps, 2, 2, samples), torch.tensor([0.02, 0.01], dtype=problem.dtype)
    for step in range(steps):
        scale = -stepsizes.view(2, 1, 1).to(x.device)
        problem.gradient(x, buffers, batch(rows[step].to(x.device), step))(x, scale)
    inputs, targets = tensors(problem._data.train, problem.dtype)
    close = partial(assert_close, rtol=tolerance, atol=tolerance, check_device=False, check_dtype=False)
    for run, node in (0, 1), (1, 0):
        torch.manual_seed(run)
        module = make().to(problem.dtype)
        for some in rows[:, run, node]:
            module.zero_grad()
            loss(module(inputs[some]), targets[some]).backward()
            for weight in module.parameters():
                if weight.grad is not None:
                    weight.data -= stepsizes[run] * weight.grad
        state = problem.state_dict(x[run, node], buffers[run, node], run)
        close(state, dict(module.state_dict()))
        assert_close(problem.vectors(state), (x[run, node], buffers[run, node]), rtol=0, atol=0)
        losses, _ = problem.evaluate(
            x[:, node], buffers[:, node], torch.arange(6, device=x.device), test=True
        )
        tests, answers = tensors(problem._data.test, problem.dtype)
        close(losses[run].mean(), loss(module.eval()(tests[:6]), answers[:6]).detach())


class Custom(nn.Module):
    """A module from a function of (self, x), and its layers and buffers by name."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_buffer = type(part) is torch.Tensor
            self.register_buffer(name, part) if is_buffer else setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def around(function, **parts):
    """`function` between two linear layers."""
    return lambda: Custom(
        lambda m, x: m.last(function(m, m.first(x))),
        first=nn.Linear(6, 6),
        last=nn.Linear(6, CLASSES),
        **{name: make() for name, make in parts.items()},
    )


def tied():
    module = nn.Sequential(nn.Embedding(CLASSES, 5), nn.Tanh(), nn.Linear(5, CLASSES))
    module[2].weight = module[0].weight
    return module


def frozen():
    module = cnn((2, 2, 2), CLASSES, channels=(4,), hidden=(5,))
    module[0].requires_grad_(False)
    return module


def listed():
    module = around(lambda m, h: h * m.kept[0], gain=lambda: nn.Parameter(torch.randn(6)))()
    module.kept = [module.gain]
    return module


def listed_buffer():
    module = around(lambda m, h: h * m.kept[0], gain=lambda: torch.randn(6, dtype=torch.float64))()
    module.kept = [module.gain]
    return module


def recurrent():
    layers = {"embed": nn.Embedding(CLASSES, 4, sparse=True), "lstm": nn.LSTM(4, 5, 2, batch_first=True)}
    return Custom(lambda m, x: m.last(m.lstm(m.embed(x))[0]), **layers, last=nn.Linear(5, CLASSES))


def transformer(dropout=0.0):
    return Custom(
        lambda m, x: m.last(m.layer(m.embed(x) + m.places, m.mask, is_causal=True)),
        embed=nn.Embedding(CLASSES, 8),
        places=nn.Parameter(torch.zeros(4, 8)),
        layer=nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True),
        last=nn.Linear(8, CLASSES),
        mask=nn.Transformer.generate_square_subsequent_mask(4),
    )


def track(m, h):
    if m.training:
        m.mean = 0.9 * m.mean + 0.1 * h.detach().mean(0)
    return h - m.mean


def convolutions(function, **layers):
    """`function` makes 12 numbers of an image."""
    return lambda: Custom(
        lambda m, x: m.last(function(m, x).view(len(x), -1)),
        **{name: make() for name, make in layers.items()},
        last=nn.Linear(12, CLASSES),
    )


def conv(*args, **kwargs):
    return partial(nn.Conv2d, *args, **kwargs)


def double_one_channel(m, x):
    y = m.conv(x)
    y.view(len(x), -1)[:, :4].mul_(2)
    return y


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, slope):
        return -slope / slope.norm()


WIDE = conv(2, 3, 5, padding=2)
ROW, TOKENS, TINY = (6,), None, (2, 2, 2)
# name: (factory, the shape of a sample, whether it stacks, whether it pools, whether taps are cut)
KINDS = {
    "mlp": (partial(mlp, ROW, CLASSES, hidden=(200, 200)), ROW, True, True, False),
    "cnn": (partial(cnn, (1, 12, 12), CLASSES, channels=(3, 4), hidden=(5,)), (1, 12, 12), True, True, False),
    "resnet": (partial(resnet18, (3, 32, 32), CLASSES, width=4), (3, 32, 32), True, True, True),
    "resnet, large maps": (partial(resnet18, (1, 20, 18), 3, stem="cifar", width=2), (1, 20, 18), 1, 1, 0),
    "batch norm": (around(lambda m, h: m.norm(h), norm=lambda: nn.BatchNorm1d(6)), ROW, True, False, False),
    "cumulative batch norm": (
        around(lambda m, h: m.norm(h), norm=lambda: nn.BatchNorm1d(6, momentum=None)), ROW, 0, 0, 0
    ),
    "replaced buffer": (around(track, mean=lambda: torch.zeros(6)), ROW, True, False, False),
    "index buffer": (around(lambda m, h: h[:, m.order], order=lambda: torch.randperm(6)), ROW, 1, 1, 0),
    "unused": (around(lambda m, h: h.relu_(), spare=lambda: nn.Linear(2, 2)), ROW, True, True, False),
    "reused": (around(lambda m, h: m.first(h.tanh())), ROW, True, True, False),
    "weight as input": (around(lambda m, h: h @ m.first(m.first.weight)), ROW, True, True, False),
    "weight in a list": (listed, ROW, False, True, False),
    "buffer in a list": (listed_buffer, ROW, False, True, False),
    "lazy": (lambda: nn.Sequential(nn.LazyLinear(CLASSES)), ROW, True, True, False),
    "control flow": (around(lambda m, h: h.sin() if h.sum() > 0 else m.first(h)), ROW, False, False, False),
    "own backward": (around(lambda m, h: Reverse.apply(h)), ROW, False, False, False),
    "tied": (tied, TOKENS, True, True, False),
    "lstm": (recurrent, TOKENS, False, True, False),
    "transformer": (transformer, TOKENS, True, True, False),
    "frozen": (frozen, TINY, True, True, True),
    "dead taps": (convolutions(lambda m, x: m.conv(x).relu_(), conv=WIDE), TINY, True, True, True),
    "kernel read elsewhere": (
        convolutions(lambda m, x: m.conv(x) * m.conv.weight.sum(), conv=WIDE), TINY, True, True, False
    ),
    "kernel on two sizes": (
        convolutions(lambda m, x: m.conv(x) + m.conv(x.repeat(1, 1, 2, 2))[:, :, :2, :2], conv=WIDE),
        *(TINY, True, True, False),
    ),
    "odd geometry": (
        convolutions(
            lambda m, x: m.b(m.a(x)),
            a=conv(2, 2, (4, 2), padding="same", dilation=(2, 1)),
            b=conv(2, 12, (3, 5), (2, 3), (1, 2)),
        ),
        *(TINY, True, True, True),
    ),
    "reflected padding": (
        convolutions(lambda m, x: m.conv(x), conv=conv(2, 3, 3, padding=1, padding_mode="reflect")),
        *(TINY, True, True, False),
    ),
    "groups and batch norm": (
        convolutions(
            lambda m, x: m.norm(m.a(x)), a=conv(2, 12, 3, 2, 1, groups=2), norm=partial(nn.BatchNorm2d, 12)
        ),
        *(TINY, True, False, False),
    ),
    "weight norm": (
        convolutions(lambda m, x: m.conv(x), conv=lambda: nn.utils.parametrizations.weight_norm(WIDE())),
        *(TINY, True, False, False),
    ),
    "view changed in place": (convolutions(double_one_channel, conv=WIDE), TINY, False, False, False),
    "checkpointing": (
        convolutions(lambda m, x: checkpoint(m.conv, x, use_reentrant=False), conv=WIDE), TINY, 0, 0, 0
    ),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("lanes", [1, 3], ids=["alone", "stacked"])
@pytest.mark.parametrize("kind", KINDS)
def test_trains_as_plain_autograd_does(kind, lanes):
    make, shape, stacks, pools, cuts = KINDS[kind]
    problem = network(make, shape, lanes=lanes)
    assert_trains_as_plain(problem, make)
    slots = problem._layout.weights + problem._layout.buffers
    assert (problem._stacks, problem.pool > 0, any(slot.cut for slot in slots)) == (stacks, pools, cuts)


def gradient(problem, rows, x=None, **options):
    """[run, node, weight], at seed 0's model unless `x` is given."""
    model, buffers = start(problem, [0] * len(rows), rows.shape[1])
    out = torch.zeros_like(model)
    add = problem.gradient(model if x is None else x, buffers, batch(rows, **options))
    add(out, out.new_ones(len(rows), 1, 1))
    return out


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


RANDOM = {
    "dropout": (around(lambda m, h: m.drop(m.drop(h)), drop=lambda: nn.Dropout(0.2, inplace=True)), ROW),
    "attention": (partial(transformer, 0.3), TOKENS),
    "python": (around(lambda m, h: h * random.random() * np.random.rand()), ROW),
}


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


def rerun(work, *, stale=False):
    """A stand-in for a CUDA graph, which computes the work again into the tensors that it first gave."""

    def held(parts):
        return [t for _, pieces in parts for _, *some in pieces.dense + pieces.factors for t in some]

    def replay():
        for old, new in zip(held(first), held(first if stale else work()), strict=True):
            old.detach().copy_(new)

    first = work()
    return first, replay


def refuse(work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


def train(problem, steps=WARM_UP + 4):
    x, buffers = start(problem, [0, 1], 2)
    for step, rows in enumerate(draw(steps, 2, 2, 4).to(x.device)):
        problem.gradient(x, buffers, batch(rows, step))(x, x.new_full((2, 1, 1), -0.002))
    return x, buffers


def graphs(problem):
    return [graph for graph in problem._step._graphs.values() if not isinstance(graph, int)]


REPLAYED = {kind: (KINDS | RANDOM)[kind][:2] for kind in ("resnet", "batch norm", "dropout")}


@pytest.mark.parametrize("capture", [rerun, partial(rerun, stale=True), refuse])
@pytest.mark.parametrize("kind", REPLAYED)
def test_a_graph_is_used_only_if_it_gives_the_plain_steps_bits(kind, capture):
    problem = network(*REPLAYED[kind], lanes=4)
    plain = train(problem)
    problem._step = Replays(problem._pieces, capture)
    assert_close(train(problem), plain, rtol=0, atol=0)
    assert len(graphs(problem)) == (capture is rerun)


def test_a_replay_spares_a_gradient_that_is_still_held_and_keeps_few_graphs():
    problem = network(*KINDS["mlp"][:2])
    expected = gradient(problem, draw(2, 2, 4))
    problem._step = Replays(problem._pieces, rerun)
    kept = [train(problem) for _ in range(KEPT + 1)]
    assert len(graphs(problem)) == KEPT
    x, buffers = kept[-1]
    x.copy_(problem.initial(0)[0])
    first, _ = (problem.gradient(x, buffers, batch(draw(2, 2, 4, seed=seed))) for seed in (0, 1))
    first(x.zero_(), x.new_ones(2, 1, 1))
    assert_close(x, expected)


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"buffer in a list"}))  # `to` leaves that one behind.
def test_a_gpu_trains_as_plain_autograd_does(kind):
    make, shape, *_ = KINDS[kind]
    assert_trains_as_plain(network(make, shape, device="cuda"), make, steps=WARM_UP + 2, tolerance=1e-7)


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("kind", REPLAYED)
def test_a_gpu_replays_graphs_without_waiting_and_matches_the_cpu(kind, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    problem = network(*REPLAYED[kind], device="cuda")
    x, buffers = train(problem)
    assert len(graphs(problem)) == 1
    assert_close((x, buffers), train(problem), rtol=0, atol=0)
    assert_close((x.cpu(), buffers.cpu()), train(network(*REPLAYED[kind])))
    step, scale = batch(draw(2, 2, 4).cuda()), x.new_zeros(2, 1, 1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        problem.gradient(x, buffers, step)(x, scale)
    finally:
        torch.cuda.set_sync_debug_mode("default")
