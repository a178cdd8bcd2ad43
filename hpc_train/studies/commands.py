"""A study from its request to its summary, here or on Slurm. Each returns an exit status."""

from collections import Counter

from hpc_train.distributed import stop_signals
from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm import queue as slurm
from hpc_train.slurm.record import Record
from hpc_train.slurm.settings import Resources, Site
from hpc_train.slurm.submission import announce
from hpc_train.studies import array
from hpc_train.studies.conclusion import conclude, say_files
from hpc_train.studies.control import ask_for_jobs
from hpc_train.studies.local import LocalStudy
from hpc_train.studies.member import DONE, members
from hpc_train.studies.request import Request, saving, settle
from hpc_train.studies.slots import make_slots
from hpc_train.studies.study import Study, is_study
from hpc_train.studies.summary import Summary, gather
from hpc_train.studies.terminal import summary_text
from hpc_train.util.errors import InputError, RunError


def run_here(request: Request, parallel: int | None, threads: int, *, dry_run: bool) -> int:
    if dry_run:
        say(summary_text(gather(settle(request)[0])))
        return 0
    _refuse_if_queued(request)
    with saving(request) as (study, data_bytes):
        slots = make_slots(study, parallel, threads, data_bytes)
    done = sum(member.state() in DONE for member in members(study))
    say(f"Study: {study.root}, {study.kind}; members: {study.size}, done: {done}.")
    say(slots.description)
    stop_signals.catch_signals()
    try:
        reason = LocalStudy(study, slots).run()
    finally:
        stop_signals.release_signals()
    if reason:
        say(f"Stopped ({reason}).")
    return summarise(study)


def submit(
    request: Request,
    wanted: Resources,
    site: Site,
    parallel: int | None,
    *,
    dry_run: bool,
    wait: bool,
) -> int:
    texts = array.scripts(settle(request)[0], wanted, site, parallel)
    if dry_run:
        print("\n".join(texts.values()), end="")
        return 0
    if not slurm.is_installed():
        raise InputError(
            "sbatch was not found. Submit on a login node of a Slurm cluster, or drop --submit."
        )
    _refuse_if_queued(request)
    with saving(request) as (study, _):
        array.refuse_if_queued(study)  # Of two commands at once, the second finds the first's.
        record = array.submit(study, array.scripts(study, wanted, site, parallel))
    announce(record, RunPaths(study.root))
    if not wait:
        return 0
    try:
        array.follow(study)
    except KeyboardInterrupt:
        say("\nThe jobs go on. `hpc-train status` shows them, and `hpc-train stop` ends them.")
        raise
    status = summarise(study)
    unfinished = [member.name for member in members(study) if member.state() == "waiting"]
    if unfinished and not Record.read(RunPaths(study.root)).stopped:
        raise RunError(f"{unfinished[0]} never started. See the logs in {study.root / 'slurm'}.")
    return status


def summarise(study: Study) -> int:
    summary = conclude(study)
    say(f"\n{summary_text(summary)}")
    say_files(study)
    _judge(summary)
    return 0


def show_status(study: Study) -> None:
    say(f"Study: {study.root}, {study.kind}.")
    try:
        if states := Counter(entry.state.lower() for entry in ask_for_jobs(study).values()):
            counts = (f"{states[state]} {state}" for state in sorted(states))
            say(f"Slurm jobs: {', '.join(counts)}.")
    except RunError as error:
        say(f"The queue is unknown: {error}")
    say(summary_text(gather(study)))


def _refuse_if_queued(request: Request) -> None:
    if is_study(request.root):
        study = Study.read(request.root)
        try:
            if ask_for_jobs(study):
                array.refuse_if_queued(study)
        except slurm.OtherClusterError as error:
            say(f"Warning: {error} They are taken to have ended.")


def _judge(summary: Summary) -> None:
    """A search may lose trials, since it is meant to try values that turn out badly."""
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
