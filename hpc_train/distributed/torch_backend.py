"""Collectives through torch.distributed, for launches that Horovod cannot serve."""

import contextlib
import os
import re
import socket
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from hpc_train.distributed.communicator import BackendUnavailableError, Communicator, Send, T
from hpc_train.distributed.launch import Launch
from hpc_train.distributed.mpi_backend import mpi_world
from hpc_train.util.errors import InputError, PeerLostError

WAITS_FOR_RANKS = True  # The stall guard blames a stall in this module on another rank.

_RENDEZVOUS_TIMEOUT = timedelta(minutes=5)
_NO_LIMIT = timedelta(days=1)  # `stall_timeout` ends a stalled job instead.
_LOOPBACK = "127.0.0.1"


class TorchCommunicator(Communicator):
    name = carrier = "torch.distributed"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch.rank, launch.size)
        if launch.one_host and sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        given = launch.kind != "local" and {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
        with_nccl = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if with_nccl else "gloo",
            store=None if given else _rendezvous(launch),
            rank=launch.rank,
            world_size=launch.size,
            timeout=_NO_LIMIT,
        )

    def sum_(self, *tensors: Tensor) -> None:
        self._begin(tensors, _sender(dist.all_reduce))()

    def start_sum_(self, tensor: Tensor, label: str) -> Callable[[], None]:
        return self._begin([tensor], _sender(dist.all_reduce))

    def sum_over_hosts_(self, tensor: Tensor) -> None:
        with _detecting_lost_ranks():
            group = self._leader_group  # All ranks must take part in creating the group.
            if not self.local_rank:
                dist.all_reduce(tensor, group=group)

    @cached_property
    def _leader_group(self) -> Any:
        return dist.new_group(self.leaders, _NO_LIMIT, "gloo")

    def _broadcast_bytes(self, tensors: Sequence[Tensor], root: int) -> None:
        self._begin(tensors, _sender(dist.broadcast, src=root))()

    def allgather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        with _detecting_lost_ranks():
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        box = [value]
        with _detecting_lost_ranks():
            dist.broadcast_object_list(box, src=0)
        return box[0]

    def close(self) -> None:
        dist.destroy_process_group()


def _sender(collective: Callable[..., Any], **options: int) -> Send:
    @_detecting_lost_ranks()
    def send(number: int, tensor: Tensor) -> Callable[[], object]:
        # Under NCCL it is the current stream that waits, not the host.
        wait: Callable[[], object] = collective(tensor, async_op=True, **options).wait
        return _detecting_lost_ranks()(wait)

    return send


@contextlib.contextmanager
def _detecting_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not re.search("closed|reset|Broken pipe|Timed out|timeout", str(error)):
            raise
        raise PeerLostError(f"Lost contact with another rank: {error}") from error


def _rendezvous(launch: Launch) -> Any:
    """The store on rank 0 through which the ranks find each other."""
    world = None
    if launch.kind == "mpi":
        with contextlib.suppress(BackendUnavailableError):
            world = mpi_world(launch.size)
    host, port = (socket.gethostname(), 0) if world else _address_from_job(launch)
    listener = None
    if launch.rank == 0:
        server = socket.create_server((_LOOPBACK if launch.one_host else "", port))
        port, listener = server.getsockname()[1], server.detach()
    if world:
        host, port = world.bcast((host, port))
    return dist.TCPStore(  # type: ignore[attr-defined]
        _LOOPBACK if launch.one_host else host,
        port,
        launch.size,
        is_master=launch.rank == 0,
        timeout=_RENDEZVOUS_TIMEOUT,
        master_listen_fd=listener,
        use_libuv=False,  # In torch 2.6, the libuv server does not take a listening socket.
    )


def _address_from_job(launch: Launch) -> tuple[str, int]:
    """An address that every rank can compute without communicating."""
    if launch.kind == "local":
        return _LOOPBACK, int(os.environ["HPC_TRAIN_PORT"])
    names = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "HOROVOD_GLOO_RENDEZVOUS_PORT")
    job = " ".join(os.environ.get(name, "") for name in names)
    port = 20000 + zlib.crc32(job.encode()) % 10000  # Below the kernel's ephemeral ports.
    if launch.one_host:
        return _LOOPBACK, port
    if nodes := os.environ.get("SLURM_STEP_NODELIST"):
        return first_host(nodes), port
    raise InputError(
        f"{launch.size} ranks were started, but they cannot find each other without Horovod. "
        "Run `hpc-train install-horovod`, or set MASTER_ADDR and MASTER_PORT to a free port on "
        "rank 0's host."
    )


def first_host(node_list: str) -> str:
    """The first name in a Slurm list such as `gpu[03-07,11],cpu1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", node_list).split(",")[0]
