"""`--ranks N`: start local ranks, pass signals on to them, and return their exit status."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import util
from types import FrameType
from typing import IO, Any

import psutil

from hpc_train.distributed import mailbox
from hpc_train.distributed.launch import is_alive
from hpc_train.util.errors import RunError

PARENT_VARIABLE = "HPC_TRAIN_PARENT"
_GRACE_SECONDS = 5


def run_ranks(arguments: Sequence[str], ranks: int, *, stoppable: bool = False) -> int:
    """Run `python *arguments` on `ranks` local ranks, and return their exit status.

    A signal to this process ends the ranks; `stoppable` ones are first asked to stop by themselves.
    """
    with tempfile.TemporaryDirectory(prefix="hpc_train-") as scratch:
        # In a batch script, the script's own mailbox is the one that the ranks must keep.
        box = os.environ.get(mailbox.VARIABLE) or os.path.join(scratch, "ranks")
        return _supervise(start_ranks(arguments, ranks, box), box, stoppable)


def start_ranks(
    arguments: Sequence[str],
    ranks: int,
    box: str,
    variables: Mapping[str, str] | None = None,
    output: IO[bytes] | None = None,
) -> list[subprocess.Popen[bytes]]:
    """Start ranks that read their messages in the mailbox `box`, and die with this process."""
    command = [sys.executable, *arguments]
    environment = {**os.environ, **(variables or {})}
    environment |= {mailbox.VARIABLE: box, PARENT_VARIABLE: str(os.getpid())}
    if ranks == 1:
        jobs = [(command, environment)]
    elif reason := _why_not_mpirun():
        with socket.create_server(("127.0.0.1", 0)) as probe:  # The system picks a free port.
            environment["HPC_TRAIN_PORT"] = str(probe.getsockname()[1])
        environment |= {"HPC_TRAIN_SIZE": str(ranks), "HPC_TRAIN_NO_HOROVOD": reason}
        jobs = [(command, environment | {"HPC_TRAIN_RANK": str(rank)}) for rank in range(ranks)]
    else:
        jobs = [([*mpirun_command(ranks), *command], environment)]
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    # Each gets a session of its own, so that Ctrl-C reaches only this process.
    return [subprocess.Popen(job, env=env, start_new_session=True, **streams) for job, env in jobs]


def die_with_parent() -> None:
    """Exit when the `--ranks` launcher dies. A kill of its process group misses the ranks."""
    if (pid := os.environ.pop(PARENT_VARIABLE, None)) is None:
        return

    def watch() -> None:
        with suppress(psutil.Error):
            parent = psutil.Process(int(pid))
            while is_alive(parent):
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _why_not_mpirun() -> str | None:
    # Cheap checks only: importing Horovod here would load torch once more for each launch.
    backend = os.environ.get("HPC_TRAIN_BACKEND")
    if backend == "torch":
        return "HPC_TRAIN_BACKEND asks for it"
    if backend != "mpi4py" and util.find_spec("horovod") is None:
        return "Horovod is not installed (`hpc-train install-horovod` adds it)"
    if not shutil.which("mpirun"):
        return "mpirun is not on PATH, and --ranks starts Horovod through it"
    return None


def mpirun_command(ranks: int) -> list[str]:
    """Without a host flag, an mpirun inside a Slurm allocation would spread over its nodes."""
    answer = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=False)
    version = answer.stdout + answer.stderr
    flags = []
    if "HYDRA" in version or "Intel(R) MPI" in version:  # Hydra is MPICH's launcher.
        flags = ["-bootstrap", "fork", "-hosts", "localhost"]
    elif open_mpi := re.search(r"\((?:Open MPI|OpenRTE)\) (\d+)", version):
        flags = ["--oversubscribe", "--bind-to", "none", "--host", "localhost"]
        if int(open_mpi[1]) < 5:
            flags += ["--quiet"]  # Open MPI 5 refuses this flag.
        elif "OMPI_MCA_btl" not in os.environ:
            # Local ranks share memory. Its TCP transport prints errors on a host without a network.
            flags += ["--mca", "btl", "^tcp"]
        flags += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return ["mpirun", *flags, "-np", str(ranks)]


def _supervise(children: list[subprocess.Popen[bytes]], box: str, stoppable: bool) -> int:
    asked = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal asked
        if not stoppable or (asked and number == signal.SIGINT):
            for child in children:
                with suppress(psutil.Error):
                    for process in psutil.Process(child.pid).children(recursive=True):
                        process.kill()
                child.kill()
            raise KeyboardInterrupt
        asked = True
        mailbox.post("stop", signal.Signals(number).name, box)
        if number == signal.SIGINT:
            os.write(2, mailbox.CTRL_C_NOTICE)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        while (first := exit_status(children)) is None:
            time.sleep(0.05)
        _wait(children, seconds=1)  # After a refusal, the other ranks are about to exit too.
    finally:
        end_ranks(children)
        for number, handler in previous.items():
            signal.signal(number, handler)
    if first not in (0, 1, 2):
        cause = -first if first < 0 else first - 128
        known = cause in signal.valid_signals() and cause > 0
        how = f"was killed by signal {cause}" if known else f"exited with status {first}"
        raise RunError(f"a rank {how}.")
    return first


def exit_status(children: list[subprocess.Popen[bytes]]) -> int | None:
    """The first failed rank's status, 0 once all have succeeded, and None until then."""
    statuses = [child.poll() for child in children]
    return next(filter(None, statuses), None if None in statuses else 0)


def _wait(children: list[subprocess.Popen[bytes]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(child.poll() is None for child in children) and time.monotonic() < deadline:
        time.sleep(0.02)


def end_ranks(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.terminate()
    _wait(children, _GRACE_SECONDS)
    for child in children:
        child.kill()
        child.wait()
