"""The choosing job: it reviews the jobs before it, chooses a round's cases, and queues them."""

import os
import re

from hpc_train.design.campaign import steps
from hpc_train.design.campaign.on_slurm.chain import Chain, Ending, forget_endings, locked
from hpc_train.design.campaign.on_slurm.jobs import Job, catch_up, is_hopeless
from hpc_train.design.campaign.on_slurm.review import review
from hpc_train.design.campaign.on_slurm.scripts import prepares_on_ranks
from hpc_train.design.campaign.progress import progress_text
from hpc_train.design.solving import Solver
from hpc_train.distributed.console import say
from hpc_train.distributed.slurm_client import job_seconds_left
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.slurm import queue
from hpc_train.slurm.script import script_path
from hpc_train.util.errors import InputError, RunError

_TOO_MANY_JOBS = re.compile("MaxSubmitJob|GrpSubmitJob|job submit limit", re.IGNORECASE)


def choose(job: Job) -> None:
    paths = job.paths
    with locked(paths) as chain:
        if not job.is_wanted() or not _take_over(job, chain):
            return
    try:
        with job.noting_its_ending():
            campaign, names = _work(job, chain.cases)
            with locked(paths) as chain:
                if campaign.finished:
                    say(progress_text(campaign))
                    _end(paths, chain)
                elif campaign.open_round and not chain.stopped and not job.should_stop():
                    try:
                        _queue_round(job, chain, names)
                    except RunError as error:  # Slurm does not answer. The successor tries again.
                        say(str(error))
                        job.ending = Ending("failed", str(error))
    except (InputError, RunError) as error:
        if not job.should_stop():
            with locked(paths) as chain:
                _end(paths, chain, error)
        raise


def queue_successor(paths: RunPaths, chain: Chain, after: list[str]) -> None:
    dependency = ":".join(["afterany", *after]) if after else None
    script = script_path(paths, "choose")
    chain.jobs["next"], chain.cluster = queue.sbatch(script, chain.cluster, dependency)
    chain.write(paths)


def _take_over(job: Job, chain: Chain) -> bool:
    """Queue the successor. False if this job has nothing else to do."""
    paths, is_requeued = job.paths, chain.jobs.get("choose") == job.id
    try:
        live = {name.partition("_")[0] for name in chain.queued()}
        # As after a kill between queueing a round and making the successor wait for it.
        busy = [chain.jobs[role] for role in ("solve", "train") if chain.jobs.get(role) in live]
        if is_requeued and busy:
            _let_successor_wait(chain, busy)
        elif busy:
            queue_successor(paths, chain, busy)
        elif not is_requeued:
            earlier = [name for name in chain.each_job() if name != job.id]
            review(Campaign.read(paths.root), chain, earlier)
            chain.jobs, chain.overruled = {"choose": job.id}, []
            queue_successor(paths, chain, [job.id])
            forget_endings(paths, earlier)
        return not busy
    except (InputError, RunError) as error:
        _end(paths, chain, error)
        raise


def _work(job: Job, last_array: list[str]) -> tuple[Campaign, list[str]]:
    """Returns the names of the cases that are to be solved next."""
    with job.holding_campaign() as (campaign, solver):
        solver.check(campaign.ranges)  # Only here are the site's modules loaded.
        catch_up(campaign, solver)
        if is_hopeless(campaign, last_array):
            steps.halt_if_all_failed(campaign)
        if left := job_seconds_left():  # Or a `prepare` that hangs would outlast job after job.
            timeout = min(solver.settings.timeout or left, max(1, round(left / 2)))
            solver = Solver(solver.settings.updated({"timeout": timeout}))
        tasks = 1 if prepares_on_ranks(solver.settings) else int(os.environ.get("SLURM_NTASKS", 1))
        while not (campaign.open_round or campaign.finished or job.should_stop()):
            steps.choose(campaign, solver, tasks, job.should_stop)
            catch_up(campaign, solver)
        # Cases that have failed in an earlier start come last, in case their values were the cause.
        cases = sorted(
            steps.unsolved(campaign), key=lambda case: (case.folder / "log.run").exists()
        )
        return campaign, [case.name for case in cases]


def _queue_round(job: Job, chain: Chain, names: list[str]) -> None:
    """The jobs wait for this one, so they start only once the record names them."""
    paths, waited_for = job.paths, [job.id]
    chain.cases = []
    if names:
        _queue_array(job, chain, names[: queue.largest_array(chain.cluster)])
        waited_for.append(chain.jobs["solve"])
        say(f"Job {chain.jobs['solve']} solves {len(chain.cases)} of {len(names)} cases.")
    if chain.cases == names:  # Otherwise the successor queues another array first.
        try:
            waited_for.append(chain.submit(paths, "train", ":".join(["afterany", *waited_for])))
            say(f"Job {chain.jobs['train']} trains the round.")
        except InputError as error:
            if not names or not _TOO_MANY_JOBS.search(str(error)):
                raise
    _let_successor_wait(chain, waited_for)


def _queue_array(job: Job, chain: Chain, names: list[str]) -> None:
    """Of as many of the cases as the user may have jobs in the queue."""
    limit = f"%{chain.parallel}" if chain.parallel else ""
    while True:
        chain.cases = names
        try:
            flags = [f"--array=0-{len(names) - 1}{limit}"]
            chain.submit(job.paths, "solve", f"afterany:{job.id}", flags)
            return
        except InputError as error:
            if len(names) == 1 or not _TOO_MANY_JOBS.search(str(error)):
                raise
        names = names[: len(names) // 2]


def _let_successor_wait(chain: Chain, jobs: list[str]) -> None:
    """If this fails, the successor starts too early, finds those jobs, and queues itself again."""
    dependency = ":".join(["dependency=afterany", *jobs])
    queue.ask("scontrol", chain.cluster, "update", f"jobid={chain.jobs['next']}", dependency)


def _end(paths: RunPaths, chain: Chain, error: Exception | None = None) -> None:
    """Leave no job that would go on. `error` is why, unless the campaign has finished."""
    jobs, chain.jobs, chain.cases = list(chain.jobs.values()), {}, []
    chain.note, chain.refused = str(error or ""), isinstance(error, InputError)
    chain.write(paths)
    queue.cancel(jobs, chain.cluster, only_pending=True)
