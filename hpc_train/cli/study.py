"""The `study` commands."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hpc_train.cli.help import CommandWithGroups, GroupWithSections
from hpc_train.cli.options import (
    PATH,
    importing_torch,
    model_options,
    option,
    read_job,
    site_option,
)
from hpc_train.distributed.launch import detect_launch
from hpc_train.distributed.stop_signals import catch_signals
from hpc_train.runs.options import Options, RunOptions, parse_options
from hpc_train.studies.study import OPTIONS_VARIABLE, Kind, Study, is_study
from hpc_train.util.errors import InputError

# The study itself chooses each member's folder, mode and fold.
_NOT_FOR_MEMBERS = {*RunOptions.model_fields, "folds", "fold"} - {"trust_code"}


def _study_options(command: Any) -> Any:
    """Add the arguments that all kinds of study take."""
    shared = (
        click.argument("job", required=False, type=PATH),
        option("--study_dir", type=PATH, help="The study's folder.  [default: studies/KIND]"),
        option("--parallel", type=click.IntRange(min=1), help="Members to run at a time."),
        option(
            "--retries",
            type=click.IntRange(min=0),
            help=f"How often a failed member is started again.  [default: {Study.retries}]",
        ),
        option("--submit", is_flag=True, help="Queue the members as a Slurm job array."),
        site_option,
        option(
            "--dry_run", is_flag=True, help="Check the study or print its scripts; run nothing."
        ),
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
@option("--members", help="The number of members, or networks as in AMR_Net,UNet.  [default: 4]")
@_study_options
def ensemble(members: str | None, **flags: Any) -> None:
    """Average several runs, and calibrate their spread."""
    if members is None or members.strip().lstrip("-").isdecimal():
        _start("ensemble", None if members is None else int(members), **flags)
    else:
        names = members.replace(",", " ").split()
        models = [parse_options({"model_name": name}, "--members").model_name for name in names]
        _start("ensemble", len(models), models=models, **flags)


@click.command(cls=CommandWithGroups)
@option("--trials", "size", type=int, help="The number of runs to try.  [default: 20]")
@_study_options
def search(**flags: Any) -> None:
    """Search for good options, within the job file's `search` section."""
    _start("search", **flags)


def _start(
    kind: Kind,
    size: int | None,
    *,
    job: Path | None,
    study_dir: Path | None,
    parallel: int | None,
    retries: int | None,
    submit: bool,
    site: Path | None,
    dry_run: bool,
    wait: bool,
    models: list[str] | None = None,
    new_splits: bool | None = None,
    **flags: Any,
) -> None:
    from hpc_train.slurm import settings
    from hpc_train.studies import commands
    from hpc_train.studies.request import Request

    if detect_launch().size > 1:
        raise InputError("A study starts its own ranks. Run it without a launcher, with --ranks.")
    options, sections = read_job(job, flags, ignore_ranks=False)
    profile = settings.read_site(site)
    root = (study_dir or Path("studies", kind)).absolute()
    section = sections["slurm"] or (Study.read(root).slurm if is_study(root) else None)
    wanted = settings.resources(section, profile, job or Path("the job"))
    values = options.given()
    ranks = values.pop("ranks", None)
    values.pop("run_dir", None)
    if kind == "cv":
        size = size if size is not None else values.get("folds")
        values.pop("folds", None)
    if submit and flags["ranks"] is None and (wanted.ntasks or wanted.nodes > 1 or wanted.gpus):
        ranks = wanted.ntasks or ranks or wanted.nodes * (wanted.gpus or 1)
    request = Request(
        root=root,
        kind=kind,
        options=values,
        pinned=frozenset(name for name, value in flags.items() if value is not None),
        size=size,
        ranks=ranks,
        retries=retries,
        models=models or [],
        new_splits=new_splits,
        search=sections.get("search"),
        slurm=section,
    )
    if submit:
        settings.refuse_stored_flags(section, job if job and sections["slurm"] else root)
        commands.submit(request, wanted, profile, parallel, dry_run=dry_run, wait=wait)
    else:
        commands.run_here(request, parallel, wanted.cpus_per_task, dry_run=dry_run)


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
    sections={"Kinds of study": (cv, repeat, ensemble, search), "Results": (summary, run, work)},
)
def study() -> None:
    """Cross-validate, repeat, ensemble or search.

    A study is a folder of ordinary runs, its members. Repeat its command to continue it.
    """
