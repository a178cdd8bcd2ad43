"""`--ranks N`: start local ranks, and stand for them towards the shell."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import util
from types import FrameType

_GRACE_SECONDS = 5


def run_ranks(arguments: Sequence[str], ranks: int) -> int:
    """Run `python *arguments` on `ranks` local ranks, and return their exit status."""
    command = [sys.executable, *arguments]
    environment = dict(os.environ, HPC_TRAIN_PARENT=str(os.getpid()))
    if ranks == 1:
        jobs = [(command, environment)]
    elif reason := _why_not_mpirun():
        environment |= {
            "HPC_TRAIN_SIZE": str(ranks),
            "HPC_TRAIN_PORT": str(_free_port()),
            "HPC_TRAIN_NO_HOROVOD": reason,
        }
        jobs = [(command, environment | {"HPC_TRAIN_RANK": str(rank)}) for rank in range(ranks)]
    else:
        jobs = [([*mpirun_command(ranks), *command], environment)]
    # In sessions of their own, so that Ctrl-C reaches this process alone.
    children = [
        subprocess.Popen(line, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
        for line, env in jobs
    ]
    return _supervise(children)


def _why_not_mpirun() -> str | None:
    # Cheap checks only: importing Horovod here would load torch once more for each launch.
    if os.environ.get("HPC_TRAIN_BACKEND") == "torch":
        return "HPC_TRAIN_BACKEND asks for it"
    if util.find_spec("horovod") is None:
        return "Horovod is not installed (`hpc-train install-horovod` adds it)"
    if not shutil.which("mpirun"):
        return "mpirun is not on PATH, and --ranks starts Horovod through it"
    return None


def mpirun_command(ranks: int) -> list[str]:
    return ["mpirun", *_mpirun_flags(), "-np", str(ranks)]


def _mpirun_flags() -> list[str]:
    version = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=False)
    if "open-mpi" not in version.stdout and "Open MPI" not in version.stdout:
        return []
    flags = ["--quiet", "--oversubscribe", "--bind-to", "none"]
    flags += ["--host", "localhost"]  # Inside a Slurm allocation it would spread over the nodes.
    return [*flags, "--allow-run-as-root"] if os.geteuid() == 0 else flags


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _supervise(children: list[subprocess.Popen[bytes]]) -> int:
    def interrupt(number: int, frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    previous = {n: signal.signal(n, interrupt) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        while None in (statuses := [child.poll() for child in children]) and not any(statuses):
            time.sleep(0.05)
        _wait(children, seconds=1)  # After a refusal, the other ranks are about to exit too.
    finally:
        _end(children)
        for number, handler in previous.items():
            signal.signal(number, handler)
    first = next((status for status in statuses if status), 0)
    if first not in (0, 1, 2):
        cause = -first if first < 0 else first - 128
        known = cause in signal.valid_signals() and cause > 0
        how = f"was killed by signal {cause}" if known else f"exited with status {first}"
        print(f"Error: a rank {how}.", file=sys.stderr)
        return 1
    return first


def _wait(children: list[subprocess.Popen[bytes]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(child.poll() is None for child in children) and time.monotonic() < deadline:
        time.sleep(0.02)


def _end(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.terminate()
    _wait(children, _GRACE_SECONDS)
    for child in children:
        child.kill()
        child.wait()
