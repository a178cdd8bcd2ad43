"""The `study` commands."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hpc_train.cli import campaign
from hpc_train.cli.job_files import read_job
from hpc_train.cli.options import (
    PATH,
    CommandWithGroups,
    GroupWithSections,
    importing_torch,
    model_options,
    option,
    site_option,
)
from hpc_train.distributed.launch import detect_launch
from hpc_train.distributed.stop_signals import catch_signals
from hpc_train.runs.options import Options, RunOptions, parse_options
from hpc_train.studies.study import OPTIONS_VARIABLE, Kind, Study, is_study
from hpc_train.util.errors import InputError

# The study itself chooses each member's folder, mode and fold.
_NOT_FOR_MEMBERS = {*RunOptions.model_fields, "folds", "fold"} - {"trust_code"}
_SETTINGS = ("size", "retries", "new_splits", "models")  # Flags that set fields of `Study`.


def _study_options(command: Any) -> Any:
    """Add the arguments that all kinds of study take."""
    shared = (
        click.argument("job", required=False, type=PATH),
        option("--study_dir", type=PATH, help="The study's folder.  [default: studies/KIND]"),
        option("--parallel", type=click.IntRange(min=1), help="How many members run at a time."),
        option(
            "--retries",
            type=click.IntRange(min=0),
            help=f"How often a failed member is started again.  [default: {Study.retries}]",
        ),
        option("--submit", is_flag=True, help="Queue the members as a Slurm job array."),
        site_option,
        option("--dry_run", is_flag=True, help="Only check the study, or print its batch scripts."),
        option("--wait", is_flag=True, help="Follow the submitted jobs, then show the summary."),
        model_options(name for name in Options.model_fields if name not in _NOT_FOR_MEMBERS),
    )
    for decorate in reversed(shared):
        command = decorate(command)
    return command


@click.command(cls=CommandWithGroups)
@option("--folds", "size", type=int, help="The number of folds.  [default: 5]")
@_study_options
def cv(**flags: Any) -> None:
    """Cross-validate: hold out each training and validation sample once."""
    _start("cv", **flags)


@click.command(cls=CommandWithGroups)
@option("--trials", "size", type=int, help="The number of seeds.  [default: 5]")
@option("--new_splits", is_flag=True, default=None, help="Redraw the splits for each trial.")
@_study_options
def repeat(**flags: Any) -> None:
    """Train with several seeds, for error bars."""
    _start("repeat", **flags)


@click.command(cls=CommandWithGroups)
@option("--members", help="A number of members, or a list such as AMR_Net,UNet.  [default: 4]")
@_study_options
def ensemble(members: str | None, **flags: Any) -> None:
    """Average several runs, and calibrate their spread."""
    if members is None or members.strip().lstrip("-").isdecimal():
        _start("ensemble", size=None if members is None else int(members), **flags)
    else:
        names = members.replace(",", " ").split()
        models = [parse_options({"model_name": name}, "--members").model_name for name in names]
        _start("ensemble", size=len(models), models=models, **flags)


@click.command(cls=CommandWithGroups)
@option("--trials", "size", type=int, help="The number of runs to try.  [default: 20]")
@_study_options
def search(**flags: Any) -> None:
    """Search for good options, within the job file's `search` section."""
    _start("search", **flags)


def _start(kind: Kind, job: Path | None, dry_run: bool, **flags: Any) -> None:
    from hpc_train.slurm.settings import read_site, refuse_stored_flags, resources
    from hpc_train.studies import commands
    from hpc_train.studies.request import StudyRequest

    if detect_launch().size > 1:
        raise InputError("A study starts its own ranks. Run it without a launcher, with --ranks.")
    given = {k: v for k, v in flags.items() if k in Options.model_fields and v is not None}
    options, sections = read_job(job, given, ignore_ranks=False)
    site = read_site(flags["site"])
    root = (flags["study_dir"] or Path("studies", kind)).absolute()
    slurm = sections["slurm"] or (Study.read(root).slurm if is_study(root) else None)
    wanted = resources(slurm, site, job or Path("the job"))

    values = options.given()
    values.pop("run_dir", None)
    ranks = values.pop("ranks", None)
    names_ranks = wanted.ntasks or wanted.nodes > 1 or wanted.gpus
    if flags["submit"] and "ranks" not in given and names_ranks:
        ranks = wanted.ntasks or ranks or wanted.nodes * (wanted.gpus or 1)
    folds = values.pop("folds", None) if kind == "cv" else None
    settings = {k: v for k, v in {"size": folds, "ranks": ranks, "slurm": slurm}.items() if v}
    settings |= {name: flags[name] for name in _SETTINGS if flags.get(name) is not None}
    request = StudyRequest(root, kind, settings, values, frozenset(given), sections["search"])

    if not flags["submit"]:
        commands.run_here(request, flags["parallel"], wanted.cpus_per_task, dry_run)
        return
    refuse_stored_flags(slurm, job if job and sections["slurm"] else root)
    commands.submit(request, wanted, site, flags["parallel"], dry_run)
    if flags["wait"] and not dry_run:
        commands.wait_and_summarise(Study.read(root))


@click.command(hidden=True)
@click.argument("folder", type=PATH)
@click.argument("number", type=int)
def run(folder: Path, number: int) -> None:
    """Train one member. Each of its ranks runs this."""
    catch_signals(for_good=True)

    with importing_torch():
        from hpc_train.studies.member import Member
        from hpc_train.studies.training import train_member

    stored = Study.read(folder.absolute())
    if own := os.environ.get(OPTIONS_VARIABLE):
        stored = replace(stored, options=json.loads(own))
    train_member(Member(stored, number))


@click.command(hidden=True)
@click.argument("folder", type=PATH)
@click.argument("number", type=int)
@click.argument("launcher", nargs=-1)
def work(folder: Path, number: int, launcher: tuple[str, ...]) -> int:
    """Start one member through LAUNCHER, and retry it. Each task of the job array runs this."""
    catch_signals(for_good=True)

    from hpc_train.studies.array import run_task
    from hpc_train.studies.member import Member

    return run_task(Member(Study.read(folder.absolute()), number), launcher)


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@option("--last", is_flag=True, hidden=True)  # Given by the job that follows the array.
def summary(folder: Path, last: bool) -> None:
    """Write a study's summary now, from the members that have finished."""
    from hpc_train.studies import array, commands

    stored = Study.read(folder.absolute())
    if not (last and array.postpone_summary(stored)):
        commands.summarise(stored)


@click.group(
    cls=GroupWithSections,
    sections={
        "Kinds of study": (cv, repeat, ensemble, search, campaign.active),
        "Results": (summary, run, work, *campaign.HIDDEN),
    },
)
def study() -> None:
    """Cross-validate, repeat, ensemble, search or run a campaign.

    A study is a folder of ordinary runs, its members. Repeat its command to continue it.
    """
