"""The command that simulates a data set."""

from pathlib import Path

import click

from hpc_train.cli.options import launch_if_asked, option

_COUNT = click.IntRange(min=0)


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(path_type=Path))
@option("--train", type=_COUNT, default=512, help="Training flows.")
@option("--val", type=_COUNT, default=64, help="Validation flows.")
@option("--test", type=_COUNT, default=64, help="Test flows.")
@option("--patch", type=click.IntRange(4, 4096), default=32, help="Cells along a patch's side.")
@option("--levels", type=click.IntRange(1, 8), default=3, help="Each doubles the cells a side.")
@option("--reynolds", type=float, default=20.0, help="On a length of 0.5.")
@option("--seed", type=_COUNT, default=0, help="For the obstacles.")
@option("--ranks", type=click.IntRange(min=1), help="Launch this many local ranks.")
def generate(
    data: Path,
    train: int,
    val: int,
    test: int,
    patch: int,
    levels: int,
    reynolds: float,
    seed: int,
    ranks: int | None,
) -> None:
    """Simulate steady flows past random obstacles.

    Repeating the command completes or extends the set in DATA.
    """
    launch_if_asked(ranks)

    from hpc_train.distributed.world import connect
    from hpc_train.flow import generate as flows

    counts = {"train": train, "validation": val, "test": test}
    flows.generate(
        data.expanduser(), counts, flows.Recipe(patch, levels, reynolds, seed), connect()
    )
