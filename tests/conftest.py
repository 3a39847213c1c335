import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

# Before anything imports MLflow or Ray. The caller's own servers must not leak into the tests either.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "RAY_USAGE_STATS_ENABLED": "0"}
for variable in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(variable, None)

pytest.register_assert_rewrite("commands", "in_process", "mlflow_checks", "network_checks")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def short_folder():
    """A folder whose path leaves room for Ray's sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


HEAD = """
import ray, signal
address = ray.init("local", num_cpus=1, num_gpus=0, include_dashboard=False).address_info["gcs_address"]
print("address:", address, flush=True)
signal.pause()
"""


@pytest.fixture(scope="module")
def head():
    """The variables that lead to a Ray of one CPU."""
    from commands import Command

    from fedsweep.orchestrator.session import UNWATCHED, embedded_environment

    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        variables = embedded_environment(Path(folder)) | UNWATCHED
        with Command("-c", HEAD, cwd=folder, program=[sys.executable], env=variables) as command:
            address = command.until(lambda: re.search(r"address: (\S+)\n", command.output))[1]
            yield variables | {"RAY_ADDRESS": address}


@pytest.fixture
def shared_ray(head, monkeypatch):
    """Sweeps join their module's Ray, which saves each the start of its own."""
    for name, value in head.items():
        if name != "HOME":
            monkeypatch.setenv(name, value)
