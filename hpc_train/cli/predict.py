"""The `predict` command."""

import math
from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import PATH, model_options, option
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import InputError

_POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command()
@click.argument("run", type=PATH)
@click.argument("source", metavar="INPUT", type=PATH)
@option(
    "--out",
    required=True,
    type=PATH,
    help="The file to write: .nc (NetCDF); for a flow also .vti or .vtk (ParaView) or .png, and "
    "for your own task .csv.",
)
@option("--reynolds", type=_POSITIVE, help="For a run that has the Reynolds number as an input.")
@option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="The value of an input of one number. It can be repeated.",
)
@option("--angle", type=float, help="The angle of attack of an outline, in degrees, nose up.")
@option("--chord", type=_POSITIVE, help="An outline's length along x, before it is turned.")
@option("--position", metavar="X,Y[,Z]", help="Where the middle of an outline is placed.")
@option(
    "--span", type=_POSITIVE, help="In 3-D, an outline's length along z; by default 1.2 chords."
)
@option("--refine", is_flag=True, help="Run the solver to convergence from the prediction.")
@model_options(("load_nth_state_file", "device", "trust_code"), with_defaults=False)
def predict(
    run: Path,
    source: Path,
    out: Path,
    reynolds: float | None,
    settings: tuple[str, ...],
    angle: float | None,
    chord: float | None,
    position: str | None,
    span: float | None,
    refine: bool,
    **flags: Any,
) -> None:
    """Predict for new inputs, with a run or an ensemble.

    For a flow, INPUT is a shot, a NumPy mask, a black-and-white image, a polygon (.csv), an
    airfoil (.dat), either of these as .txt, or a folder of such files. Of a folder, the bad files
    are named and the others predicted; the exit status is then 1.

    For your own task, INPUT is an .npz, NetCDF or CSV file that holds the inputs by name.
    """
    options = parse_options(flags | {"inference_mode": True})
    numbers = {"reynolds": reynolds, "angle": angle, "chord": chord, "span": span}
    for name, number in numbers.items():
        _number(f"--{name}", str(number or 0))
    values = {}
    for name, equals, text in (setting.partition("=") for setting in settings):
        if not equals or name.strip() in values:
            raise InputError(f"--set {name}: give each input once, as NAME=VALUE.")
        values[name.strip()] = _number(f"--set {name}", text)
    middle = None
    if position is not None:
        middle = tuple(_number("--position", part) for part in position.split(","))
        if len(middle) not in (2, 3):
            raise InputError(f"--position is X,Y or X,Y,Z, and not '{position}'.")

    from hpc_train.geometry.canvas import Pose
    from hpc_train.problems.predictor import PredictRequest
    from hpc_train.serving.predict import predict as run_request

    pose = Pose(angle, chord, middle, span)
    request = PredictRequest(source, out, values, reynolds, pose, refine)
    run_request(run, request, options.load_nth_state_file, options.device, options.trust_code)


def _number(flag: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 1e30:
        raise InputError(f"{flag}: '{text}' is not a finite number.")
    return number
