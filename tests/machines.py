"""A laptop, a head and a worker on this machine, each with its own network, processes, /tmp and home.

Their network has no way out, and a machine's processes end with it, also if the tests are killed.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parents[1]
HOME = "/tmp/home"
ADDRESSES = {"laptop": "192.0.2.1", "head": "192.0.2.2", "worker": "192.0.2.3"}
UNSHARE = ["unshare", "--net", "--pid", "--mount-proc", "--uts", "--fork", "--kill-child"]
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # These only save time.
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_health_check_period_ms": "500",
}
SSHD = f"""
HostKey {HOME}/key
AuthorizedKeysFile {HOME}/key.pub
PermitRootLogin prohibit-password
StrictModes no
PidFile none
SetEnv {" ".join(f"{name}={value}" for name, value in SETTINGS.items())}
"""
ETC = {
    "passwd": f"researcher:*:0:0::{HOME}:/bin/bash\nsshd:*:999:65534::/run/sshd:/bin/false\n",
    "hosts": "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in ADDRESSES.items()),
    "resolv.conf": "nameserver 127.0.0.1\n",
}
BOOT = """
set -e
name=$1 disk=$2
shift 2
for kept; do mkdir -p "$disk/${kept#/tmp/}"; mount --bind "$kept" "$disk/${kept#/tmp/}"; done
for file in passwd hosts resolv.conf; do mount --bind "$disk/$file" /etc/$file; done
mount --rbind "$disk" /tmp
mount -t tmpfs none /dev/shm
mount -t tmpfs none /run
mkdir /run/sshd
hostname $name
ip link set lo up
echo up
read || true
"""


def lacking():
    """Why these machines cannot be made here, if so."""
    for tool in ("unshare", "nsenter", "ip", "sshd", "ssh", "ssh-keygen", "rsync"):
        if not shutil.which(tool, path=PATH):
            return f"{tool} is not installed"
    probe = [*UNSHARE, "ip", "link", "add", "lan", "type", "bridge"]
    if os.geteuid() or subprocess.run(probe, env={"PATH": PATH}, capture_output=True).returncode:
        return "it needs root, with the right to make namespaces"
    return None


def until(condition, explain=str, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)
    return result


class Command:
    """A command line under way on a machine."""

    def __init__(self, arguments, log):
        self.log = log
        environment = {"HOME": HOME, "PATH": f"{Path(sys.executable).parent}:{PATH}", **SETTINGS}
        with log.open("w") as file:
            self.process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env={**environment, "PYTHONUNBUFFERED": "1", "LANG": "C.UTF-8"},
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def expect(self, text):
        until(lambda: self.process.poll() is not None or text in self.output(), self.output)
        assert text in self.output(), self.output()

    def finish(self, status=0):
        until(lambda: self.process.poll() is not None, self.output)
        assert self.process.returncode == status, self.output()
        return self.output()


class Machine:
    def __init__(self, name, folder):
        self.name, self.address, self.disk = name, ADDRESSES[name], folder / name
        self.home, self.commands = self.disk / "home", []
        self.home.mkdir(parents=True)
        for file, text in {**ETC, "sshd_config": SSHD}.items():
            (self.disk / file).write_text(text)
        for file in folder.glob("key*"):
            shutil.copy(file, self.home)
        installed = {CHECKOUT, Path(sys.prefix), Path(sys.base_prefix)}
        kept = sorted(path for path in installed if path.is_relative_to("/tmp"))
        self.power = subprocess.Popen(
            [*UNSHARE, "bash", "-c", BOOT, "boot", name, self.disk, *kept],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
        )
        assert self.power.stdout.readline() == b"up\n"
        (self.init,) = psutil.Process(self.power.pid).children()

    def start(self, line):
        enter = ["nsenter", f"--target={self.init.pid}", "--net", "--pid", "--mount", "--uts"]
        log = self.disk / f"command-{len(self.commands)}.log"
        self.commands.append(Command([*enter, "bash", "-c", f"cd && {line}"], log))
        return self.commands[-1]

    def run(self, line, status=0):
        return self.start(line).finish(status)

    def processes(self):
        """Their command lines."""
        everything = psutil.process_iter(["cmdline"], ad_value=[])
        own = set(self.init.children(recursive=True))
        return [shlex.join(each.info["cmdline"] or []) for each in everything if each in own]

    def switch_off(self):
        """A process namespace ends with its first process."""
        if self.power.poll() is None:
            self.power.communicate()
        for command in self.commands:
            command.process.wait()


def network(folder, stack):
    """Makes the three machines, with sshd running on the head and the worker."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    machines = []
    for name in ADDRESSES:
        machines.append(Machine(name, folder))
        stack.callback(machines[-1].switch_off)
    laptop, *hosts = machines
    laptop.run(f"ip link add lan up type bridge && ip address add {laptop.address}/24 dev lan")
    for host in hosts:
        cable = f"ip link add {host.name} up master lan type veth peer name eth0 netns {host.init.pid}"
        subprocess.run(
            ["nsenter", f"--target={laptop.init.pid}", "--net", *cable.split()],
            check=True,
            env={"PATH": PATH},
        )
        host.run(f"ip address add {host.address}/24 dev eth0 && ip link set eth0 up")
        host.run(f"{shutil.which('sshd', path=PATH)} -f /tmp/sshd_config -E /tmp/sshd.log")
    return machines
