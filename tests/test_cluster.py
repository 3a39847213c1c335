"""Sweeps on a real cluster of two hosts that share no disk, launched from cluster/machines.yaml.

The cluster starts once. Its tests are in the order of its life: the worker comes, works and goes.
"""

import json
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import machines
import numpy as np
import pytest
import yaml
from in_process import PERCEPTRON, Case
from machines import ADDRESSES, CHECKOUT, HOME, until
from ray.autoscaler._private.util import prepare_config, validate_config

import fedsweep
from fedsweep.orchestrator import hosts
from fedsweep.orchestrator.placement import Host, Placement, Request, Workload
from fedsweep.sweeps import spec
from fedsweep.trainables.errors import InputError

LOSS = """
from pace import dawdle

def loss(output, target):
    dawdle()
    return (output.squeeze(-1) - target).square().mean()
"""
PACE = """
import socket, time

def dawdle():
    if socket.gethostname() == "worker":  # So a sweep lasts while the worker is in it, and no longer.
        time.sleep(0.1)
"""
SWEEP = {
    **PERCEPTRON,
    "data": "table.npz",
    "loss": "own.py:loss",
    "partition": "even",
    "stepsize": [0.01, 0.02],
    "rounds": 4,
    "placement": {"nodes_per_actor": 3, "stepsizes_per_trial": 2},
    "recovery": {"checkpoint_seconds": 0.2, "patience_seconds": 5},
}
SUBMIT = "ray submit cluster.yaml submit.py --"


def shipped(name):
    return yaml.safe_load((CHECKOUT / "cluster" / name).read_text())


def own_machines():
    """The shipped file, filled in. It installs nothing, stops nothing, and fakes a GPU on the worker."""
    config = shipped("machines.yaml")
    config["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": [ADDRESSES["worker"]]}
    config["auth"] = {"ssh_user": "researcher", "ssh_private_key": f"{HOME}/key"}
    for key in [key for key in config if key.endswith("_commands")]:
        config[key] = [line for line in config[key] if "ray stop" not in line and "/pip " not in line]
    config["head_start_ray_commands"][-1] += " --num-cpus=1 --num-gpus=0 --object-store-memory=100000000"
    config["worker_start_ray_commands"][-1] += " --num-cpus=1 --num-gpus=1 --object-store-memory=100000000"
    return config


def on_demand(config):
    """As in a cloud: the worker's size is known, and the autoscaler starts it only when it is needed."""
    config = prepare_config(config)
    (kind,) = config["available_node_types"].values()
    kind |= {"min_workers": 0, "resources": {"CPU": 1, "GPU": 1, "memory": 2**32}}
    return config


class Cluster:
    def __init__(self, folder, stack, config):
        self.laptop, self.head, self.worker = machines.network(folder, stack)
        for host in (self.head, self.worker):
            (host.home / "fedsweep-env").symlink_to(sys.prefix)
        home = self.laptop.home
        self.project = home / "project"
        for made in (self.project, home / "dist"):
            made.mkdir()
        table = np.random.default_rng(0).normal(size=(60, 4))
        np.savez(self.project / "table.npz", x=table[:, 1:], y=table[:, 0])
        for name, text in {"own.py": LOSS, "pace.py": PACE, "sweep.yaml": yaml.dump(SWEEP)}.items():
            (self.project / name).write_text(text)
        shutil.copy(CHECKOUT / "cluster" / "submit.py", home)
        (home / "cluster.yaml").write_text(yaml.dump(config))
        self.laptop.run("ray up --yes cluster.yaml")
        self.laptop.run("ray rsync-up cluster.yaml project/ '~/project/'")
        self.laptop.start("ray dashboard cluster.yaml")

    def results(self, name):
        return self.head.home / "results" / name

    def crews(self, name):
        """Where the actors of each of a sweep's crews were."""
        log = (self.results(name) / "fedsweep.log").read_text()
        return [json.loads(text) for text in re.findall(r"node actors: (\[.*\])", log)]

    def rounds_done(self, name):
        started = any(self.results(name).glob("trials/*.npz"))
        return fedsweep.load(self.results(name)).runs["rounds_done"].min() if started else 0

    def assert_matches_one_machine(self, folder):
        outcome = fedsweep.load(folder)
        here = spec.read(self.project / "sweep.yaml")
        expected = Case(here, rounds=int(outcome.runs["rounds_done"].min())).curves()["train_loss"]
        curves = outcome.curves.assign(run=outcome.curves["stepsize"].map(SWEEP["stepsize"].index))
        found = curves.set_index(["run", "round"])["train_loss"]
        assert len(found) > 2
        np.testing.assert_allclose(found, expected[found.index], rtol=1e-12)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if reason := machines.lacking():
        pytest.skip(f"no two-host cluster: {reason}")
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack, on_demand(own_machines()))


def test_what_no_host_could_hold_is_refused_and_summons_none(cluster):
    output = cluster.laptop.run(f"{SUBMIT} run project/sweep.yaml placement.gpus_per_actor=1", status=1)
    assert "2 actors of 1 GPU each can never fit on 1 GPUs" in output
    assert "fedsweep's exit status: 2" in output
    assert not any("raylet" in line for line in cluster.worker.processes())


def test_ray_submit_summons_a_gpu_host_and_trains_there(cluster):
    output = cluster.laptop.run(f"{SUBMIT} run project/sweep.yaml \"'name=on demand'\"")
    assert "Waiting for hosts" in output
    assert f"in {HOME}/results/on demand" in output
    places = [(actor["host"], len(actor["gpus"])) for actor in cluster.crews("on demand")[-1]]
    assert places == [(cluster.worker.address, 1)] * 2
    assert not [*cluster.worker.disk.rglob("pace.py"), *cluster.worker.disk.rglob("table.npz")]
    assert not (cluster.worker.home / "results").exists()

    cluster.laptop.run("ray rsync-down cluster.yaml '~/results/' results/")
    fetched = cluster.laptop.home / "results" / "on demand"
    assert (fetched / "report.html").is_file()
    assert set(fedsweep.load(fetched).runs["status"]) == {"finished"}
    cluster.assert_matches_one_machine(fetched)


def job(cluster, name):
    (cluster.project / "notes.txt").write_text(name)  # Other contents give the job another temporary folder.
    return cluster.laptop.start(
        f"cd project && ray job submit --address http://127.0.0.1:8265 --submission-id {name} "
        "--working-dir . -- fedsweep run sweep.yaml name=long rounds=300 placement.gpus_per_actor=0"
    )


def hosts_of(crew):
    return {actor["host"] for actor in crew}


def test_a_job_spans_both_hosts_and_stops_without_a_trace(cluster):
    submitted = job(cluster, "first")
    submitted.expect(f"in {HOME}/results/long")
    until(lambda: cluster.rounds_done("long") >= 3, submitted.output)
    cluster.laptop.run("ray job stop --address http://127.0.0.1:8265 first")
    assert "Job 'first' was stopped" in submitted.finish()

    def left():
        lines = cluster.head.processes() + cluster.worker.processes()
        ours = r"ray::(NodeActor|Driver|Job)|fedsweep run|-m fedsweep"
        return [line for line in lines if re.search(ours, line)] + [*cluster.head.disk.glob("fedsweep-*")]

    until(lambda: not left(), left, seconds=30)
    assert hosts_of(cluster.crews("long")[-1]) == {cluster.head.address, cluster.worker.address}
    cluster.assert_matches_one_machine(cluster.results("long"))


def test_a_resubmitted_job_resumes_and_outlives_the_worker(cluster):
    before, least = cluster.rounds_done("long"), []
    submitted = job(cluster, "second")

    def advanced():
        least.append(cluster.rounds_done("long"))
        return least[-1] > before or submitted.process.poll() is not None

    until(advanced, submitted.output)
    assert 0 < before == min(least) < least[-1] < 300, submitted.output()
    assert cluster.worker.address in hosts_of(cluster.crews("long")[-1])
    cluster.worker.switch_off()
    # From now on no host can take its place, as on own machines.
    file = cluster.head.home / "ray_bootstrap_config.yaml"
    config = yaml.safe_load(file.read_text())
    for kind in config["available_node_types"].values():
        kind["resources"] = {}
    file.with_name("changed").write_text(json.dumps(config))
    file.with_name("changed").replace(file)

    output = submitted.finish()
    assert "Too few hosts are left" in output
    assert "Job 'second' succeeded" in output
    assert f"sqlite:///{HOME}/mlflow.db" in output
    assert hosts_of(cluster.crews("long")[-1]) == {cluster.head.address}
    assert cluster.rounds_done("long") == 300
    cluster.assert_matches_one_machine(cluster.results("long"))


@pytest.mark.parametrize("name", ["machines.yaml", "aws.yaml"])
def test_a_cluster_file_is_valid_private_and_silent(name):
    config = prepare_config(shipped(name))
    validate_config(config)
    head, worker = (config[f"{kind}_start_ray_commands"][-1] for kind in ("head", "worker"))
    assert "--dashboard-host=127.0.0.1" in head
    assert "--disable-usage-stats" in head
    assert "--disable-usage-stats" in worker
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]
    assert all(Path(CHECKOUT, path).exists() for path in config["file_mounts"].values() if path != "dist")


def test_the_cloud_gives_each_node_a_gpu_before_any_is_up():
    sweep = spec.load(CHECKOUT / "cluster" / "gpu-per-node.yaml").spec
    available = [Host(0, 0, 2**34), *hosts.promised(prepare_config(shipped("aws.yaml")), [])]

    def shape(nodes):
        resnet = Workload(nodes, nodes, 5, 2e9, 1, 45_000_000, 90_000_000, 0)
        placement = Placement(available, Request(**sweep.placement.model_dump()), {"resnet": resnet})
        return placement.shapes([("resnet", [(0.1, seed) for seed in sweep.seeds])])[0]

    (nodes,) = sweep.nodes
    assert (shape(nodes).actors, shape(nodes).gpus) == (nodes, 1)
    with pytest.raises(InputError, match="can never fit on 20 GPUs"):
        shape(nodes + 1)


def test_promised_hosts_keep_within_every_limit():
    small, large = {"CPU": 4, "memory": 10}, {"CPU": 8, "GPU": 1, "memory": 20}
    kinds = {
        "head": {"resources": small},
        "small": {"resources": small},
        "large": {"resources": large, "max_workers": 2},
        "unknown": {"resources": {"CPU": 64}, "min_workers": 1},
    }
    config = {"max_workers": 3, "head_node_type": "head", "available_node_types": kinds}
    assert hosts.promised(config, []) == [Host(8, 1, 20), Host(8, 1, 20), Host(4, 0, 10)]
    assert hosts.promised(config, [Host(8, 1, 17)]) == [Host(8, 1, 17), Host(4, 0, 10)]
    assert hosts.promised(config, [Host(4, 0, 10)] * 3) == []
    assert hosts.promised({}, []) == []
    assert hosts.unsized(config) == 1


def test_own_machines_are_awaited_and_never_promised():
    config = prepare_config(shipped("machines.yaml"))
    assert (hosts.unsized(config), hosts.promised(config, [])) == (1, [])
