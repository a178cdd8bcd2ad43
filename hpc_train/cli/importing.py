"""The command that converts other layouts into a data set."""

from pathlib import Path

import click

from hpc_train.cli.options import option


@click.command("import")
@click.argument("source", type=click.Path(path_type=Path))
@click.argument("data", type=click.Path(path_type=Path))
@option("--format", "format_name", required=True, help="The layout: deep-flow-prediction.")
def import_(source: Path, data: Path, format_name: str) -> None:
    """Convert the files in SOURCE into a new data set."""
    from hpc_train.console import say
    from hpc_train.data.importers import import_data
    from hpc_train.distributed.world import connect

    count = connect().on_root(
        lambda: import_data(source.expanduser(), data.expanduser(), format_name)
    )
    say(f"Imported {count} shots into {data}.")
