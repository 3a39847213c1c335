"""The all-reduce between a trial's actors: weights go from actor to actor, never through the driver."""

import os
import socket
from collections.abc import Callable
from datetime import timedelta

import psutil
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import TCPStore  # torch.distributed has it too, but untyped.

NEVER = timedelta(days=7)
"""The driver tells a slow peer from a frozen one, so the collectives themselves wait."""


class PeerLostError(Exception):
    """Another actor of the trial has gone."""


def listen(host: str) -> TCPStore:
    """Opens the meeting point. Left to bind its own socket, the store would listen on all interfaces."""
    listener = socket.create_server((host, 0))
    port = listener.getsockname()[1]
    return TCPStore(
        host, port, is_master=True, wait_for_workers=False, timeout=NEVER, master_listen_fd=listener.detach()
    )


def join(host: str, meeting: tuple[str, int], rank: int, size: int, nccl: bool) -> Callable[[Tensor], None]:
    """Joins the process group from the interface that has the address `host`, and returns its all-reduce."""
    interfaces = {each.address: name for name, all in psutil.net_if_addrs().items() for each in all}
    if interface := interfaces.get("127.0.0.1" if host.startswith("127.") else host):
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, interface)
    try:
        store = TCPStore(*meeting, timeout=NEVER)
        dist.init_process_group(
            "nccl" if nccl else "gloo", store=store, rank=rank, world_size=size, timeout=NEVER
        )
    except RuntimeError as error:
        raise PeerLostError(str(error)) from error
    return _add_up


def _add_up(tensor: Tensor) -> None:
    try:
        dist.all_reduce(tensor)
    except RuntimeError as error:
        raise PeerLostError(str(error)) from error
