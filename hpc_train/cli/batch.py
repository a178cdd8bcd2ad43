"""The commands that submit, watch, stop and requeue runs on Slurm."""

import signal
from pathlib import Path
from typing import Any

import click

from hpc_train.cli.job_files import read_job
from hpc_train.cli.options import PATH, CommandWithGroups, model_options, option, site_option
from hpc_train.runfiles.campaign import is_campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs.options import Options
from hpc_train.studies.study import Study, is_study


@click.command(cls=CommandWithGroups)
@click.argument("job", type=PATH)
@site_option
@option("--dry_run", is_flag=True, help="Print the scripts, and submit nothing.")
@option("--wait", is_flag=True, help="Follow the jobs, and exit with their outcome.")
@model_options(name for name in Options.model_fields if name != "ranks")
def submit(job: Path, site: Path | None, dry_run: bool, wait: bool, **flags: Any) -> None:
    """Queue a run on Slurm, where it requeues itself until it has finished.

    JOB is a YAML file of training options, with the resources in its `slurm` section.
    """
    from hpc_train.slurm import control, script, settings, submission

    options, sections = read_job(job, flags, ignore_ranks=False)
    profile = settings.read_site(site)
    wanted = settings.resources(sections["slurm"], profile, job)
    settings.refuse_stored_flags(sections["slurm"], job)
    plan = submission.make_plan(options, wanted, profile)
    if dry_run:
        click.echo("\n".join(script.render(plan, role) for role in plan.arguments), nl=False)
        return
    earlier_output = control.log_sizes(plan.paths)
    submission.submit(plan, options)
    if wait:
        control.follow(plan.paths, earlier_output)


@click.command()
@click.argument("run", type=PATH)
def status(run: Path) -> None:
    """Show the progress and the Slurm jobs of a run, a study or a campaign."""
    from hpc_train.slurm.control import overview

    if is_study(root := run.absolute()):
        from hpc_train.studies.commands import show_status

        show_status(Study.read(root))
    elif is_campaign(root):
        from hpc_train.design.campaign import control

        control.show_status(root)
    else:
        for label, text in overview(RunPaths(root)).items():
            click.echo(f"{label + ':':14}{text}")


@click.command(context_settings={"show_default": True})
@click.argument("run", type=PATH)
@option("--timeout", type=click.FloatRange(min=0), default=60, help="Seconds to wait for the stop.")
def stop(run: Path, timeout: float) -> None:
    """Save and stop a run, a study or a campaign, and keep it from being requeued."""
    from hpc_train.slurm import control

    if is_study(root := run.absolute()):
        from hpc_train.studies import commands

        commands.stop(Study.read(root), timeout)
    elif is_campaign(root):
        from hpc_train.design.campaign.control import stop as stop_campaign

        stop_campaign(root, timeout)
    else:
        control.stop(RunPaths(root), timeout)


@click.command(context_settings={"show_default": True})
@click.argument("run", type=PATH)
@click.argument("arguments", nargs=-1, metavar="[-- SCRIPT_ARGUMENTS]")
@option("--status", "launcher_status", type=int, default=0, help="The launcher's exit status.")
@option("--max_requeues", type=click.IntRange(min=0), default=50, help="Give up after this many.")
@option("--chain", is_flag=True, help="Submit a dependent job, without trying to requeue.")
def requeue(
    run: Path, arguments: tuple[str, ...], launcher_status: int, max_requeues: int, chain: bool
) -> int:
    """Queue this job again if its run is unfinished.

    It belongs at the end of a batch script. Where the job cannot be requeued, the script is
    submitted as a new job, with SCRIPT_ARGUMENTS as its arguments.
    """
    from hpc_train.slurm.requeue import end_job

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm may be ending the job around us.
    return end_job(RunPaths(run.absolute()), launcher_status, max_requeues, arguments, chain=chain)


@click.command(
    hidden=True, add_help_option=False, context_settings={"ignore_unknown_options": True}
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED)
@click.pass_obj
def srun(typed: list[str], words: tuple[str, ...]) -> None:
    """Start a batch script's ranks with srun, and the MPI plugin that works in this job."""
    from hpc_train.slurm.srun import exec_srun

    exec_srun(typed[1:])  # `words` lacks the `--` between srun's flags and the command.
