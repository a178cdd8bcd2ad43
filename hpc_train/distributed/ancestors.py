"""The processes that launched this rank."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

_LAUNCHERS = {"mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "horovodrun"}
PARENT_VARIABLE = "HPC_TRAIN_PARENT"


def launchers() -> list[psutil.Process]:
    """The mpirun and horovodrun processes above this one on its host, outermost first."""
    found = []
    with suppress(psutil.Error):
        for parent in reversed(psutil.Process().parents()):
            with suppress(psutil.AccessDenied):
                words = parent.cmdline()
                # With MPI, horovodrun turns into a shell that runs mpirun.
                shell = len(words) == 3 and words[2].startswith("mpirun --allow-run-as-root --tag")
                if shell or _LAUNCHERS & {Path(word).name for word in words[:2]}:
                    found.append(parent)
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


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
