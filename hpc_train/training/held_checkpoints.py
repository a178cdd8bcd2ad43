"""The checkpoints that a run has taken and not yet written. Rank 0 holds them in memory."""

import atexit
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from hpc_train.distributed.console import say
from hpc_train.runfiles.history import Journal, absorb_journal
from hpc_train.training.checkpoint import encode
from hpc_train.training.checkpoint_files import HELD_IN_THIS_PROCESS, CheckpointFolder
from hpc_train.training.position import Position
from hpc_train.training.run_folder import RunFolder
from hpc_train.util.errors import InputError, LockLostError, RunError
from hpc_train.util.stall_guard import report_progress

# The most bytes of permanent checkpoints to hold. It bounds the memory, and the time to stop.
MOST_BYTES = 128 * 2**20


class _Held(NamedTuple):
    content: bytes
    at: Position
    keep: bool


class HeldCheckpoints:
    """Holds the newest checkpoint, the best one, and the permanent ones."""

    def __init__(self, run_folder: RunFolder, at: Position, resumed_from: str | None) -> None:
        self.run_folder = run_folder
        self.name = resumed_from  # The file name of the newest checkpoint on the disk.
        self.written_at = at.copy()  # Its position.
        self._folder = CheckpointFolder(run_folder.paths.checkpoints)
        self._key = self._folder.folder.resolve()
        self._result_file = run_folder.paths.result(run_folder.comm.rank, at.segment)
        self._held: list[_Held] = []  # Oldest first.

    def open(self) -> None:
        """From now on, write what is held when the script loads the run or exits."""
        HELD_IN_THIS_PROCESS[self._key] = self._write_if_ours
        atexit.register(self._write_at_exit)

    def close(self) -> None:
        atexit.unregister(self._write_at_exit)
        if HELD_IN_THIS_PROCESS.get(self._key) == self._write_if_ours:
            del HELD_IN_THIS_PROCESS[self._key]
        self._held = []

    def hold(self, state: Mapping[str, Any], at: Position, *, keep: bool) -> None:
        """Add a checkpoint, and drop those that it outdates."""
        keep = keep or any(held.keep for held in self._held if held.at.step == at.step)
        # A kill may leave any written checkpoint as the newest. Each needs its own best weights
        # on the disk, or the resumed run could not tell whether later ones are better.
        needed = {at.best_step, *(held.at.best_step for held in self._held if held.keep)}
        earlier = [h for h in self._held if h.at.step < at.step and (h.keep or h.at.step in needed)]
        self._held = [*earlier, _Held(encode(state), at.copy(), keep)]

    def is_full(self) -> bool:
        return sum(len(held.content) for held in self._held if held.keep) >= MOST_BYTES

    def write_together(self) -> None:
        """Every rank must call this. All then know which checkpoint is the newest on the disk."""
        self._write()
        self.name, self.written_at = self.run_folder.comm.broadcast((self.name, self.written_at))

    def write_alone(self, *, with_results: bool) -> None:
        """Write without the other ranks. Their rows stay in their journals until the next start."""
        has_rows = with_results and Journal(self._result_file).path.exists()
        if has_rows or self._held:
            self.run_folder.check()
            if has_rows:
                absorb_journal(self._result_file)
            self._write()

    def _write_if_ours(self, *, with_results: bool = False) -> None:
        with suppress(LockLostError):
            self.write_alone(with_results=with_results)

    def _write_at_exit(self) -> None:
        """For a script that ends without `finalize`."""
        try:
            self._write_if_ours(with_results=True)
        except (InputError, RunError) as error:
            say(f"Warning: {error}")

    def _write(self) -> None:
        """Oldest first, so that a kill at any moment leaves a run that resumes exactly."""
        held = self._held
        for entry in held:
            at, is_newest = entry.at, entry is held[-1]
            roles: list[str | None] = ["kept"] if entry.keep else [None] if is_newest else []
            # After a kill before the second file, `secure_best` copies it from the first.
            if at.step == held[-1].at.best_step or not roles:
                roles.append("best")
            names = [self._folder.write(entry.content, at, role) for role in roles]
            self.name, self.written_at = names[0], at
            report_progress()
        self._held = []
        if held:
            self._folder.prune(self.written_at, names)
