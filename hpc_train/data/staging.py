"""Copying a data set to a node's own disk."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from hpc_train.atomic import make_folder
from hpc_train.console import progress, say
from hpc_train.distributed.communicator import Communicator
from hpc_train.errors import InputError
from hpc_train.watchdog import pulse

_ROUND = 64  # Files that a host copies between two meetings of the ranks.


def stage(
    shots: dict[str, list[Path]],
    source: Path,
    target: str,
    comm: Communicator,
    between_rounds: Callable[[], None],
) -> dict[str, list[Path]]:
    """The shots' paths on this host. Its ranks share the copying, and skip what is there."""
    with comm.checking():
        name = hashlib.sha256(os.fsencode(f"{os.getuid()}{source}")).hexdigest()[:12]
        folder = _expand(target, comm) / f"hpc_train-{name}"
        copies = {s: [folder / s / path.name for path in paths] for s, paths in shots.items()}
        for split in shots:
            make_folder(folder / split)
    pairs = [pair for s in shots for pair in zip(shots[s], copies[s], strict=True)]
    copied = 0
    with progress("Staging") as show:
        for start in range(0, len(pairs), _ROUND):
            with comm.checking():
                for pair in pairs[start : start + _ROUND][comm.local_rank :: comm.local_size]:
                    copied += _copy(*pair)
                    pulse()
            between_rounds()
            show(start / len(pairs), "")
    say(f"Staged to {folder}; files copied, over all hosts: {sum(comm.allgather(copied))}.")
    return copies


def _expand(target: str, comm: Communicator) -> Path:
    """Variables such as $TMPDIR have their value on the node, and only inside the job."""
    for variable in re.findall(r"\$\{?(\w+)", target):
        if not os.environ.get(variable):
            raise InputError(f"stage_to: ${variable} is not set on {comm.hosts[comm.rank]}.")
    return Path(os.path.expandvars(target)).expanduser().absolute()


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
    """What changes when a file does. A copy has its original's."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
