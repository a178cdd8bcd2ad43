"""The `study` commands."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import importing_torch, model_options, option, read_job
from hpc_train.distributed.launch import detect_launch
from hpc_train.distributed.stop_signals import catch_signals
from hpc_train.runs.options import Options, parse_options
from hpc_train.studies.study import OPTIONS_VARIABLE, Kind, Study, is_study
from hpc_train.util.errors import InputError

_PATH = click.Path(path_type=Path)
_NOT_FOR_MEMBERS = (
    *("run_dir", "run_number", "inference_mode", "state_file_dir", "load_nth_state_file"),
    *("folds", "fold"),
)


@click.group()
def study() -> None:
    """Cross-validate, repeat, ensemble or search.

    A study is a folder of ordinary runs. Repeat its command to continue it.
    """


def _kind(command: Callable[..., int]) -> click.Command:
    shared = (
        click.argument("job", required=False, type=_PATH),
        option("--study_dir", type=_PATH, help="The study's folder; studies/KIND by default."),
        option("--parallel", type=click.IntRange(min=1), help="Members to run at a time."),
        option("--retries", type=click.IntRange(min=0), help="Of a failed member.  [default: 2]"),
        option("--submit", is_flag=True, help="Queue the members as a Slurm job array."),
        option("--site", type=_PATH, envvar="HPC_TRAIN_SITE", help="The cluster's profile."),
        option("--dry_run", is_flag=True, help="Check all, print any scripts, and start nothing."),
        option("--wait", is_flag=True, help="Follow the submitted jobs to the summary."),
    )
    own = command.__click_params__  # type: ignore[attr-defined]
    command.__click_params__ = []  # type: ignore[attr-defined]
    command = model_options(n for n in Options.model_fields if n not in _NOT_FOR_MEMBERS)(command)
    for decorate in reversed(shared):
        command = decorate(command)
    command.__click_params__ += own  # type: ignore[attr-defined]  # So they come first in the help.
    return study.command()(command)


@_kind
@option("--folds", type=int, help="[default: 5]")
def cv(folds: int | None, **flags: Any) -> int:
    """Hold out each training and validation sample once."""
    return _start("cv", folds, **flags)


@_kind
@option("--trials", type=int, help="[default: 5]")
@option("--new_splits", is_flag=True, default=None, help="Redraw the splits for each trial.")
def repeat(trials: int | None, **flags: Any) -> int:
    """Train with several seeds, for error bars."""
    return _start("repeat", trials, **flags)


@_kind
@option("--members", help="A number, or networks as in AMR_Net,UNet.  [default: 4]")
def ensemble(members: str | None, **flags: Any) -> int:
    """Average several runs, and calibrate their spread."""
    if members is None or members.strip().lstrip("-").isdecimal():
        return _start("ensemble", None if members is None else int(members), **flags)
    names = members.replace(",", " ").split()
    models = [parse_options({"model_name": name}, "--members").model_name for name in names]
    return _start("ensemble", len(models), models=models, **flags)


@_kind
@option("--trials", type=int, help="[default: 20]")
def search(trials: int | None, **flags: Any) -> int:
    """Find good options, in the job file's `search` section."""
    return _start("search", trials, **flags)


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
) -> int:
    from hpc_train.slurm import settings
    from hpc_train.studies import commands
    from hpc_train.studies.request import Request

    if detect_launch().size > 1:
        raise InputError("A study starts its own ranks. Run it without a launcher, with --ranks.")
    options, sections = read_job(job, flags, ignore_ranks=False)
    profile = settings.read_site(site and site.expanduser())
    root = (study_dir or Path("studies", kind)).expanduser().absolute()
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
        return commands.submit(request, wanted, profile, parallel, dry_run=dry_run, wait=wait)
    return commands.run_here(request, parallel, wanted.cpus_per_task, dry_run=dry_run)


@study.command(hidden=True)
@click.argument("folder", type=_PATH)
@click.argument("number", type=int)
def run(folder: Path, number: int) -> None:
    """Be a rank of a member."""
    catch_signals(for_good=True)

    with importing_torch():
        from hpc_train.studies.member import Member
        from hpc_train.studies.training import train_member

    found = _read(folder)
    if own := os.environ.get(OPTIONS_VARIABLE):
        found = replace(found, options=json.loads(own))
    train_member(Member(found, number))


@study.command(hidden=True)
@click.argument("folder", type=_PATH)
@click.argument("number", type=int)
@click.argument("launcher", nargs=-1)
def work(folder: Path, number: int, launcher: tuple[str, ...]) -> int:
    """Be a task of the study's array."""
    catch_signals(for_good=True)

    from hpc_train.studies.array import run_task
    from hpc_train.studies.member import Member

    return run_task(Member(_read(folder), number), launcher)


@study.command()
@click.argument("folder", metavar="DIR", type=_PATH)
@option("--last", is_flag=True, hidden=True)  # The job behind the array.
def summary(folder: Path, last: bool) -> int:
    """Write a study's summary now, from the members that have finished."""
    from hpc_train.studies import array, commands

    found = _read(folder)
    return 0 if last and array.postpone_summary(found) else commands.summarise(found)


def _read(folder: Path) -> Study:
    return Study.read(folder.expanduser().absolute())
