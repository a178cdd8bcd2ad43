"""The commands that import, check and pack a data set."""

from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import PATH, model_options, option
from hpc_train.distributed.console import say
from hpc_train.distributed.launch import detect_launch, usable_cores
from hpc_train.problems.base import CheckRequest
from hpc_train.problems.registry import problem_for
from hpc_train.runs.defaults import refuse_options_of_other_problems
from hpc_train.runs.options import Options, parse_options
from hpc_train.util.errors import InputError

_READING = ("inputs", "targets", "rename", "fluid_side", "dim")
_unlabelled = option("--unlabelled", is_flag=True, help="Training shots may have geometry alone.")


def _check_picture(context: click.Context, flag: click.Parameter, path: Path | None) -> Path | None:
    if path and (path.suffix.lower() != ".png" or path.is_dir()):
        raise InputError(f"--plot is {path}, and must name a file that ends in .png.")
    return path


_plot = option(
    "--plot",
    type=PATH,
    metavar="FILE.png",
    callback=_check_picture,
    help="Draw the walls, solids and fields of a few shots, as training sees them.",
)


@click.command()
@click.argument("data", type=PATH)
@model_options((*_READING, "validation_ratio", "test_ratio", "batch_size", "task", "task_args"))
@model_options(("history", "time_stride"), with_defaults=False)
@_unlabelled
@option("--workers", type=click.IntRange(min=1), help="Reader processes; by default one per core.")
@_plot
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
@option("--file_size", type=click.FloatRange(1e-6, 1000), default=1.0, help="Largest file, in GB.")
@model_options(_READING)
@_unlabelled
def pack(data: Path, packed: Path, file_size: float, unlabelled: bool, **flags: Any) -> None:
    """Copy the shots in DATA into a few large files in the new folder PACKED."""
    from hpc_train.datasets import pack as packing
    from hpc_train.datasets.detect_layout import survey
    from hpc_train.datasets.find_files import typical_shot_file
    from hpc_train.datasets.meshes.reader import is_mesh_shot
    from hpc_train.datasets.trajectories.grids import is_trajectory_file

    if not file_size > 0:
        raise InputError("--file_size must be a number.")
    if (shot := typical_shot_file(data)) and is_mesh_shot(shot):
        raise InputError(f"{data} holds meshes, and only shots on one grid can be packed.")
    options = _options(data, flags)
    if shot and is_trajectory_file(shot, options):
        raise InputError(
            f"{data} holds trajectories, and only steady shots can be packed. Train on it as it "
            "is: a trajectory's frames are in one file already."
        )
    found = survey(options, unlabelled=unlabelled, keeps_coarse=True)
    files, left_out = packing.pack(found, packed, file_size * 1e9)
    say(f"Packed {len(found.all_shots)} shots into {packed}; files: {files}.")
    if left_out:
        say(f"Left out, as neither fields on the grid nor numbers: {', '.join(sorted(left_out))}.")


@click.command("import")
@click.argument("source", type=PATH)
@click.argument("data", type=PATH)
@option(
    "--format",
    "format_name",
    required=True,
    metavar="NAME",
    help="One of: openfoam, vtk, points, npz, deep-flow-prediction, deepcfd, flowbench, pdebench, "
    "the-well.",
)
@option(
    "--parameters",
    metavar="FILE.csv",
    help="openfoam, vtk, points: numbers for each case. All but results become inputs.",
)
@option(
    "--inputs",
    metavar="NAMES",
    help="openfoam, vtk, points, npz: a model's inputs. [default: the geometry and parameters]",
)
@option(
    "--reference",
    metavar="NAME=VALUE,...",
    help="openfoam, vtk, points: speed, length, area, density, pressure, viscosity and angle, "
    "each a number or a column of --parameters. [default: the case's own]",
)
@option("--walls", metavar="NAMES", help="openfoam, vtk: the wall patches. [default: detected]")
@option(
    "--time",
    metavar="last|N|all|FROM:TO",
    help="openfoam, vtk, npz, pdebench, the-well: one of several time steps, counted from 0. Or a "
    "trajectory: all steps, or those between two times, such as 100:200 or 100:.",
)
@option(
    "--time_step",
    metavar="DT",
    help="openfoam, vtk, npz, pdebench, the-well: resample a trajectory on this step in time. "
    "[default: the source's own, which must be even]",
)
@option(
    "--grid",
    metavar="NXxNY[xNZ]",
    help="openfoam, vtk: resample on these cells, such as 256x128. [default: keep the mesh]",
)
@option(
    "--bounds",
    metavar="X0:X1,Y0:Y1[,Z0:Z1]",
    help="openfoam, vtk: the box of --grid. [default: the mesh]",
)
@option("--rename", metavar="OLD=NEW,...", help="openfoam, vtk, points, npz: new names for arrays.")
@option("--axes", metavar="NAMES", help="npz: the arrays' axes, such as sample,x,y. [default: y,x]")
@option(
    "--fluid_side",
    metavar="positive|negative",
    help="vtk, points, npz, flowbench: the sign of SDF in the fluid; positive if a mask is higher "
    "there, or if the fluid is outside a bare surface.",
)
@_plot
def import_(
    source: Path, data: Path, format_name: str, plot: Path | None, **options: str | None
) -> None:
    """Convert SOURCE, a file or a folder, into a new data set.

    The help of each option starts with the formats that take it.
    """
    from hpc_train.distributed.world import connect
    from hpc_train.importers import import_data
    from hpc_train.importers.settings import parse_settings

    given = {name: value for name, value in options.items() if value is not None}

    def work() -> None:
        notes: list[str] = []
        count = import_data(source, data, format_name, notes, **given)
        is_series = parse_settings(given).time_span
        one, many = ("trajectory", "trajectories") if is_series else ("shot", "shots")
        say(f"Imported {count} {one if count == 1 else many} into {data}.")
        if plot:
            imported = _options(data, {})
            problem_for(imported).draw_samples(imported, plot, notes)

    connect().on_root(work)


def _options(data: Path, flags: dict[str, Any]) -> Options:
    if detect_launch().size > 1:
        raise InputError("This command is one process. Start it without a launcher.")
    return parse_options(flags | {"data_dir": data})
