"""Replayed steps: with a stand-in for CUDA graphs, and with real ones where there is a device."""

from functools import partial

import pytest
import torch
from made_modules import KINDS, RANDOM
from network_checks import assert_trains_as_plain, batch, draw, gradient, network, start
from torch.testing import assert_close

from fedsweep.trainables.networks.replay import KEPT, WARM_UP, Replays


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
