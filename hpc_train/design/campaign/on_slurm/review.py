"""Deciding, from how the last jobs have ended, whether a campaign goes on by itself."""

from hpc_train.design.campaign.on_slurm.chain import Chain, Ending, endings
from hpc_train.design.campaign.on_slurm.jobs import fail_for_time
from hpc_train.design.solving import Case
from hpc_train.distributed.console import say
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm.record import progress
from hpc_train.util.errors import InputError, RunError

MOST_TRIES = 3  # For a case whose task is killed, and for jobs that make no progress.
_AGAIN = "Repeat the campaign's command to go on."


def review(campaign: Campaign, chain: Chain, jobs: list[str]) -> None:
    """Update the cases and the counts in `chain`. Raise if the user has to act first."""
    paths, tasks = RunPaths(campaign.root), chain.tasks()
    found = endings(paths, chain, jobs)
    for job in tasks.keys() & found.keys():
        case = Case(campaign.cases_dir / tasks[job])
        if case.state in ("solved", "failed"):
            del found[job]  # Whatever happened to the job afterwards, its work is done.
        else:
            _review_task(case, job, found[job], chain)
    for job, ending in found.items():
        if job not in chain.overruled:
            _halt_if_needed(job, ending, paths)
    if (now := _progress(campaign, chain)) > chain.progress:
        chain.progress, chain.requeues, chain.stalls = now, 0, 0
    elif not chain.overruled:
        chain.requeues += 1
        chain.stalls += all(ending.kind != "pre-empted" for ending in found.values())
    if chain.stalls >= MOST_TRIES or chain.requeues > chain.most_requeues:
        causes = [_cause(job, ending) for job, ending in found.items() if ending.kind != "done"]
        last = f" {causes[-1]}" if causes else ""
        raise RunError(
            f"{chain.requeues} tries in a row have made no progress.{last} The jobs' output is in "
            f"{paths.slurm}. {_AGAIN}"
        )


def _review_task(case: Case, job: str, ending: Ending, chain: Chain) -> None:
    if ending.kind == "out of time":
        if not case.record.has_run:  # Otherwise the next task has only to read its results.
            fail_for_time(case, job)
    elif ending.kind == "running" and job not in chain.overruled:
        chain.kills[case.name] = kills = chain.kills.get(case.name, 0) + 1
        say(f"Job {job}, of {case.name}, was killed or lost its node.")
        if kills >= MOST_TRIES:
            case.fail(f"Its Slurm job was killed {kills} times, as when memory runs out.")


def _halt_if_needed(job: str, ending: Ending, paths: RunPaths) -> None:
    """Whoever cancels a job does not want it back unasked."""
    if ending.kind == "refused":
        raise InputError(ending.text)
    if ending.kind == "error":
        raise RunError(f"Job {job} failed. {ending.text}")
    if ending.kind == "cancelled":
        raise RunError(f"Job {job} was cancelled. {_AGAIN}")
    if ending.kind == "not started":
        raise RunError(
            f"Job {job} was cancelled, or its script failed before it could start hpc-train. Any "
            f"output is in {paths.slurm}. {_AGAIN}"
        )


def _cause(job: str, ending: Ending) -> str:
    if ending.kind == "failed":
        return f"Job {job} failed: {ending.text.rstrip('.')}."
    if ending.kind == "out of time":
        return f"Job {job} ran out of time, so give it more."
    return f"Job {job} was {'killed' if ending.kind == 'running' else ending.kind}."


def _progress(campaign: Campaign, chain: Chain) -> list[int]:
    """Counts that grow as the campaign goes on, the most significant first."""
    cases = [Case(folder) for folder in campaign.cases_dir.glob("*_[0-9]*")]
    states = [case.state for case in cases if case.exists]
    current = campaign.open_round
    return [
        len(campaign.rounds),
        sum(own.state == "trained" for own in campaign.rounds),
        states.count("solved") + states.count("failed") + sum(chain.kills.values()),
        states.count("prepared"),
        *(progress(RunPaths(campaign.root / current.run)) if current and current.run else ()),
    ]
