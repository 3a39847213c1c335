"""How runs are cut into trials and nodes into actors."""

from dataclasses import replace

import pytest

from fedsweep.orchestrator.placement import Host, Placement, Request, Workload
from fedsweep.trainables.errors import InputError

GIB = 2**30
LAPTOP, GPU_BOX = [Host(8, 0, 16 * GIB)], [Host(32, 4, 128 * GIB)]
PERCEPTRON = Workload(16, 16, 1, step_flops=400, lanes=2600, model_bytes=400, server_bytes=400, node_bytes=0)
RESNET = Workload(20, 20, 5, 1.4e9, lanes=1, model_bytes=17 * 2**20, server_bytes=45 * 2**20, node_bytes=0)


def place(hosts, workload, ks=(1, 2, 5, 10, 20), stepsizes=10, gpu_memory=80 * GIB, **wishes):
    runs = [(n / 100, seed) for n in range(1, stepsizes + 1) for seed in range(3)]
    placement = Placement(
        hosts, Request(**wishes), {str(k): replace(workload, local_steps=k) for k in ks}, gpu_memory
    )
    cuts = placement.cut([(str(k), runs) for k in ks])
    trials = [(str(k), some) for k, blocks in zip(ks, cuts, strict=True) for some in blocks]
    assert [run for _, some in trials for run in some] == runs * len(ks)
    (shape,) = set(placement.shapes(trials))
    return len(trials), shape.actors, shape.cpus, shape.gpus


def test_a_tiny_model_stacks_its_stepsizes_and_still_fills_the_cores():
    assert place([Host(2, 0, 16 * GIB)], PERCEPTRON, stepsizes=50) == (5, 1, 1, 0)
    trials, actors, *_ = place(LAPTOP, PERCEPTRON, stepsizes=50)
    assert 8 <= trials <= 16 and actors == 1


def test_a_heavy_model_gets_a_trial_per_stepsize_and_a_device_per_trial():
    assert place(LAPTOP, RESNET) == (50, 1, 1, 0)
    assert place(GPU_BOX, RESNET) == (50, 1, 1, 1)
    assert place(GPU_BOX, RESNET, gpus_per_actor=0)[2:] == (1, 0)


def test_nodes_are_split_where_devices_would_idle():
    assert place(LAPTOP, RESNET, ks=[5], stepsizes=1) == (1, 8, 1, 0)
    assert place(GPU_BOX, RESNET, ks=[20], stepsizes=1)[1:] == (4, 1, 1)


def test_actors_may_outnumber_devices():
    assert place(LAPTOP, PERCEPTRON, nodes_per_actor=1)[1:] == (16, 0.5, 0)
    assert place(GPU_BOX, RESNET, nodes_per_actor=1)[1:] == (20, 1, 0.2)


def test_a_head_without_gpus_hosts_no_gpu_actor():
    assert place([Host(2, 0, 8 * GIB), Host(2, 4, 64 * GIB)], RESNET) == (50, 1, 0.5, 1)


def test_node_state_is_spread_over_hosts_where_one_cannot_hold_it():
    scaffold = replace(RESNET, nodes=200, busy_nodes=200, node_bytes=RESNET.model_bytes)
    assert place([Host(1, 0, 20 * GIB)] * 4, scaffold, ks=[5])[1] >= 2
    with pytest.raises(InputError, match=r"never fit in memory.*state on every node"):
        place(LAPTOP, scaffold)


def test_node_state_is_spread_over_gpus_where_one_cannot_hold_it():
    scaffold = replace(RESNET, nodes=400, busy_nodes=400, node_bytes=RESNET.model_bytes)
    assert place(GPU_BOX, scaffold, gpu_memory=8 * GIB)[1] == 4
    with pytest.raises(InputError, match="never fit the GPUs"):
        place(GPU_BOX, scaffold, gpu_memory=4 * GIB)


@pytest.mark.parametrize(
    ("hosts", "wishes", "cause"),
    [
        (LAPTOP, {"gpus_per_actor": 1}, "sees no GPU"),
        (GPU_BOX, {"gpus_per_actor": 1, "nodes_per_actor": 1}, "20 actors of 1 GPU each can never fit on 4"),
        ([Host(2, 0, 4 * GIB)], {"nodes_per_actor": 1}, "Raise placement.nodes_per_actor"),
        ([Host(0, 0, GIB)], {}, "no host with a CPU"),
    ],
)
def test_what_can_never_fit_is_refused(hosts, wishes, cause):
    with pytest.raises(InputError, match=cause):
        place(hosts, RESNET, **wishes)
