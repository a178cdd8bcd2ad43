"""This process's one communicator: choosing it, and ending all ranks when one fails."""

import atexit
import os
import socket
import sys
import time
import traceback
from collections.abc import Collection
from contextlib import suppress
from typing import NoReturn

from hpc_train.distributed import mailbox
from hpc_train.distributed.communicator import (
    BackendUnavailableError,
    Communicator,
    SerialCommunicator,
)
from hpc_train.distributed.launch import Launch, detect_launch
from hpc_train.util import out_of_resources
from hpc_train.util.errors import InputError, PeerLostError, RunError, SharedInputError

# For each value of HPC_TRAIN_BACKEND: why it may lead to torch.distributed.
_BACKENDS = {
    "horovod": None,
    "mpi4py": "HPC_TRAIN_BACKEND asks for mpi4py, and MPI did not start these ranks",
    "torch": "HPC_TRAIN_BACKEND asks for it",
}
_world: Communicator | None = None


def connect(refusal: InputError | None = None, *, timeline: bool = False) -> Communicator:
    """Join the ranks that the launcher started. Later calls return the same communicator.

    A rank with an InputError, `refusal`, still joins, so that all ranks end with one message.
    """
    global _world
    if _world is None:
        if timeline:  # Horovod reads this once, as it starts.
            os.environ["HOROVOD_TIMELINE"] = "DYNAMIC"
        _world = _choose(detect_launch())
        _world.hosts = _world.allgather(socket.gethostname())
        if _world.size > 1:
            atexit.register(_world.close)
            sys.excepthook = lambda kind, error, trace: fail(error)
        _world.agree(refusal)
    return _world


def fail(error: BaseException, options: Collection[str] | None = None) -> NoReturn:
    """Report `error` once, and end every rank with the exit status that it calls for.

    `options` are the command's. If memory or disk has run out, the message suggests some of them.
    """
    if _world is None and isinstance(error, InputError) and detect_launch().size > 1:
        try:
            connect(refusal=error)
        except InputError as agreed:
            error = agreed
    status = 2 if isinstance(error, InputError) else 1
    if _world is None or _world.size == 1:
        _report(error, "", options)
    elif isinstance(error, SharedInputError):
        if _world.is_root:
            _report(error, "", options)
        _world.barrier()  # A launcher kills the rest when one rank exits: let rank 0 print first.
    else:
        abort(error, options)
    sys.exit(status)


def abort(error: BaseException, options: Collection[str] | None = None) -> NoReturn:
    """Report this rank's error and end all ranks. Any thread may call it."""
    world = _world or SerialCommunicator()
    if isinstance(error, PeerLostError):
        time.sleep(2)  # Most launchers end this rank meanwhile, so only the real error shows.
    _report(error, f" on rank {world.rank} ({socket.gethostname()})", options)
    world.abort(2 if isinstance(error, InputError) else 1)


def _report(error: BaseException, where: str, options: Collection[str] | None) -> None:
    if isinstance(error, InputError):
        mailbox.post("refused", str(error))
    if line := out_of_resources.explain(error, options):
        text = f"Error{where}: {line}\n"
    elif isinstance(error, InputError | RunError):
        text = f"Error{where}: {error}\n"
    else:
        text = f"Unexpected error{where}:\n{''.join(traceback.format_exception(error))}"
    with suppress(OSError):  # The log may be on the disk that is full.
        sys.stderr.write(text)
        sys.stderr.flush()


def _choose(launch: Launch) -> Communicator:
    if launch.size == 1:
        return SerialCommunicator()
    from hpc_train.distributed.horovod_backend import HorovodCommunicator
    from hpc_train.distributed.mpi_backend import HorovodMpiCommunicator, MpiCommunicator
    from hpc_train.distributed.torch_backend import TorchCommunicator

    asked = os.environ.get("HPC_TRAIN_BACKEND") or "horovod"
    if asked not in _BACKENDS:
        raise InputError(
            f"HPC_TRAIN_BACKEND is '{asked}', which is none of {', '.join(_BACKENDS)}."
        )
    no_horovod = {
        "local": os.environ.get("HPC_TRAIN_NO_HOROVOD", "Horovod is not available"),
        "torchrun": "torchrun does not start Horovod",
        "srun": "srun gave the ranks no MPI (for Horovod, add `--mpi=pmix` or your site's plugin)",
    }
    try:
        if asked == "mpi4py" and launch.kind == "mpi":
            return MpiCommunicator(launch)
        if reason := _BACKENDS[asked] or no_horovod.get(launch.kind):
            raise BackendUnavailableError(reason)
        return (HorovodMpiCommunicator if launch.kind == "mpi" else HorovodCommunicator)(launch)
    except BackendUnavailableError as reason:
        if launch.rank == 0:
            print(f"Using torch.distributed on {launch.size} ranks: {reason}.", flush=True)
        return TorchCommunicator(launch)
