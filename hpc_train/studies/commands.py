"""What the `study`, `status` and `stop` commands do with a study."""

import secrets
import time
from collections import Counter

from hpc_train.distributed import stop_signals
from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm import queue
from hpc_train.slurm.record import Record
from hpc_train.slurm.settings import Resources, Site
from hpc_train.studies import array
from hpc_train.studies.array import member_jobs, queued_jobs, refuse_if_queued
from hpc_train.studies.conclusion import conclude, say_files
from hpc_train.studies.local import LocalStudy, make_slots
from hpc_train.studies.member import DONE, members, members_left
from hpc_train.studies.request import StudyRequest, resolve, saving
from hpc_train.studies.study import Study
from hpc_train.studies.summary import gather, summary_text
from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.lock import live_holder


def run_here(request: StudyRequest, parallel: int | None, threads: int, dry_run: bool) -> None:
    if dry_run:
        say(summary_text(gather(resolve(request)[0])))
        return
    refuse_if_queued(request.root, warn=True)
    with saving(request) as (study, data):
        done = study.size - len(members_left(study))
        say(f"Study: {study.root}, {study.kind}; members: {study.size}, done: {done}.")
        slots = make_slots(study, parallel, threads, data.memory_bytes)
    stop_signals.catch_signals()
    try:
        if reason := LocalStudy(study, slots).run():
            say(f"Stopped ({reason}).")
    finally:
        stop_signals.release_signals()
    summarise(study)


def submit(
    request: StudyRequest, wanted: Resources, site: Site, parallel: int | None, dry_run: bool
) -> None:
    texts = array.scripts(resolve(request)[0], wanted, site, parallel)
    if dry_run:
        print("\n".join(texts.values()), end="")
        return
    queue.require_sbatch("drop --submit")
    refuse_if_queued(request.root, warn=True)
    with saving(request) as (study, _):
        refuse_if_queued(study.root, warn=False)  # Another command may have come first.
        array.submit(study, array.scripts(study, wanted, site, parallel))


def wait_and_summarise(study: Study) -> None:
    array.follow(study)
    summarise(study)
    unfinished = [member.name for member in members(study) if member.state() == "waiting"]
    if unfinished and not Record.read(RunPaths(study.root)).stopped:
        raise RunError(f"{unfinished[0]} never started. See the logs in {study.root / 'slurm'}.")


def summarise(study: Study) -> None:
    """Write and show the summary. Raise if members have failed, unless a search has others."""
    summary = conclude(study)
    say(f"\n{summary_text(summary)}")
    say_files(study)
    states = [row["state"] for row in summary.rows[: study.size]]
    if failed := [m for m, state in zip(members(study), states, strict=True) if state == "failed"]:
        if all(member.notes().refused for member in failed) and "finished" not in states:
            raise InputError(failed[0].notes().cause)
        if study.kind != "search" or not summary.best:  # A search tries bad values too.
            raise RunError(
                f"{len(failed)} of {study.size} members failed. Repeat the command to retry them."
            )
    if set(states) - {*DONE, "failed"}:
        say("The study is unfinished. Repeat the command to continue it.")
    elif study.kind == "search" and not summary.best:
        raise RunError("No trial has a validation score, so none is the best.")


def show_status(study: Study) -> None:
    say(f"Study: {study.root}, {study.kind}.")
    try:
        if states := Counter(entry.state.lower() for entry in queued_jobs(study).values()):
            counts = (f"{states[state]} {state}" for state in sorted(states))
            say(f"Slurm jobs: {', '.join(counts)}.")
    except RunError as error:
        say(f"The queue is unknown: {error}")
    say(summary_text(gather(study)))


def stop(study: Study, timeout: float) -> None:
    """Ask the running members to save and stop, and keep the others from starting."""
    paths, deadline = RunPaths(study.root), time.monotonic() + timeout
    write_atomic(paths.stop, f'"{secrets.token_hex(8)}"\n')
    record, asked = Record.read(paths), False
    while True:
        busy = [member for member in members(study) if member.is_busy()]
        try:
            queued = queued_jobs(study)
        except (InputError, RunError) as error:
            if not busy and not asked:
                raise
            if not asked:
                say(f"Warning: {error} Jobs that wait in the queue for this study are left there.")
            queued = {}
        if not queued and not busy:
            say(f"The study in {study.root} has stopped." if asked else "Nothing is running.")
            return
        if time.monotonic() > deadline and asked:
            say("The members have been asked to stop, and will once their current step is saved.")
            return
        if queued:
            record.stopped = True
            record.write(paths)
            queue.cancel(list(queued), record.cluster, only_pending=True)
        jobs = member_jobs(study)
        for member in members(study):
            token = live_holder(member.paths.lock).get("token")
            job = jobs[member.name] if jobs.get(member.name) in queued else ""
            if token or (job and queued[job].state != "PENDING"):
                stop_signals.ask_to_stop(member.paths.stop, [name for name in (token, job) if name])
        asked = True
        time.sleep(1 if queued else 0.2)
