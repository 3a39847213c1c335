"""The benchmarks compare like with like. Their timings are not tested."""

import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: import_module(f"benchmarks.{name}")


@pytest.mark.parametrize("case", ["perceptron", "own-batchnorm"])
def test_the_plain_loop_trains_the_same_model_as_fedsweep(benchmark, case):
    workloads = benchmark("workloads")
    work = replace(workloads.WORKLOADS[case], nodes=2, batch_size=2, samples=20)
    differences = dict(benchmark("gpu").differences(work, workloads.CPU))
    assert differences["the plain loop on the CPU"] < 1e-9


@pytest.mark.parametrize(
    ("algorithm", "drawn"), [("local_sgd", 3), ("minibatch_sgd", None), ("ld_sgd", None)]
)
def test_a_round_counts_the_steps_of_the_nodes_that_took_part(benchmark, algorithm, drawn):
    workloads = benchmark("workloads")
    work = replace(workloads.PERCEPTRON, samples=40, nodes=4, local_steps=5)
    training = work.training([(0.01, 0), (0.02, 0)], algorithm, drawn=drawn)
    assert [workloads.play(training) for _ in range(2)] == [2 * (drawn or 4) * 5] * 2


def test_a_rate_is_that_of_the_median_span(benchmark):
    assert benchmark("peers").rounds_per_second({1: 0.0, 9: 3.0, 17: 5.0, 29: 8.0}) == 4


def test_the_gpu_benchmark_runs_on_the_cpu_without_the_other_dependencies():
    script = """
import runpy, sys
sys.modules.update(dict.fromkeys(["fedsweep", "mlflow", "pandas", "psutil", "pydantic", "ray", "rich"]))
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""
    tiny = ["--device", "cpu", "--workload", "own-mlp", "--repeats", "1", "--seconds", "0", "--seeds", "1"]
    output = subprocess.check_output([sys.executable, "-c", script, *tiny], cwd=ROOT, text=True)
    rows = {name: float(value.replace(",", "")) for name, value in map(_cells, output.splitlines()) if name}
    assert min(rows["plain loop"], rows["fedsweep"], rows["fedsweep, bfloat16"]) > 0
    assert rows["fedsweep on the CPU"] == 0
    assert rows["the plain loop on the CPU"] < 1e-9


def _cells(line):
    cells = line.strip("| ").split(" | ")
    return cells[:2] if len(cells) > 1 and cells[1][0].isdigit() else (None, None)
