"""Putting a campaign into the queue, and following it there. No solver runs in this process."""

import time
from contextlib import suppress
from pathlib import Path

from hpc_train.design.campaign import steps
from hpc_train.design.campaign.on_slurm.chain import Chain, locked
from hpc_train.design.campaign.on_slurm.choosing import queue_successor
from hpc_train.design.campaign.on_slurm.scripts import scripts
from hpc_train.design.campaign.progress import plan_text, progress_text, round_line
from hpc_train.design.campaign.request import CampaignRequest, resolve, saving
from hpc_train.design.solving import Case
from hpc_train.distributed.console import say
from hpc_train.runfiles.campaign import Campaign, is_campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm import queue
from hpc_train.slurm.control import wait_for_jobs
from hpc_train.slurm.script import script_path
from hpc_train.slurm.settings import Resources, Site
from hpc_train.util.atomic import make_folder, write_atomic
from hpc_train.util.errors import InputError, RunError

_ENDING_SECONDS = 60  # Slurm gives a cancelled job 30 s by default.
_REQUESTED = ("ranges", "settings", "solver", "options", "ranks", "slurm")


def submit(
    request: CampaignRequest, wanted: Resources, site: Site, parallel: int | None, dry_run: bool
) -> None:
    campaign, paths = resolve(request), RunPaths(request.root)
    texts = scripts(campaign, wanted, site)
    if dry_run:
        print("\n".join(texts.values()), end="")
        return
    queue.require_sbatch("add --local to run the solver and the training on this machine")
    if not campaign.finished and not _live_jobs(Chain.read(paths)):
        if site == Site():  # A site profile may be what provides the solver.
            steps.solver_of(campaign).check(campaign.ranges)
        for role, text in texts.items():
            queue.refuse_if_unfit(text, f"the campaign's {role} job")
    make_folder(paths.root)
    _wait_for_ending_jobs(paths)
    with locked(paths) as chain:
        if live := _live_jobs(chain, warn=True):
            _join(resolve(request), chain, live)
            return
        with saving(request) as (campaign, _):
            if campaign.finished:
                say(progress_text(campaign))
                return
            make_folder(paths.slurm)
            for role, text in scripts(campaign, wanted, site).items():
                write_atomic(script_path(paths, role), text)
            chain = Chain(parallel=parallel, most_requeues=wanted.max_requeues)
            queue_successor(paths, chain, [])
    say(plan_text(campaign))
    say(f"Submitted job {chain.jobs['next']}, which queues the others. Logs: {paths.slurm}")


def _join(campaign: Campaign, chain: Chain, live: dict[str, queue.QueuedJob]) -> None:
    """The command was repeated while the campaign has jobs. See to it that they go on."""
    paths, stored = RunPaths(campaign.root), Campaign.read(campaign.root)
    if chain.stopped:
        raise InputError(f"Job {next(iter(live))} is still stopping. Try again when it has ended.")
    if any(getattr(campaign, name) != getattr(stored, name) for name in _REQUESTED):
        raise InputError(
            f"Job {next(iter(live))} is already queued for {paths.root}, with other options. Wait "
            "for the campaign's end, or run `hpc-train stop` first."
        )
    chain.overruled = [job for job in chain.each_job() if job not in live]
    chain.write(paths)
    if chain.jobs.get("next") not in live:
        queue_successor(paths, chain, sorted({job.partition("_")[0] for job in live}))
    say(f"The campaign in {paths.root} is already queued, and goes on.")


def _live_jobs(chain: Chain, *, warn: bool = False) -> dict[str, queue.QueuedJob]:
    """Jobs on a cluster out of reach count as ended: the folder may have been copied from there."""
    try:
        queued = chain.queued() if queue.is_installed() else {}
    except queue.OtherClusterError as error:
        if warn:
            say(f"Warning: {error} They are taken to have ended.")
        return {}
    return {job: entry for job, entry in queued.items() if entry.state != "COMPLETING"}


def _wait_for_ending_jobs(paths: RunPaths) -> None:
    """Just after scancel, a job may still hold the campaign's lock."""
    deadline = time.monotonic() + _ENDING_SECONDS
    with suppress(queue.OtherClusterError):
        while queue.is_installed() and time.monotonic() < deadline:
            if all(job.state != "COMPLETING" for job in Chain.read(paths).queued().values()):
                return
            time.sleep(1)


def leave_queue(root: Path) -> None:
    """Before a campaign goes on here: refuse while it has jobs, and forget the earlier ones."""
    paths = RunPaths(root)
    if paths.slurm_jobs.exists() and is_campaign(root):
        _wait_for_ending_jobs(paths)
        with locked(paths) as chain:
            if live := _live_jobs(chain, warn=True):
                raise InputError(
                    f"Job {next(iter(live))} is already queued for {root}. Wait for the "
                    "campaign's end, or run `hpc-train stop` first."
                )
            Chain().write(paths)


def follow(root: Path) -> None:
    """Show each case and round as it ends. Raise unless the campaign finishes or is stopped."""
    paths, shown = RunPaths(root), set[object]()

    def news() -> list[str]:
        campaign, lines = Campaign.read(root), []
        for own in campaign.rounds:
            for case in (Case(campaign.cases_dir / entry.name) for entry in own.cases):
                if case.name not in shown and case.exists and case.state in ("solved", "failed"):
                    shown.add(case.name)
                    lines.append(f"{case.name}: {case.state}. {case.record.reason}".rstrip())
            if own.state == "trained" and own.number not in shown:
                shown.add(own.number)
                lines.append(round_line(campaign, own))
        return lines

    def show_news(_: object) -> None:
        for line in news():
            say(line)

    if Campaign.read(root).finished:
        return
    news()  # What has happened before is left out.
    wait_for_jobs(paths, lambda record: record.jobs.values(), show_news)
    campaign, chain = Campaign.read(root), Chain.read(paths)
    say(f"\n{progress_text(campaign)}")
    if chain.note and not chain.stopped:
        raise (InputError if chain.refused else RunError)(chain.note)
    if not campaign.finished and not chain.stopped:
        raise RunError(
            "The campaign's jobs were cancelled, or failed before they could start hpc-train. Any "
            f"output is in {paths.slurm}. Repeat the command to go on."
        )
