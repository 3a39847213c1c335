"""The process that is connected to Ray. `session.py` starts it and says why it exists."""

import gc
import os
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

from fedsweep.orchestrator.job import Notice
from fedsweep.orchestrator.session import LOG, end_processes


def conduct(link: Connection, private: Path) -> None:
    import ray

    address, dashboard = link.recv()
    if address:
        context = ray.init(address)
    else:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        cpus = allowed if allowed != os.cpu_count() else None  # Ray minds cgroups, but not affinity.
        context = ray.init("local", num_cpus=cpus, include_dashboard=dashboard)

    from fedsweep.orchestrator.hosts import survey

    link.send(survey(link.send))

    from fedsweep.orchestrator.search import search

    job, data, settings = link.recv()
    with (job.folder / LOG).open("ab") as log:
        log.write((private / LOG).read_bytes())
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    if dashboard and context.dashboard_url:
        token = "" if address else f" (token {os.environ['RAY_AUTH_TOKEN']})"
        link.send(Notice(f"Ray Dashboard: http://{context.dashboard_url}{token}"))
    try:
        search(job, data, settings, link.send)
    except OSError as error:
        link.send(error)


def end_with_parent(parent: int, private: Path) -> None:
    """Left alone, Ray's agents outlive a killed main process by a minute."""
    while os.getppid() == parent:
        time.sleep(0.2)
    end_processes(os.getpid(), private)
    os._exit(1)


def main() -> None:
    descriptor, parent, private = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    gc.set_threshold(50_000)  # Collecting would be a sixth of the time that the imports take.
    os.set_inheritable(descriptor, False)
    # Tune would spend seconds importing these, only to see whether they are there.
    sys.modules.update(dict.fromkeys(["mlflow", "torch", "wandb"]))  # type: ignore[arg-type]
    watch = threading.Thread(target=end_with_parent, args=(parent, private), daemon=True)
    watch.start()
    with Connection(descriptor) as link:
        try:
            conduct(link, private)
        except BaseException:
            sys.excepthook(*sys.exc_info())
    watch.join()  # Whoever is last, the parent or this process, ends everything.


if __name__ == "__main__":
    main()
