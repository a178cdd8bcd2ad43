"""A study on Slurm: a job array with one task per member, and a summary job after it."""

import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

from hpc_train.distributed import mailbox, stop_signals
from hpc_train.distributed.console import say
from hpc_train.distributed.slurm_client import error_text
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs.options import parse_options
from hpc_train.slurm import queue, script
from hpc_train.slurm.control import wait_for_jobs
from hpc_train.slurm.record import Record, progress
from hpc_train.slurm.settings import Resources, Site, without_hardware
from hpc_train.slurm.submission import announce, make_plan
from hpc_train.studies import worker
from hpc_train.studies.member import Member, members, members_left
from hpc_train.studies.study import Study, is_study
from hpc_train.util.atomic import make_folder, write_atomic
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.slurm_job import current_cluster

# A search learns from the trials that have ended, so it must not start all at once.
_SEARCH_AT_A_TIME, _OTHERS_AT_A_TIME = 4, 16


def scripts(study: Study, wanted: Resources, site: Site, parallel: int | None) -> dict[str, str]:
    """The batch scripts, by role. There is none for the array if all members are done."""
    if wanted.generate:
        raise InputError("slurm: a study does not generate data. Run `hpc-train generate` first.")
    options = parse_options(study.options | {"run_dir": study.root, "ranks": study.ranks})
    plan = make_plan(options, wanted.model_copy(update={"ntasks": study.ranks}), site)
    limit = parallel or (_SEARCH_AT_A_TIME if study.kind == "search" else _OTHERS_AT_A_TIME)
    texts = {}
    if left := [member.number for member in members_left(study)]:
        texts["members"] = script.render_array(plan, study.prefix, left, limit)
    flags = without_hardware(wanted.extra_flags)
    small = {"nodes": 1, "ntasks": 1, "cpus_per_task": 1, "gpus_per_node": None}
    others = {"mem": wanted.mem and "4G", "extra_flags": (*flags, *wanted.summary_flags)}
    single = replace(plan, resources=plan.resources.model_copy(update=small | others))
    return texts | {"summary": script.render_summary(single)}


def submit(study: Study, texts: dict[str, str]) -> None:
    paths, record = RunPaths(study.root), Record()
    make_folder(paths.slurm)
    for role, text in texts.items():
        write_atomic(script.script_path(paths, role), text)
    try:
        after = None
        if "members" in texts:
            # Held, so that no task ends before its member's record names it.
            array = record.submit(paths, "members", flags=["--hold"])
            after = f"afterany:{array}"
            for member in members_left(study):
                worker.reset_failures(member)
                jobs = {"train": f"{array}_{member.number}"}
                own = Record(jobs, progress=progress(member.paths), cluster=record.cluster)
                own.write(member.paths)
        record.submit(paths, "summary", after)
        if after and (done := queue.ask("scontrol", record.cluster, "release", array)).returncode:
            raise RunError(f"Slurm did not release job {array}: {error_text(done)}")
    except BaseException:
        record.cancel()
        raise
    announce(record, paths)


def run_task(member: Member, launcher: Sequence[str]) -> int:
    """Run a member inside its job. The script then decides, as for any run, whether to requeue."""

    def is_stopping() -> object:
        return stop_signals.signalled() or mailbox.read("stop")

    def launch(member: Member) -> Generator[None, None, worker.Ending]:
        command = [*launcher, sys.executable, *worker.command_of(member)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
            while process.poll() is None:
                yield
        return worker.Ending(process.returncode, mailbox.read("refused"))

    while (lock := worker.claim(member)) is None:
        if is_stopping():
            return 1
    try:
        steps = worker.work_on(member, launch, is_stopping)
        while True:
            next(steps)
            time.sleep(0.1)
    except StopIteration as end:
        # As a shell reports it: 128 plus the number of a signal.
        return 128 - end.value if end.value < 0 else int(end.value)
    finally:
        lock.release()


def postpone_summary(study: Study) -> bool:
    """Queue the summary job again if members are still in the queue, and return whether it did.

    Where requeueing is off, members go on in new jobs, which the summary job did not wait for.
    """
    paths, live = RunPaths(study.root), live_jobs(study)
    waited_for = [job for job in member_jobs(study).values() if job in live]
    if waited_for:
        record = Record.read(paths)
        record.cluster = record.cluster or current_cluster()
        job = record.submit(paths, "summary", ":".join(["afterany", *waited_for]))
        say(f"Some members go on, so job {job} will write the summary.")
    return bool(waited_for)


def follow(study: Study) -> None:
    """Show each member's changes of state until the study's jobs have left the queue."""
    states = {member.name: member.state() for member in members(study)}

    def show_states(_: object) -> None:
        for member in members(study):
            if (state := member.state()) != states[member.name]:
                states[member.name] = state
                say(f"{member.name}: {state}")

    def jobs_of(record: Record) -> list[str]:
        return [*member_jobs(study).values(), record.jobs["summary"]]

    wait_for_jobs(RunPaths(study.root), jobs_of, show_states)


def member_jobs(study: Study) -> dict[str, str]:
    """Each member's job, by its name: its task of the array, or a later job that continues it."""
    jobs = {member.name: Record.read(member.paths).jobs.get("train") for member in members(study)}
    return {name: job for name, job in jobs.items() if job}


def queued_jobs(study: Study) -> dict[str, queue.QueuedJob]:
    """The study's jobs in the queue; none without Slurm. Raise if their cluster is unreachable."""
    record = Record.read(RunPaths(study.root))
    if not (summary := record.jobs.get("summary")) or not queue.is_installed():
        return {}
    queued = queue.look_up([*member_jobs(study).values(), summary], record.cluster)
    return {job: entry for job, entry in queued.items() if entry.state != "COMPLETING"}


def live_jobs(study: Study, *, warn: bool = False) -> dict[str, queue.QueuedJob]:
    """Jobs on a cluster out of reach count as ended: the folder may have been copied from there."""
    try:
        return queued_jobs(study)
    except queue.OtherClusterError as error:
        if warn:
            say(f"Warning: {error} They are taken to have ended.")
        return {}


def refuse_if_queued(root: Path, *, warn: bool) -> None:
    if is_study(root) and (live := live_jobs(Study.read(root), warn=warn)):
        raise InputError(
            f"Job {next(iter(live))} is already queued for {root}. Wait for it, or end the "
            "study's jobs with `hpc-train stop`."
        )
