"""One process of a peer, as `benchmarks.peers` starts it: PEER WORKLOAD THREADS ROUNDS FILE.

It writes the time to FILE after each round. If it is left to finish, it prints a loss that all peers share.
"""

import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks.plain import Nodes
from benchmarks.workloads import WORKLOADS
from trainables.device import claim

if __name__ == "__main__":
    peer, name, threads, rounds, file = sys.argv[1:]
    claim(gpu=False, threads=int(threads))  # The same allocator settings as fedsweep's actors.
    nodes = Nodes(WORKLOADS[name])
    simulate = import_module("benchmarks.plain" if peer == "plain" else f"benchmarks.with_{peer}").simulate
    with Path(file).open("w") as times:
        simulate(nodes, int(rounds), lambda: print(time.time(), file=times, flush=True))
    print(f"loss {nodes.loss(nodes.x[:64], nodes.y[:64]).item():.6f}")
