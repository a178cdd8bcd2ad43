"""What runs in a campaign's jobs: what all of them share, solving one case, and the training."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from hpc_train.design.campaign import steps
from hpc_train.design.campaign.on_slurm.chain import Chain, Ending, note_ending
from hpc_train.design.campaign.progress import case_line, round_line
from hpc_train.design.campaign.screening import FIRST_FAILURES
from hpc_train.design.solving import Case, Solver
from hpc_train.distributed import mailbox, stop_signals
from hpc_train.distributed.console import format_duration, say
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.slurm.requeue import how_slurm_ends
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.lock import RunLock
from hpc_train.util.slurm_job import current_cluster, current_job

_POLL_SECONDS = 1.0
_SIGNAL_SECONDS = 1.0  # A signal that ends the whole job may reach the ranks before it reaches us.


class Job:
    """This process's Slurm job."""

    def __init__(self, root: Path) -> None:
        if not (number := current_job()):
            raise InputError("This command belongs in the batch scripts of `study active`.")
        self.id, self.paths = number, RunPaths(root)
        self.ending = Ending("done")
        self._is_stopped, self._next_poll = False, 0.0
        if cores := os.environ.get("SLURM_CPUS_PER_TASK"):
            os.environ["SRUN_CPUS_PER_TASK"] = cores  # Slurm 22.05 to 23.02 do not pass it on.

    def should_stop(self) -> str | None:
        if not self._is_stopped and time.monotonic() > self._next_poll:
            self._next_poll = time.monotonic() + _POLL_SECONDS
            self._is_stopped = Chain.read(self.paths).stopped
        return stop_signals.BY_COMMAND if self._is_stopped else stop_signals.signalled()

    def is_wanted(self) -> bool:
        """False after a stop, and for a job that was queued but, after a kill, never recorded."""
        chain = Chain.read(self.paths)
        if not (is_wanted := self.id in chain.each_job() and not chain.stopped):
            say("The campaign has been stopped, or has other jobs by now.")
        return is_wanted

    @cached_property
    def interruption(self) -> Ending:
        """Why a signal has come. One that is not Slurm's counts as a kill."""
        return Ending(how_slurm_ends(self.id, current_cluster()) or "running")

    @contextmanager
    def noting_its_ending(self) -> Iterator[None]:
        note_ending(self.paths, self.id, Ending("running"))
        try:
            yield
        except (InputError, RunError) as error:
            kind = Ending("refused" if isinstance(error, InputError) else "error", str(error))
            note_ending(
                self.paths, self.id, self.interruption if stop_signals.signalled() else kind
            )
            raise
        if stop_signals.signalled():
            self.ending = self.interruption
        note_ending(self.paths, self.id, self.ending)

    @contextmanager
    def holding_campaign(self) -> Iterator[tuple[Campaign, Solver]]:
        lock = RunLock(self.paths.lock)
        lock.acquire(patience=120)
        try:
            campaign = Campaign.read(self.paths.root)
            yield campaign, steps.solver_of(campaign)
        finally:
            lock.release()


def solve(job: Job) -> None:
    """One task of the array. It changes nothing but its own case."""
    campaign = Campaign.read(job.paths.root)
    names = Chain.read(job.paths).tasks()
    case, began = Case(campaign.cases_dir / names[job.id]), time.monotonic()
    if is_hopeless(campaign, list(names.values())):
        say(f"{case.name} is left unsolved, since the first cases have all failed.")
        return
    say(f"Solving {case.folder}. The solver's output goes to log.run there.")
    state = steps.solver_of(campaign).solve(case, job.should_stop)
    is_unfinished = state not in ("solved", "failed")
    if is_unfinished and stop_signals.signalled() and job.interruption.kind == "out of time":
        case.update(seconds=time.monotonic() - began)
        fail_for_time(case, job.id)
    say(f"{case.name}: {case.state}. {case.record.reason}".rstrip())


def fail_for_time(case: Case, job: str) -> None:
    after = f", after {format_duration(seconds)}" if (seconds := case.record.seconds) else ""
    case.fail(f"It was ended at the time limit of Slurm job {job}{after}.")


def is_hopeless(campaign: Campaign, names: Sequence[str]) -> bool:
    """Whether the first of the array's cases have all failed, and no case has ever been solved."""
    if any(entry.state == "solved" for entry in campaign.cases()):
        return False
    cases = [Case(campaign.cases_dir / name) for name in names]
    have_failed = bool(cases) and all(case.state == "failed" for case in cases[:FIRST_FAILURES])
    others = (Case(campaign.cases_dir / entry.name) for entry in campaign.cases())
    return have_failed and not any(case.exists and case.state == "solved" for case in others)


def catch_up(campaign: Campaign, solver: Solver) -> None:
    """Take in the cases that have been solved, and close the round if it has been trained."""
    if not (current := campaign.open_round):
        return
    for entry in steps.record_outcomes(campaign, solver):
        say(case_line(campaign, entry))
    steps.collect(campaign, solver)
    if current.state == "collected" and steps.close_round(campaign):
        say(round_line(campaign, current))


def train(job: Job, launcher: Sequence[str]) -> None:
    """It ends at once if cases are left. The next choosing job then queues those."""
    with job.holding_campaign() as (campaign, solver):
        catch_up(campaign, solver)
        current = campaign.open_round
        if not current or current.state != "collected" or job.should_stop():
            return
        run = RunPaths(campaign.root / current.run)
        before = read_status(run.status)
        rank = [sys.executable, "-m", "hpc_train", "study", "round", str(campaign.root)]
        with subprocess.Popen([*launcher, *rank], stdin=subprocess.DEVNULL) as ranks:
            while ranks.poll() is None:
                if (reason := job.should_stop()) and not mailbox.read("stop"):
                    mailbox.post("stop", reason)  # Launchers die of a signal.
                time.sleep(0.1)
        catch_up(campaign, solver)
    if refusal := mailbox.read("refused"):
        raise InputError(f"{run.root.name} cannot train: {refusal}")
    if not campaign.open_round:
        return
    time.sleep(_SIGNAL_SECONDS)
    status = read_status(run.status)
    reason = status.get("reason") if status != before else None
    if reason == stop_signals.BY_COMMAND:  # It was given the round's own folder.
        job.ending = Ending("cancelled")
    elif ranks.returncode:
        is_known = reason and status["state"] == "failed"
        cause = reason if is_known else f"its launcher exited with status {ranks.returncode}"
        job.ending = Ending("failed", str(cause))
    else:
        job.ending = Ending("out of time")
