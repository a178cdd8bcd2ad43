"""The `study active` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hpc_train.cli.job_files import read_job
from hpc_train.cli.options import (
    PATH,
    CommandWithGroups,
    importing_torch,
    model_options,
    option,
    site_option,
)
from hpc_train.design.campaign.settings import CampaignSettings
from hpc_train.distributed.launch import detect_launch
from hpc_train.distributed.stop_signals import catch_signals
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runs import trust
from hpc_train.runs.options import Options, RunOptions
from hpc_train.util.errors import InputError

if TYPE_CHECKING:
    from hpc_train.design.campaign.request import CampaignRequest

# The campaign itself chooses each round's folder and splits.
_NOT_FOR_ROUNDS = {*RunOptions.model_fields, "folds", "fold"} - {"trust_code"}


@click.command(cls=CommandWithGroups)
@click.argument("job", type=PATH)
@option("--study_dir", type=PATH, help="The campaign's folder.  [default: studies/active]")
@model_options(CampaignSettings.model_fields, group=CampaignSettings)
@option("--parallel", type=click.IntRange(min=1), help="How many cases are solved at a time.")
@option(
    "--submit/--local",
    default=None,
    help="Queue it on Slurm, or run it here.  [default: Slurm, if JOB has a `slurm` section]",
)
@site_option
@option("--wait", is_flag=True, help="Follow the queued jobs, and exit with their outcome.")
@option("--dry_run", is_flag=True, help="Only try to prepare one case, or print the batch scripts.")
@model_options(name for name in Options.model_fields if name not in _NOT_FOR_ROUNDS)
def active(job: Path, study_dir: Path | None, dry_run: bool, **flags: Any) -> None:
    """Run a solver and the training in turns, on the cases that teach the most.

    JOB has the parameters' ranges under `cases`, and your commands under `solver`. Training
    options apply to each round, and data_dir names existing cases to start from. Repeat the
    command to go on after a stop, or with a larger max_cases.
    """
    if detect_launch().size > 1:
        raise InputError(
            "A campaign starts its own ranks. Run it without a launcher, with --ranks."
        )
    from hpc_train.design.campaign import local
    from hpc_train.design.campaign.on_slurm.submission import leave_queue
    from hpc_train.design.campaign.request import resolve

    request = read_request(job, study_dir, flags)
    if request.options.get("mlflow") and not dry_run and (campaign := resolve(request)).finished:
        with importing_torch():
            from hpc_train.design.campaign.training import send_rounds

        send_rounds(campaign)
    if (request.slurm is not None) if flags["submit"] is None else flags["submit"]:
        _submit(request, job, dry_run, flags)
    elif dry_run:
        local.check_here(request)
    else:
        leave_queue(request.root)
        local.run_here(request, flags["parallel"])


def _submit(request: "CampaignRequest", job: Path, dry_run: bool, flags: dict[str, Any]) -> None:
    from hpc_train.design.campaign.on_slurm import submission
    from hpc_train.slurm.settings import read_site, refuse_stored_flags, resources

    site = read_site(flags["site"])
    wanted = resources(request.slurm, site, job)
    refuse_stored_flags(request.slurm, job)
    if flags["ranks"] is None and (wanted.ntasks or wanted.nodes > 1 or wanted.gpus):
        ranks = wanted.ntasks or request.ranks or wanted.nodes * (wanted.gpus or 1)
        request = replace(request, ranks=ranks)
    submission.submit(request, wanted, site, flags["parallel"], dry_run)
    if flags["wait"] and not dry_run:
        submission.follow(request.root)


def read_request(job: Path, study_dir: Path | None, flags: dict[str, Any]) -> "CampaignRequest":
    """`flags` are training options and campaign settings, which override the job file's."""
    from hpc_train.design.campaign.request import CampaignRequest
    from hpc_train.design.solving import SolverSettings

    given = {k: v for k, v in flags.items() if k in Options.model_fields and v is not None}
    names = CampaignSettings.model_fields
    options, sections = read_job(job, given, ignore_ranks=False, more=("cases", "solver", *names))
    if sections["search"] is not None:
        raise InputError(f"{job}: a campaign has no `search`. Its ranges belong under `cases`.")
    stated = {name: sections[name] if flags.get(name) is None else flags[name] for name in names}
    values = options.given()
    values.pop("run_dir", None)
    return CampaignRequest(
        root=(study_dir or Path("studies", "active")).absolute(),
        cases=sections["cases"],
        solver=SolverSettings.read(sections["solver"], job.absolute().parent),
        settings=CampaignSettings.parse(stated).given(),
        ranks=values.pop("ranks", None),
        options=values,
        slurm=sections["slurm"],
    )


@click.command("round", hidden=True)
@click.argument("folder", type=PATH)
def round_(folder: Path) -> None:
    """Train a campaign's open round. Each of its ranks runs this."""
    catch_signals(for_good=True)
    trust.guard(folder)

    with importing_torch():
        from hpc_train.design.campaign.training import train_round

    train_round(Campaign.read(folder.absolute()))


@click.command("job", hidden=True)
@click.argument("role", type=click.Choice(["choose", "solve", "train"]))
@click.argument("folder", type=PATH)
@click.argument("launcher", nargs=-1)
def slurm_job(role: str, folder: Path, launcher: tuple[str, ...]) -> None:
    """Do the work of one of a campaign's Slurm jobs. LAUNCHER starts the training's ranks."""
    catch_signals(for_good=True)
    trust.guard(folder)

    from hpc_train.design.campaign.on_slurm import choosing, jobs

    job = jobs.Job(folder.absolute())
    if role == "choose":
        choosing.choose(job)
    elif job.is_wanted():
        with job.noting_its_ending():
            if role == "solve":
                jobs.solve(job)
            else:
                jobs.train(job, launcher)


HIDDEN = (round_, slurm_job)
