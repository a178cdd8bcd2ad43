"""The commands that check and pack a data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import PATH, model_options, option
from hpc_train.distributed.launch import detect_launch, usable_cores
from hpc_train.problems.base import CheckRequest
from hpc_train.problems.registry import problem_for
from hpc_train.runs.defaults import refuse_options_of_other_problems
from hpc_train.runs.options import Options, parse_options
from hpc_train.util.errors import InputError

_READING = ("inputs", "targets", "rename", "fluid_side", "dim")
_unlabelled = option("--unlabelled", is_flag=True, help="Training shots may have geometry alone.")


def _picture_path(
    context: click.Context, option: click.Parameter, path: Path | None
) -> Path | None:
    if path is None:
        return None
    if path.suffix.lower() != ".png" or path.is_dir():
        raise InputError(f"--plot is {path}, and must name a file that ends in .png.")
    return path


plot_option = option(
    "--plot",
    type=PATH,
    metavar="FILE.png",
    callback=_picture_path,
    help="Draw the walls, solids and fields of a few shots, as training sees them.",
)


@click.command()
@click.argument("data", type=PATH)
@model_options((*_READING, "validation_ratio", "test_ratio", "batch_size", "task", "task_args"))
@_unlabelled
@option("--workers", type=click.IntRange(min=1), help="Reading processes; by default one per core.")
@plot_option
def check(
    data: Path, workers: int | None, plot: Path | None, unlabelled: bool, **flags: Any
) -> None:
    """Read every shot in DATA, describe the set, and name each bad file."""
    options = _options(data, flags)
    problem = problem_for(options)
    refuse_options_of_other_problems(options, problem)
    workers = workers or len(usable_cores())
    problem.check(options, CheckRequest(workers, options.batch_size, unlabelled, plot))


@click.command(context_settings={"show_default": True})
@click.argument("data", type=PATH)
@click.argument("packed", type=PATH)
@option(
    "--file_size", type=click.FloatRange(1e-6, 1000), default=1.0, help="The most GB in one file."
)
@model_options(_READING)
@_unlabelled
def pack(data: Path, packed: Path, file_size: float, unlabelled: bool, **flags: Any) -> None:
    """Copy the shots in DATA into a few large files in the new folder PACKED."""
    from hpc_train.datasets import pack as packing
    from hpc_train.datasets.detect_layout import survey
    from hpc_train.distributed.console import say

    if not file_size > 0:
        raise InputError("--file_size must be a number.")
    found = survey(_options(data, flags), unlabelled=unlabelled)
    files, left_out = packing.pack(found, packed, file_size * 1e9)
    say(f"Packed {len(found.all_shots)} shots into {packed}; files: {files}.")
    if left_out:
        say(f"Left out, as no field on the grid and no number: {', '.join(sorted(left_out))}.")


def plot_set(folder: Path, picture: Path, notes: Sequence[str] = ()) -> None:
    """Draw a few shots of a set that needs no reading options. `notes` go on the picture."""
    options = _options(folder, {})
    problem_for(options).draw_samples(options, picture, notes)


def _options(data: Path, flags: dict[str, Any]) -> Options:
    if detect_launch().size > 1:
        raise InputError("This command is one process. Start it without a launcher.")
    return parse_options(flags | {"data_dir": data})
