"""CPU time of mirroring a finished sweep to a new SQLite database and to TensorBoard.

python -m benchmarks.mirror 15 1500 10500
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from fedsweep.sweeps.mirrors.background import Mirror
from fedsweep.sweeps.mirrors.uris import sqlite_uri

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from made_folder import made_folder

for runs in map(int, sys.argv[1:]):
    with tempfile.TemporaryDirectory() as scratch:
        results = made_folder(
            Path(scratch),
            local_steps=[1, 2, 5, 10, 20],
            stepsizes=[number / 100 for number in range(1, runs // 15 + 1)],
            metrics=lambda run, rounds, loss: {"train_accuracy": 1 - loss},
        )
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        with Mirror(
            results.folder, sqlite_uri(results.folder / "mlflow.db"), results.folder / "log"
        ) as mirror:
            assert mirror.finish().caught_up
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(
            f"{len(results.runs):,} runs of {results.curves['round'].nunique()} rounds: {cpu:.1f} s of CPU, "
            f"{time.monotonic() - start:.1f} s in all, {after.ru_maxrss / 1024:.0f} MiB"
        )
