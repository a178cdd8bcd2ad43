"""The command that converts other layouts into a data set."""

from pathlib import Path

import click

from hpc_train.cli.datasets import plot_option, plot_set
from hpc_train.cli.options import PATH, option


@click.command("import")
@click.argument("source", type=PATH)
@click.argument("data", type=PATH)
@option(
    "--format",
    "format_name",
    required=True,
    metavar="NAME",
    help="One of: vtk, npz, deep-flow-prediction, deepcfd, flowbench, pdebench, the-well.",
)
@option(
    "--time",
    metavar="last|N",
    help="vtk, npz, pdebench, the-well: which of several time steps, counted from 0.",
)
@option("--grid", metavar="NXxNY[xNZ]", help="vtk: the cells to resample on, such as 256x128.")
@option(
    "--bounds", metavar="X0:X1,Y0:Y1[,Z0:Z1]", help="vtk: the grid's box. [default: the mesh's]"
)
@option("--walls", metavar="NAMES", help="vtk: the patches that are walls. [default: detected]")
@option("--parameters", metavar="FILE.csv", help="vtk: numbers for each case, which become inputs.")
@option("--rename", metavar="OLD=NEW,...", help="vtk, npz: other names for arrays.")
@option("--axes", metavar="NAMES", help="npz: the arrays' axes, such as sample,x,y. [default: y,x]")
@option("--inputs", metavar="NAMES", help="npz: a model's inputs. [default: SDF and parameters]")
@option(
    "--fluid_side",
    metavar="positive|negative",
    help="vtk, npz, flowbench: the sign of SDF in the fluid; positive if a mask is higher there.",
)
@plot_option
def import_(
    source: Path, data: Path, format_name: str, plot: Path | None, **options: str | None
) -> None:
    """Convert SOURCE, a file or a folder, into a new data set."""
    from hpc_train.distributed.console import say
    from hpc_train.distributed.world import connect
    from hpc_train.importers import import_data

    given = {name: value for name, value in options.items() if value is not None}

    def work() -> None:
        notes: list[str] = []
        count = import_data(source, data, format_name, notes, **given)
        say(f"Imported {count} {'shot' if count == 1 else 'shots'} into {data}.")
        if plot:
            plot_set(data, plot, notes)

    connect().on_root(work)
