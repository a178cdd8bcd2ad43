"""A study from its request to its summary, here or on Slurm."""

from collections import Counter

from hpc_train.distributed import stop_signals
from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm import queue
from hpc_train.slurm.record import Record
from hpc_train.slurm.settings import Resources, Site
from hpc_train.slurm.submission import announce
from hpc_train.studies import array
from hpc_train.studies.conclusion import conclude, say_files
from hpc_train.studies.control import queued_jobs, refuse_if_queued
from hpc_train.studies.local import LocalStudy
from hpc_train.studies.member import DONE, members, members_left
from hpc_train.studies.request import Request, saving, settle
from hpc_train.studies.slots import make_slots
from hpc_train.studies.study import Study
from hpc_train.studies.summary import Summary, gather
from hpc_train.studies.terminal import summary_text
from hpc_train.util.errors import InputError, RunError


def run_here(request: Request, parallel: int | None, threads: int, *, dry_run: bool) -> None:
    if dry_run:
        say(summary_text(gather(settle(request)[0])))
        return
    refuse_if_queued(request.root, warn=True)
    with saving(request) as (study, data_bytes):
        slots = make_slots(study, parallel, threads, data_bytes)
    done = study.size - len(members_left(study))
    say(f"Study: {study.root}, {study.kind}; members: {study.size}, done: {done}.")
    say(slots.description)
    stop_signals.catch_signals()
    try:
        reason = LocalStudy(study, slots).run()
    finally:
        stop_signals.release_signals()
    if reason:
        say(f"Stopped ({reason}).")
    summarise(study)


def submit(
    request: Request,
    wanted: Resources,
    site: Site,
    parallel: int | None,
    *,
    dry_run: bool,
    wait: bool,
) -> None:
    texts = array.scripts(settle(request)[0], wanted, site, parallel)
    if dry_run:
        print("\n".join(texts.values()), end="")
        return
    queue.require_sbatch("drop --submit")
    refuse_if_queued(request.root, warn=True)
    with saving(request) as (study, _):
        refuse_if_queued(study.root, warn=False)  # Another command may have come first.
        record = array.submit(study, array.scripts(study, wanted, site, parallel))
    announce(record, RunPaths(study.root))
    if not wait:
        return
    array.follow(study)
    summarise(study)
    unfinished = [member.name for member in members(study) if member.state() == "waiting"]
    if unfinished and not Record.read(RunPaths(study.root)).stopped:
        raise RunError(f"{unfinished[0]} never started. See the logs in {study.root / 'slurm'}.")


def summarise(study: Study) -> None:
    summary = conclude(study)
    say(f"\n{summary_text(summary)}")
    say_files(study)
    _report_outcome(summary)


def show_status(study: Study) -> None:
    say(f"Study: {study.root}, {study.kind}.")
    try:
        if states := Counter(entry.state.lower() for entry in queued_jobs(study).values()):
            counts = (f"{states[state]} {state}" for state in sorted(states))
            say(f"Slurm jobs: {', '.join(counts)}.")
    except RunError as error:
        say(f"The queue is unknown: {error}")
    say(summary_text(gather(study)))


def _report_outcome(summary: Summary) -> None:
    """Raise if members have failed. A search may lose some: it is meant to try bad values too."""
    study = summary.study
    states = [row["state"] for row in summary.rows[: study.size]]
    if failed := [m for m, state in zip(members(study), states, strict=True) if state == "failed"]:
        if all(member.notes().refused for member in failed) and "finished" not in states:
            raise InputError(failed[0].notes().cause)
        if study.kind != "search" or not summary.best:
            raise RunError(
                f"{len(failed)} of {study.size} members failed. Repeat the command to retry them."
            )
    if set(states) - {*DONE, "failed"}:
        say("The study is unfinished. Repeat the command to continue it.")
    elif study.kind == "search" and not summary.best:
        raise RunError("No trial has a validation score, so none is the best.")
