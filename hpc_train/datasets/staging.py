"""Copying a data set to a node's own disk."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hpc_train.datasets.resplit import Splits
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import progress, say
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.stall_guard import report_progress

_ROUND = 64  # Files that a host copies before the ranks next check for errors and stops.


def stage(
    shots: Splits, source: Path, target: str, comm: Communicator, between_rounds: Callable[[], None]
) -> Splits:
    """Copy the shots to this host, and return the copies. Its ranks share the work."""
    with comm.checking():
        # Variables such as $TMPDIR have their value on the node, and only inside the job.
        for variable in re.findall(r"\$\{?(\w+)", target):
            if not os.environ.get(variable):
                raise InputError(f"stage_to: ${variable} is not set on {comm.hosts[comm.rank]}.")
        name = hashlib.sha256(os.fsencode(f"{os.getuid()}{source}")).hexdigest()[:12]
        folder = Path(os.path.expandvars(target)).expanduser().absolute() / f"hpc_train-{name}"
        files = (shot.path for split in shots.values() for shot in split)
        copies = {path: folder / path.relative_to(source) for path in files}
        for parent in {copy.parent for copy in copies.values()}:
            make_folder(parent)
    pairs = list(copies.items())
    copied = 0
    with progress("Staging") as show:
        for start in range(0, len(pairs), _ROUND):
            with comm.checking():
                for pair in pairs[start : start + _ROUND][comm.local_rank :: comm.local_size]:
                    copied += _copy(*pair)
                    report_progress()
            between_rounds()
            show(start / len(pairs), "")
    say(f"Staged to {folder}; files copied, over all hosts: {sum(comm.allgather(copied))}.")
    return {s: [replace(shot, path=copies[shot.path]) for shot in shots[s]] for s in shots}


def _copy(original: Path, copy: Path) -> bool:
    partial = copy.with_name(f".{copy.name}.{os.getpid()}")
    try:
        if copy.exists() and stamp(copy) == stamp(original):
            return False
        before = original.stat()
        shutil.copyfile(original, partial)
        os.utime(partial, ns=(before.st_atime_ns, before.st_mtime_ns))
        partial.replace(copy)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise InputError(
            f"stage_to: cannot copy {original} to {copy.parent}: {error.strerror}."
        ) from None
    return True


def stamp(path: Path) -> list[int]:
    """A file's size and time, which change when it does. A copy has its original's."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
