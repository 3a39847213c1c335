"""Runs a fedsweep command on the head of a cluster.

    ray submit cluster/machines.yaml cluster/submit.py -- run perceptron

`ray submit` neither says where the cluster is nor passes on the exit status, so this script does both.
"""

import os
import signal
import subprocess
import sys

signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches fedsweep too, which decides when to end.
command = [sys.executable, "-P", "-m", "fedsweep", *sys.argv[1:]]
status = subprocess.call(command, env={**os.environ, "RAY_ADDRESS": "auto"})
print(f"fedsweep's exit status: {status}")
sys.exit(status)
