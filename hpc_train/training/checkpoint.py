"""A checkpoint as a typed record, and the one function that loads it."""

import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import torch

from hpc_train.distributed.communicator import Communicator, SerialCommunicator
from hpc_train.runfiles.migrations import migrate
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.stored import from_stored
from hpc_train.training.checkpoint_files import CheckpointFolder, read_intact
from hpc_train.training.position import Position
from hpc_train.util import out_of_resources
from hpc_train.util.atomic import check_format
from hpc_train.util.errors import InputError
from hpc_train.util.version import FORMAT_VERSION

T = TypeVar("T")
_MESSAGE_BYTES = 2**29  # A message holds at most 2 GiB, and a published network is larger.


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    problem: str  # The name of its kind of problem.
    options: dict[str, Any]  # As the run stores them.
    position: Position
    # The rest, by name: the state of each part, such as `model`, and what the problem stores.
    entries: Mapping[str, Any]

    @property
    def weights(self) -> Mapping[str, Any]:
        return cast(Mapping[str, Any], self.entries["model"])

    @property
    def epoch(self) -> int:
        """The number by which the outputs of these weights are named."""
        at = self.position
        return at.scored_epoch if at.is_scored and at.scored_epoch is not None else at.epoch

    def read(self, name: str, kind: type[T]) -> T:
        """An entry that was stored from the dataclass `kind`."""
        return from_stored(kind, self.entries.get(name), self.path)


def load_checkpoint(
    source: Path, which: Literal["best", "newest"] | int = "best", comm: Communicator | None = None
) -> Checkpoint:
    """Load a checkpoint file, or a run's best or newest checkpoint, or that after an epoch.

    With `comm`, every rank must call it. Only rank 0 reads the file, to spare the file system.
    """
    comm, content = comm or SerialCommunicator(), b""

    def read() -> tuple[Path, int]:
        nonlocal content
        path, content = _find(source, which)
        return path, len(content)

    path, size = comm.on_root(read)
    if comm.size > 1:
        starts = range(0, size, _MESSAGE_BYTES)
        content = b"".join([comm.broadcast(content[at : at + _MESSAGE_BYTES]) for at in starts])
    with comm.checking():
        return _decode(path, content)


def encode(entries: Mapping[str, Any]) -> bytes:
    content = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **entries}, content)
    return content.getvalue()


def _find(source: Path, which: Literal["best", "newest"] | int) -> tuple[Path, bytes]:
    if source.is_file():
        return source, read_intact(source)
    if not source.is_dir():
        raise InputError(f"The run folder {source} does not exist.")
    folder = CheckpointFolder(RunPaths.containing(source).checkpoints)
    if isinstance(which, int):
        return folder.after_epoch(which)
    return folder.best() if which == "best" else folder.newest()


def _decode(path: Path, content: bytes) -> Checkpoint:
    try:
        stored = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        if out_of_resources.explain(error):
            raise
        stored = None
    if isinstance(stored, dict) and "format_version" in stored:
        check_format(stored.pop("format_version"), path)
        if {"config", "position", "model"} <= stored.keys():
            entries = migrate("checkpoint", stored)
            position = from_stored(Position, entries.pop("position"), path)
            problem, options = entries.pop("problem"), entries.pop("config")
            return Checkpoint(path, problem, options, position, entries)
    raise InputError(f"{path} is not a checkpoint of hpc-train.")
