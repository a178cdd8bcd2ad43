"""The `study active` command."""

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
@option("--dry_run", is_flag=True, help="Only check the job, and try to prepare one case.")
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

    request = read_request(job, study_dir, flags)
    if dry_run:
        local.check_here(request)
    else:
        local.run_here(request, flags["parallel"])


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


HIDDEN = (round_,)
