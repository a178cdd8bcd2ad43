"""Numbering this start as a segment of its run, and preparing the run folder for it."""

from hpc_train.config.jobfile import write_yaml
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.runfiles.history import Journal, absorb_journal
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import amend_status, read_status
from hpc_train.runs.amr_net import ChainLog
from hpc_train.runs.options import Options
from hpc_train.runs.resume import storable
from hpc_train.training.checkpoint_files import CheckpointFolder
from hpc_train.training.position import Position
from hpc_train.util.atomic import make_folder, remove_leftovers
from hpc_train.util.errors import InputError
from hpc_train.util.stall_guard import report_progress


def can_resume(paths: RunPaths, run_number: int | None) -> bool:
    """Whether there is a checkpoint. If not, refuse a folder in which a start would lose files."""
    if paths.study.exists():
        raise InputError(f"{paths.root} holds a study. Name one of its members, or another folder.")
    if CheckpointFolder(paths.checkpoints).listing():
        return True
    if name := read_status(paths.status).get("checkpoint"):
        raise InputError(
            f"{paths.root} holds a run whose checkpoints are gone (the last was {name}). "
            "Restore them, or choose another --run_dir."
        )
    if not paths.config.exists() and paths.results():
        raise InputError(
            f"{paths.root} holds result files, but no run that this program can continue. "
            "Choose another --run_dir."
        )
    if paths.config.is_file() and b"format_version" not in paths.config.read_bytes():
        raise InputError(f"A run would overwrite your {paths.config}. Choose another --run_dir.")
    if run_number:
        raise InputError(
            f"run_number {run_number} continues a run, but {paths.root} holds no checkpoint. "
            "Start with --run_number 0, or name the run with --run_dir."
        )
    return False


def enter_segment(at: Position, run_number: int | None, last_on_disk: int) -> bool:
    """Set the segment of this start. False if it asks for one that later ones have superseded."""
    if run_number is None:
        at.segment = max(last_on_disk, at.segment if at.step else -1) + 1
        at.segment_start = at.epoch
        return True
    if run_number < at.segment or (at.step and run_number == at.segment < last_on_disk):
        return False
    if run_number < last_on_disk:
        raise InputError(
            f"run_number {run_number} is behind this run's files, which reach segment "
            f"{last_on_disk}. Pass --run_number {last_on_disk} or a higher one."
        )
    if run_number > at.segment:
        at.segment, at.segment_start = run_number, at.epoch
    return True


def open_folder(paths: RunPaths, options: Options, at: Position, comm: Communicator) -> None:
    """Write the config, and move an interrupted start's journals into their result files."""
    with comm.checking():
        if comm.is_root:
            for folder in (paths.root, paths.checkpoints):
                make_folder(folder)
                remove_leftovers(folder)
            write_yaml(paths.config, storable(options))
    behind = comm.on_root(lambda: Journal.result_files_in(paths.root))
    with comm.checking():
        for path in behind[comm.rank :: comm.size]:
            absorb_journal(path, before_epoch=at.epoch)
            report_progress()


def report_done(
    paths: RunPaths, at: Position, run_number: int | None, limit: str | None, ended_by: str | None
) -> None:
    """`limit` is the option that leaves nothing to do now, or None for a superseded segment.

    `ended_by` is the one that ended the run by its own budget, if it has ended.
    """
    if limit is None:
        say(f"Nothing to do: the run in {paths.root} has gone on to a later run_number.")
    else:
        say(
            f"Nothing to do: the run in {paths.root} has reached {limit}, with {at.epoch} epochs "
            f"and {at.step} steps. Raise the budget to train on, or choose another --run_dir."
        )
    # A kill may have come after the last checkpoint, but before the status or the segment's log.
    if limit and ended_by and read_status(paths.status).get("state") != "finished":
        newest = CheckpointFolder(paths.checkpoints).listing()[-1].path.name
        reason = f"reached {ended_by}"
        amend_status(paths.status, "finished", reason, **at.summary(), checkpoint=newest)
    if run_number is not None:
        last_finished = at.segment if at.is_recorded and ended_by else at.segment - 1
        ChainLog(paths).write_up_to(max(run_number, last_finished))
