"""A study as a Slurm job array, one task a member, with a summary job behind it."""

import re
import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from dataclasses import replace

from hpc_train.distributed import mailbox, stop_signals
from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs.options import parse_options
from hpc_train.slurm import queue as slurm
from hpc_train.slurm import script
from hpc_train.slurm.record import Record, progress
from hpc_train.slurm.sbatch import sbatch
from hpc_train.slurm.settings import Resources, Site
from hpc_train.slurm.submission import make_plan
from hpc_train.studies import worker
from hpc_train.studies.control import live_jobs, member_jobs
from hpc_train.studies.member import DONE, Member, members
from hpc_train.studies.study import Study
from hpc_train.util.atomic import make_folder, write_atomic
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.slurm_job import current_cluster

# A search learns from the trials that have ended, so it must not start all at once.
_AT_A_TIME = {"search": 4}
# The summary job needs none of the members' hardware.
_HARDWARE = re.compile(r"--(gres|tres|gpu|exclusive|mem|ntasks|cpus-per)|-G")
_LONGEST_PAUSE = 30.0


def scripts(study: Study, wanted: Resources, site: Site, parallel: int | None) -> dict[str, str]:
    """By stage. There is no array where all members are done."""
    if wanted.generate:
        raise InputError(
            "slurm: a study does not generate its data. Run `hpc-train generate` first."
        )
    options = parse_options(study.options | {"run_dir": study.root, "ranks": study.ranks})
    plan, _ = make_plan(options, wanted.model_copy(update={"ntasks": study.ranks}), site)
    limit = parallel or _AT_A_TIME.get(study.kind, 16)
    texts = {}
    if left := [member.number for member in members(study) if member.state() not in DONE]:
        texts["members"] = script.render_array(plan, study.prefix, left, limit)
    flags = [flag for flag in wanted.extra_flags if not _HARDWARE.match(flag)]
    small = {"nodes": 1, "ntasks": 1, "cpus_per_task": 1, "gpus_per_node": None}
    others = {"mem": wanted.mem and "4G", "extra_flags": (*flags, *wanted.summary_flags)}
    single = replace(plan, resources=plan.resources.model_copy(update=small | others))
    return texts | {"summary": script.render_summary(single)}


def submit(study: Study, texts: dict[str, str]) -> Record:
    paths, record = RunPaths(study.root), Record()
    left = [member for member in members(study) if member.state() not in DONE]
    make_folder(paths.slurm)
    for stage, text in texts.items():
        write_atomic(script.script_path(paths, stage), text)
    try:
        after = None
        if "members" in texts:
            # Held, so that no task ends before its member's record names it.
            array, record.cluster = sbatch(script.script_path(paths, "members"), flags=["--hold"])
            record.jobs["members"], after = array, f"afterany:{array}"
            for member in left:
                worker.forgive(member)
                job = f"{array}_{member.number}"
                own = Record(
                    {"train": job}, progress=progress(member.paths), cluster=record.cluster
                )
                own.write(member.paths)
        summary = script.script_path(paths, "summary")
        record.jobs["summary"], record.cluster = sbatch(summary, record.cluster, after)
        record.write(paths)
        if after:
            slurm.release(record.jobs["members"], record.cluster)
    except BaseException:
        slurm.cancel(list(record.jobs.values()), record.cluster)
        raise
    return record


def refuse_if_queued(study: Study) -> None:
    if live := live_jobs(study):
        raise InputError(
            f"Job {next(iter(live))} is already queued for {study.root}. Wait for it, or end the "
            "study's jobs with `hpc-train stop`."
        )


def run_task(member: Member, launcher: Sequence[str]) -> int:
    """Inside the member's job. The script then decides, as for any run, whether to requeue."""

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
        return 128 - end.value if end.value < 0 else int(end.value)
    finally:
        lock.release()


def postpone_summary(study: Study) -> bool:
    """Where requeueing is off, members go on in jobs that the summary job did not wait for."""
    paths = RunPaths(study.root)
    waited_for = [job for job in live_jobs(study) if job in member_jobs(study).values()]
    if waited_for:
        record = Record.read(paths)
        after = ":".join(["afterany", *waited_for])
        summary = script.script_path(paths, "summary")
        record.jobs["summary"] = sbatch(summary, record.cluster or current_cluster(), after).job
        record.write(paths)
        say(f"Some members go on, so job {record.jobs['summary']} will write the summary.")
    return bool(waited_for)


def follow(study: Study) -> None:
    """Tell of each member's changes until the study's jobs have left the queue."""
    began, told = time.monotonic(), {member.name: member.state() for member in members(study)}
    paths = RunPaths(study.root)
    while True:
        before = Record.read(paths)
        try:
            jobs = [*member_jobs(study).values(), before.jobs["summary"]]
            queued = slurm.queue(jobs, before.cluster)
        except RunError as error:  # The jobs outlive a controller's restart.
            say(f"{error} Still waiting.")
            queued = {"unknown": slurm.Queued("", "", "")}
        for member in members(study):
            if (state := member.state()) != told[member.name]:
                told[member.name] = state
                say(f"{member.name}: {state}")
        if not queued and Record.read(paths).jobs == before.jobs:
            return
        time.sleep(min(_LONGEST_PAUSE, 1 + (time.monotonic() - began) / 60))
