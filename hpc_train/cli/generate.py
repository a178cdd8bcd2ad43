"""The command that simulates a data set."""

from pathlib import Path

import click

from hpc_train.cli.options import PATH, launch_if_asked, option
from hpc_train.util.errors import InputError

_COUNT = click.IntRange(min=0)
_DEFAULT_COUNTS = {"train": 512, "validation": 64, "test": 64}
_DEFAULT_PATCH = {2: 32, 3: 8}


@click.command(context_settings={"show_default": True})
@click.argument("data", type=PATH)
@option("--train", type=_COUNT, show_default="512", help="Training flows.")
@option("--val", type=_COUNT, show_default="64", help="Validation flows.")
@option("--test", type=_COUNT, show_default="64", help="Test flows.")
@option("--dim", type=click.IntRange(2, 3), default=2, help="Dimensions.")
@option(
    "--patch",
    type=click.IntRange(4, 4096),
    show_default="32; 8 in 3-D",
    help="Cells along a patch's side.",
)
@option("--levels", type=click.IntRange(1, 8), default=3, help="Each doubles the cells per side.")
@option(
    "--reynolds",
    metavar="RE|LOW:HIGH",
    default="20",
    help="Based on a length of 0.5. A range gives each flow its own, as a model input.",
)
@option(
    "--shapes",
    metavar="LIST",
    show_default="circle,ellipse,box",
    help="Any of circle, ellipse, box, polygon and naca, with commas.",
)
@option(
    "--geometry",
    type=PATH,
    help="A file or a folder of your own obstacles. Without counts, each file gives one flow.",
)
@option("--seed", type=_COUNT, default=0, help="For the obstacles and the Reynolds numbers.")
@option("--ranks", type=click.IntRange(min=1), help="Launch this many local ranks.")
def generate(
    data: Path,
    train: int | None,
    val: int | None,
    test: int | None,
    dim: int,
    patch: int | None,
    levels: int,
    reynolds: str,
    shapes: str | None,
    geometry: Path | None,
    seed: int,
    ranks: int | None,
) -> None:
    """Simulate steady flows past random obstacles, or your own.

    Repeating the command completes or extends the set in DATA.
    """
    if shapes is not None and geometry is not None:
        raise InputError("--shapes and --geometry both say what the obstacles are. Give one.")
    limits = _reynolds(reynolds)
    launch_if_asked(ranks)

    from hpc_train.distributed.world import connect
    from hpc_train.generation import generate as flows
    from hpc_train.solvers.lbm import DEFAULT_KINDS

    asked = {"train": train, "validation": val, "test": test}
    counts = {split: count for split, count in asked.items() if count is not None}
    kinds = DEFAULT_KINDS if shapes is None else shapes.lower().replace(",", " ").split()
    patch = patch or _DEFAULT_PATCH[dim]
    recipe = flows.Recipe(patch, levels, limits, seed, dim, tuple(dict.fromkeys(kinds)), geometry)
    flows.generate(data, counts if geometry else _DEFAULT_COUNTS | counts, recipe, connect())


def _reynolds(text: str) -> tuple[float, float]:
    try:
        limits = [float(part) for part in text.split(":")]
    except ValueError:
        limits = []
    if len(limits) not in (1, 2) or limits[0] > limits[-1]:
        raise InputError(f"--reynolds is '{text}'. Give a number, or a rising range such as 10:40.")
    return limits[0], limits[-1]
