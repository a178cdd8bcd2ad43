"""Finding and writing the calibration of a checkpoint's weights."""

import zlib
from contextlib import suppress
from pathlib import Path

import torch

from hpc_train.runfiles.calibration import Calibration
from hpc_train.runfiles.paths import RunPaths
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.checkpoint_files import CheckpointFolder
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError


def weights_checksum(saved: Checkpoint) -> str:
    """A run that goes back to an earlier checkpoint may reach one step with other weights."""
    checksum = 0
    for own in saved.weights.values():
        if torch.is_tensor(own) and own.layout == torch.strided and own.numel():
            values = own.detach().resolve_conj().flatten().contiguous()
            checksum = zlib.crc32(values.view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def read_calibration(saved: Checkpoint) -> Calibration | None:
    """None also for a damaged one, which is made again like a missing one."""
    if (path := _path(saved, saved.position.step)).is_file():
        with suppress(InputError):
            calibration = Calibration.read(path)
            return calibration if calibration.weights == weights_checksum(saved) else None
    return None


def write_calibration(saved: Checkpoint, calibration: Calibration) -> None:
    """It also deletes those whose checkpoints are gone."""
    path = _path(saved, saved.position.step)
    make_folder(path.parent)
    calibration.write(path)
    kept = {_path(saved, own.step) for own in CheckpointFolder(saved.path.parent).listing()}
    for outdated in set(path.parent.glob("step_*.json")) - kept:
        outdated.unlink(missing_ok=True)


def _path(saved: Checkpoint, step: int) -> Path:
    return RunPaths(saved.path.parent.parent).calibration / f"step_{step:08}.json"
