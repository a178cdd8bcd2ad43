"""The commands that run the flow solver: `generate` and `validate-solver`."""

from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import PATH, launch_if_asked, option
from hpc_train.distributed.console import say
from hpc_train.util.errors import InputError, RunError

_COUNT = click.IntRange(min=0)
_DEFAULT_COUNTS = {"train": 512, "validation": 64, "test": 64}
_DEFAULT_PATCH = {2: 32, 3: 8}
# The defaults with --frames.
_TRAJECTORY_COUNTS = {"train": 128, "validation": 16, "test": 16}
_TRAJECTORY_PATCH, _TRAJECTORY_REYNOLDS, _TIME_STEP = 16, "70:180", 0.25


@click.command(context_settings={"show_default": True})
@click.argument("data", type=PATH)
@option("--train", type=_COUNT, show_default="512; 128 with --frames", help="Training flows.")
@option("--val", type=_COUNT, show_default="64; 16 with --frames", help="Validation flows.")
@option("--test", type=_COUNT, show_default="64; 16 with --frames", help="Test flows.")
@option(
    "--frames",
    type=int,
    help="Simulate vortex shedding in time, and store this many frames of each flow.",
)
@option("--time_step", type=float, show_default="0.25", help="The time between two frames.")
@option("--dim", type=click.IntRange(2, 3), default=2, help="The number of space dimensions.")
@option(
    "--patch",
    type=click.IntRange(4, 4096),
    show_default="32; 8 in 3-D; 16 with --frames",
    help="Cells along a patch's side.",
)
@option("--levels", type=click.IntRange(1, 8), default=3, help="Grid levels, each twice as fine.")
@option(
    "--reynolds",
    metavar="RE|LOW:HIGH",
    show_default="20; 70:180 with --frames",
    help="The Reynolds number, on a length of 0.5, or with --frames on the body's frontal size. "
    "With a range, each flow has its own, and it becomes an input of the model.",
)
@option(
    "--shapes",
    metavar="LIST",
    show_default="circle,ellipse,box; also polygon with --frames",
    help="Any of circle, ellipse, box, polygon and naca, with commas.",
)
@option(
    "--geometry",
    type=PATH,
    help="A file or a folder of your own obstacles. Without counts, each file gives one flow.",
)
@option("--seed", type=_COUNT, default=0, help="The seed for obstacles and Reynolds numbers.")
@option("--ranks", type=click.IntRange(min=1), help="Launch this many local ranks.")
def generate(data: Path, shapes: str | None, geometry: Path | None, **flags: Any) -> None:
    """Simulate steady flows or vortex shedding past obstacles, random or your own.

    Repeating the command completes or extends the set in DATA.
    """
    if shapes is not None and geometry is not None:
        raise InputError("--shapes and --geometry both say what the obstacles are. Give one.")
    frames, time_step, dim = flags["frames"], flags["time_step"], flags["dim"]
    is_steady = frames is None
    if is_steady and time_step is not None:
        raise InputError("--time_step is the time between frames. Give --frames too.")
    usual_reynolds = "20" if is_steady else _TRAJECTORY_REYNOLDS
    reynolds = _reynolds(usual_reynolds if flags["reynolds"] is None else flags["reynolds"])
    launch_if_asked(flags["ranks"])

    from hpc_train.distributed.world import connect
    from hpc_train.generation import generate as flows
    from hpc_train.geometry.bluff_bodies import BLUFF_KINDS
    from hpc_train.geometry.random_shapes import DEFAULT_KINDS

    asked = {"train": flags["train"], "validation": flags["val"], "test": flags["test"]}
    counts = {split: count for split, count in asked.items() if count is not None}
    usual_kinds = DEFAULT_KINDS if is_steady else BLUFF_KINDS
    kinds = usual_kinds if shapes is None else shapes.lower().replace(",", " ").split()
    patch = flags["patch"] or (_DEFAULT_PATCH[dim] if is_steady else _TRAJECTORY_PATCH)
    distinct = tuple(dict.fromkeys(kinds))
    shared = (patch, flags["levels"], reynolds, flags["seed"], dim, distinct, geometry)
    if is_steady:
        recipe, usual_counts = flows.Recipe(*shared), _DEFAULT_COUNTS
    else:
        time_step = _TIME_STEP if time_step is None else time_step
        recipe = flows.TrajectoryRecipe(*shared, frames=frames, time_step=time_step)
        usual_counts = _TRAJECTORY_COUNTS
    flows.generate(data, counts if geometry else usual_counts | counts, recipe, connect())


def _reynolds(text: str) -> tuple[float, float]:
    try:
        limits = [float(part) for part in text.split(":")]
    except ValueError:
        limits = []
    if len(limits) not in (1, 2) or limits[0] > limits[-1]:
        raise InputError(f"--reynolds is '{text}'. Give a number, or a rising range such as 10:40.")
    return limits[0], limits[-1]


@click.command("validate-solver")
@option("--quick", is_flag=True, help="Use coarse grids, which take only seconds.")
def validate_solver(quick: bool) -> None:
    """Check the flow solver against published and exact values.

    Prints a Markdown table, and exits with 1 if a tolerance is missed.
    """
    from hpc_train.solvers.lbm import validation
    from hpc_train.solvers.lbm.check import Check

    say("| Case | Quantity | Result | Reference | Error | Tolerance | Verdict |")
    say("|---" * 7 + "|")
    checks: list[Check] = []
    for case in validation.CASES:
        for check in case(quick):
            name = "" if checks and checks[-1].case == check.case else check.case
            figures = _figures(check.value, check.bounds, check.error, check.tolerance)
            cells = [name, check.quantity, *figures, "ok" if check.passed else "MISSED"]
            say(f"| {' | '.join(cells)} |")
            checks.append(check)
    if missed := [f"{check.quantity} ({check.case})" for check in checks if not check.passed]:
        raise RunError(f"The solver misses its tolerance for: {'; '.join(missed)}.")
    say(f"\nAll {len(checks)} checks pass.")


def _figures(value: float, bounds: tuple[float, ...], error: float, tolerance: float) -> list[str]:
    if not any(bounds):
        return [f"{value:.1e}", "0", "", f"{tolerance:.1e}"]
    reference = " to ".join(f"{bound:.5g}" for bound in bounds)
    return [f"{value:.5g}", reference, f"{100 * error:.2g}%", f"{tolerance:.0%}"]
