"""The checkpoint files of a run: their names, their integrity, and which ones are kept."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.training.position import Position
from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError

KEEP_LAST = 3
_OFFERED = 5  # How many intact checkpoints an error offers in place of a damaged one.
_NAME = re.compile(r"(?:(best|kept)_)?(?:epoch_(\d+)_)?step_(\d+)\.pt")

# For each checkpoint folder that a trainer in this process has open, the call that writes what it
# holds in memory. A script that loads a run between two of its epochs then gets current weights.
HELD_IN_THIS_PROCESS: dict[Path, Callable[[], None]] = {}


@dataclass(frozen=True)
class CheckpointFile:
    path: Path
    role: str | None  # `best`; `kept`, which is never deleted; or None for one of the last few.
    epoch: int | None  # The epoch after which it was scored; None in mid-epoch.
    step: int


class DamagedError(InputError):
    pass


class CheckpointFolder:
    """Only rank 0 uses it. The methods that find a checkpoint return its path and its bytes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def listing(self) -> list[CheckpointFile]:
        """Oldest first."""
        found = [
            CheckpointFile(path, name[1], None if name[2] is None else int(name[2]), int(name[3]))
            for path in self.folder.glob("*.pt")
            if (name := _NAME.fullmatch(path.name))
        ]
        return sorted(found, key=lambda s: (s.step, s.epoch is not None, s.role != "best", s.path))

    def write(self, content: bytes, at: Position, role: str | None) -> str:
        """Write one file, and return its name. `role` is as in `CheckpointFile`."""
        name = f"step_{at.step:08}.pt"
        if at.is_scored:
            name = f"epoch_{at.scored_epoch:03}_{name}"
        name = f"{role}_{name}" if role else name
        write_atomic(self.folder / name, content)
        return name

    def write_held(self) -> None:
        """Have a trainer in this process write the checkpoints that it holds for this folder."""
        if write := HELD_IN_THIS_PROCESS.get(self.folder.resolve()):
            write()

    def prune(self, at: Position, written: list[str]) -> None:
        """Drop the files that are outdated by those just `written` for the position `at`."""
        saved = self.listing()
        recent = [s for s in saved if s.role != "best" and s.step <= at.step][-KEEP_LAST:]
        for entry in saved:
            if entry.path.name in written:
                continue
            # Files of later steps remain where the run has gone back past a damaged checkpoint.
            outdated = entry.step > at.step or (entry.role is None and entry not in recent)
            is_replaced = entry.step != at.best_step or len(written) > 1
            if outdated or (entry.role == "best" and is_replaced):
                entry.path.unlink(missing_ok=True)

    def newest(self) -> tuple[Path, bytes]:
        return self._first_intact(self._require_any()[::-1], "No checkpoint")

    def best(self) -> tuple[Path, bytes]:
        saved = self._require_any()
        best = [entry for entry in saved if entry.role == "best"]
        if not best:
            say("No checkpoint is marked as the best, so the newest one is used.")
            return self.newest()
        return self._first_intact(_copies(saved, best[-1].step), "No copy of the best checkpoint")

    def secure_best(self, step: int | None) -> bool:
        """Make sure that the best weights so far have an intact file. False if they are lost."""
        if step is None:
            return True
        try:
            path, content = self._first_intact(_copies(self.listing(), step), "")
        except InputError:
            say("Warning: the best checkpoint is lost, so the best is chosen anew from here on.")
            return False
        if not path.name.startswith("best_"):
            write_atomic(self.folder / f"best_{path.name.removeprefix('kept_')}", content)
        return True

    def after_epoch(self, epoch: int) -> tuple[Path, bytes]:
        saved = self._require_any()
        matching = [entry for entry in saved if entry.epoch == epoch]
        if not matching:
            kept = sorted({entry.epoch for entry in saved if entry.epoch is not None})
            raise InputError(
                f"{self.folder} has no checkpoint for epoch {epoch}. The epochs kept are: "
                f"{', '.join(map(str, kept)) or 'none'}."
            )
        return self._first_intact(matching[::-1], f"No checkpoint of epoch {epoch}")

    def _require_any(self) -> list[CheckpointFile]:
        self.write_held()
        if saved := self.listing():
            return saved
        run = RunPaths(self.folder.parent)
        if run.study.exists():
            raise InputError(f"{run.root} holds a study. Name one of its members.")
        if run.has_published_weights():
            raise InputError(
                f"{run.root} holds weights saved by the published AMR-Net code, which hpc-train "
                "cannot load. Train again with --preset paper, and name that run."
            )
        raise InputError(f"{self.folder} holds no checkpoint. Name the folder of a trained run.")

    def _first_intact(self, candidates: list[CheckpointFile], what: str) -> tuple[Path, bytes]:
        faults = []
        for entry in candidates:
            try:
                content = read_intact(entry.path)
            except DamagedError as error:
                faults.append(str(error))
                continue
            for fault in faults:
                say(f"Warning: {fault} Using {entry.path.name} instead.")
            return entry.path, content
        remedy = self._alternatives(candidates) if what else None
        raise InputError(
            "\n  ".join([f"{what} in {self.folder} is intact:", *faults])
            + f"\n{remedy or 'Restore one from a backup, or train again in another --run_dir.'}"
        )

    def _alternatives(self, damaged: list[CheckpointFile]) -> str | None:
        """The newest few intact checkpoints other than these, and how to use each."""
        lines: list[str] = []
        for entry in self.listing()[::-1]:
            if entry not in damaged and len(lines) < _OFFERED:
                use = f"add --load_nth_state_file {entry.epoch}"
                if entry.epoch is None:
                    use = f"start a run from it with --init_from {entry.path}"
                with suppress(InputError):
                    read_intact(entry.path)
                    lines.append(f"{entry.path.name}: {use}")
        title = "Restore one from a backup, or use one of these, which are intact:"
        return "\n  ".join([title, *lines]) if lines else None


def _copies(saved: list[CheckpointFile], step: int) -> list[CheckpointFile]:
    """The files with that step's weights, those that closed an epoch first."""
    return sorted((s for s in saved if s.step == step), key=lambda s: s.epoch is None)


def read_intact(path: Path) -> bytes:
    """Read a file and verify its checksums. torch does not, and would load flipped bits."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if archive.testzip() is None:
                return content
    except (zipfile.BadZipFile, ValueError, EOFError, RuntimeError, OverflowError, zlib.error):
        raise DamagedError(f"{path.name} is damaged: it is truncated or overwritten.") from None
    raise DamagedError(f"{path.name} is damaged: a checksum does not match.")
