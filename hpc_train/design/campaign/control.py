"""`status` and `stop` for a campaign, whether it runs on one machine or in Slurm's queue."""

import time
from collections import Counter
from pathlib import Path

from hpc_train.design.campaign.on_slurm.chain import Chain, locked
from hpc_train.design.campaign.progress import progress_text
from hpc_train.design.campaign.steps import solver_of
from hpc_train.design.solving import Case, solve_all
from hpc_train.distributed.console import format_duration, say
from hpc_train.distributed.stop_signals import ask_to_stop
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.slurm import queue
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.lock import is_held, live_holder

_ROLES = {"choose": "choosing", "solve": "solver", "train": "training", "next": "next choosing"}


def show_status(root: Path) -> None:
    paths, campaign = RunPaths(root), Campaign.read(root)
    chain, holder, unknown = Chain.read(paths), live_holder(paths.lock), ""
    try:
        queued = chain.queued()
    except (InputError, RunError) as error:
        queued, unknown = {}, f"unknown, since the queue is: {error}"
    if campaign.finished:
        state = "finished"
    elif queued:
        state = "stopping" if chain.stopped else "on Slurm"
    elif holder:
        state = f"running, as process {holder.get('pid')} on {holder.get('host')}"
    else:
        why = "" if chain.stopped else chain.note
        state = unknown or f"stopped. {why or 'Repeat its command to go on.'}"
    say(f"Campaign: {root}\nState: {state}")
    for role, job in chain.jobs.items():
        if entries := [own for name, own in queued.items() if name.partition("_")[0] == job]:
            say(f"The {_ROLES.get(role, role)} job, {job}: {_described(entries)}.")
    if line := _open_round_line(campaign):
        say(line)
    say(f"\n{progress_text(campaign)}")


def _described(entries: list[queue.QueuedJob]) -> str:
    if len(entries) == 1:
        return str(entries[0])
    states = Counter(str(own) if own.state == "PENDING" else own.state for own in entries)
    return ", ".join(f"{count} {state}" for state, count in states.items())


def _open_round_line(campaign: Campaign) -> str:
    """From the cases' own records, since the campaign's takes in an array only at its end."""
    if not (current := campaign.open_round):
        return ""
    if current.state == "collected":
        status = read_status(RunPaths(campaign.root / current.run).status)
        if "seconds" not in status:
            return ""
        used = format_duration(status["seconds"])
        return f"Round {current.number} has trained for {status['step']} steps, in {used}."
    cases = [Case(campaign.cases_dir / entry.name) for entry in current.cases]
    states = Counter(case.state if case.exists else "new" for case in cases)
    return (
        f"Round {current.number} has {len(cases)} cases: {states['solved']} solved, "
        f"{states['failed']} failed, {states['solving']} begun and "
        f"{states['new'] + states['prepared']} waiting."
    )


def stop(root: Path, timeout: float) -> None:
    """End the running solvers, save the training, and leave no job in the queue."""
    paths, deadline = RunPaths(root), time.monotonic() + timeout
    if token := live_holder(paths.lock).get("token"):
        ask_to_stop(paths.stop, [token])
    with locked(paths) as chain:
        if chain.jobs:  # Also if Slurm does not answer, since the jobs read this themselves.
            chain.stopped = True
            chain.write(paths)
    was_active = bool(token)
    while (queued := chain.queued()) or is_held(paths.lock):
        was_active = True
        if queued:  # Repeated, since Slurm may requeue a running job meanwhile.
            chain.cancel(only_pending=True)
        if time.monotonic() > deadline:
            say("The campaign has been asked to stop, and will once its current step is saved.")
            return
        time.sleep(0.5 if queued else 0.1)
    if _end_orphaned_solvers(Campaign.read(root)) or was_active:
        say(f"The campaign in {root} has stopped. Repeat its command to go on.")
    else:
        say(f"Nothing is running or queued for {root}.")


def _end_orphaned_solvers(campaign: Campaign) -> bool:
    """A solver outlives a command that is killed. One that has finished since keeps its results."""
    cases = [Case(campaign.cases_dir / own.name) for own in campaign.cases()]
    if begun := [case for case in cases if case.exists and case.state == "solving"]:
        solve_all(solver_of(campaign), begun, len(begun), should_stop=lambda: True)
    return bool(begun)
