"""The commands that use a trained run: `report`, `predict`, `export` and `embed`."""

import math
import re
from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import PATH, CommandWithSplits, model_options, option, parse_splits
from hpc_train.distributed.launch import detect_launch
from hpc_train.problems.conditions.values import (
    ANGLE,
    REYNOLDS,
    Sweep,
    flag_of,
    is_single,
    parse_values,
)
from hpc_train.runs.options import Options, parse_options
from hpc_train.studies.study import Study, is_study
from hpc_train.util.errors import InputError
from hpc_train.util.extras import require

_POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@option("--out", type=PATH, help="The HTML file; by default RUN/report.html or ./report.html.")
@option("--figures", type=PATH, help="A folder in which to save each figure as PNG and PDF.")
@option("--scores", type=PATH, help="A .csv file for the scores of each sample.")
def report(
    runs: tuple[Path, ...], out: Path | None, figures: Path | None, scores: Path | None
) -> None:
    """Write one HTML page on a run, several runs, or a study.

    It needs only the result files, and works while a run is going.
    """
    if detect_launch().rank:
        return
    from hpc_train.report.writing import write_report

    write_report(runs, out, figures, scores)


@click.command()
@click.argument("run", type=PATH)
@click.argument("source", metavar="INPUT", type=PATH)
@option(
    "--out",
    required=True,
    type=PATH,
    help="The file to write: .nc (NetCDF); for a flow also .vti or .vtk (ParaView), .png, or "
    ".csv for its targets of one number. For your own task: .csv. On meshes: .csv, .vtu, or "
    "foam for a time folder in each case. For "
    "flow in time: .nc, .pvd (a series for ParaView), or on meshes .csv. For a sweep, .csv or "
    ".png gives a polar as both, and any other format one file for each condition.",
)
@option(
    "--start",
    metavar="K",
    help="For flow in time: the first predicted frame, counted from 0; or end, to go on after the "
    "last stored one. [default: as early as possible]",
)
@option(
    "--steps",
    type=click.IntRange(1, 10**7),
    metavar="N",
    help="For flow in time: how many frames to predict. [default: up to the last stored one, or "
    "else as many as in training]",
)
@option("--parameters", type=PATH, metavar="FILE.csv", help="On meshes: each case's inputs.")
@option(
    "--reference",
    metavar="NAME=VALUE,...",
    help="On meshes: the values for coefficients, as for import. [default: the case's own, else "
    "those in training]",
)
@option("--walls", metavar="NAMES", help="On meshes: the wall patches. [default: as in training]")
@option("--reynolds", metavar="VALUES", help="For a run that has the Reynolds number as an input.")
@option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUES",
    help="The value of an input of one number. It can be repeated.",
)
@option(
    "--angle",
    metavar="VALUES",
    help="The angle of attack, in degrees. It turns an outline nose up, or the inflow if the "
    "training shots did, and sets any input that is this angle.",
)
@option(
    "--conditions",
    type=PATH,
    metavar="FILE.csv",
    help="A sweep as a table: one row for each condition, with the columns angle, Re or any input.",
)
@option("--chord", type=_POSITIVE, help="An outline's length along x, before it is turned.")
@option("--position", metavar="X,Y[,Z]", help="Where the middle of an outline is placed.")
@option("--span", type=_POSITIVE, help="A 3-D outline's length along z; by default 1.2 chords.")
@option(
    "--grid",
    metavar="NXxNY[xNZ]",
    help="For steady flow on grids: answer on this finer or coarser grid of the run's "
    "domain, such as 256x256. [default: a shot's own grid, or else the run's]",
)
@option("--refine", is_flag=True, help="Run the solver to convergence from the prediction.")
@model_options(("load_nth_state_file", "device", "trust_code"), with_defaults=False)
def predict(run: Path, source: Path, out: Path, settings: tuple[str, ...], **flags: Any) -> None:
    """Predict for new inputs, with a run or an ensemble.

    For a flow, INPUT is a shot, a NumPy mask, a black-and-white image, a polygon (.csv), an
    airfoil (.dat), either of these as .txt, or a folder of such files. Of a folder, the bad files
    are named and the others predicted; the exit status is then 1.

    For a run on meshes, INPUT is an OpenFOAM case, a mesh shot, a mesh file, an STL file, an
    outline, or a folder of these. They need not be solved.

    For flow in time, INPUT is a trajectory, a file of many, or a folder. It needs only the frames
    that the model starts from. A rollout that blows up keeps its earlier frames, and the exit
    status is 1.

    For your own task, INPUT is an .npz, NetCDF or CSV file that holds the inputs by name.

    VALUES are one number, a list such as 50,100,200, or a range FIRST:LAST:STEP such as -4:12:1,
    which includes its end. Lists, ranges and --conditions make a sweep over all their combinations.
    """
    start, steps = _start(flags.pop("start")), flags.pop("steps")
    grid = _grid(flags.pop("grid"))
    options = inference_options(flags)
    for name in ("chord", "span"):  # click accepts nan and inf.
        _number(f"--{name}", str(flags[name] or 0))
    values, sweep = parse_conditions(settings, flags)
    angle, reynolds = values.pop(ANGLE, None), values.pop(REYNOLDS, None)
    middle = parse_position(flags["position"])

    from hpc_train.geometry.canvas import Pose
    from hpc_train.problems.predictor import PredictRequest
    from hpc_train.serving.predict import predict as run_request

    pose = Pose(angle, flags["chord"], middle, flags["span"])
    others = {name: flags[name] for name in ("refine", "parameters", "reference", "walls")}
    others |= {"start": start, "steps": steps, "grid": grid}
    request = PredictRequest(source, out, values, reynolds, pose, **others)
    epoch = options.load_nth_state_file
    run_request(run, request, epoch, options.device, options.trust_code, sweep)


@click.command()
@click.argument("run", type=PATH)
@option(
    "--out",
    type=PATH,
    required=True,
    help="The file to write: FILE.onnx for ONNX Runtime, or FILE.pt2 for torch.export.load.",
)
@option(
    "--case",
    type=PATH,
    help="For flow in time on meshes: the trajectory or OpenFOAM case whose mesh the file is for.",
)
@option(
    "--grid",
    metavar="NXxNY[xNZ]",
    help="For steady flow on grids: the file works on this finer or coarser grid of the run's "
    "domain, such as 256x256. [default: the run's]",
)
@model_options(("load_nth_state_file", "trust_code"), with_defaults=False)
def export(run: Path, out: Path, case: Path | None, **flags: Any) -> None:
    """Write a model that runs without this package.

    RUN is a run's folder or an ensemble's. A flow model takes and returns (batch, field, y, x) in
    physical units. The model of your own task has a tensor for each input and each target. A
    model on meshes takes one case's points, wall faces and parameters. A model of flow in time
    makes one step. The file is checked against the run before it is kept.
    """
    grid, options = _grid(flags.pop("grid")), inference_options(flags)
    run, out = run.absolute(), out.absolute()
    if out.is_dir():
        raise InputError(f"--out: {out} is a folder. Name a file, such as {out / 'model.onnx'}.")
    if out.suffix.lower() not in (".onnx", ".pt2"):
        raise InputError(f"--out must end in .onnx or .pt2, and is {out.name}.")
    if out.suffix.lower() == ".onnx":
        require("onnx", "Export to ONNX", "onnx", "onnxscript", "onnxruntime")
    if is_study(run):
        Study.read(run).ensemble()  # Refuse any other study before the slow imports.

    from hpc_train.serving.export import export_run

    export_run(run, out, options.load_nth_state_file, options.trust_code, case, grid)


@click.command(cls=CommandWithSplits)
@click.argument("run", type=PATH)
@option(
    "--out",
    "--out_dir",
    type=PATH,
    help="A folder, by default RUN/embedding; or a .nc or .png file, with the other beside it.",
)
@option("--splits", default="", help="Any of train, validation, test; by default all.")
@option(
    "--color",
    "--color_by",
    help="Colour by rel_error (the default), split, solid_fraction, or a parameter such as Re.",
)
@option("--layer", help="The module whose output is read; by default the bottleneck.")
@option(
    "--perplexity",
    default=30.0,
    show_default=True,
    help="About how many neighbours of a sample t-SNE keeps close. It is lowered for small sets.",
)
@option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The random seed of t-SNE.")
@model_options(("data_dir", "load_nth_state_file", "device", "trust_code"), with_defaults=False)
def embed(run: Path, out: Path | None, splits: str, perplexity: float, **flags: Any) -> None:
    """Map a flow data set's latent features by PCA and t-SNE.

    Writes a NetCDF file, and a picture coloured by error or by a parameter.
    """
    options = inference_options(flags)
    names = parse_splits("" if splits == "all" else splits)
    if not 1 <= perplexity < math.inf:
        raise InputError(f"--perplexity must be a number from 1 up, and is {perplexity:g}.")
    require("embed", "embed", "sklearn")

    from hpc_train.distributed.communicator import SerialCommunicator
    from hpc_train.distributed.placement import claim_device
    from hpc_train.runs.trained import load_run
    from hpc_train.serving.embed import embed_run

    device = claim_device(options.device, SerialCommunicator())
    changes = {"data_dir": flags["data_dir"], "trust_code": options.trust_code}
    embed_run(
        load_run(run, options.load_nth_state_file, device, **changes),
        splits=list(names),
        out=out,
        colour=flags["color"],
        layer=flags["layer"],
        perplexity=perplexity,
        seed=flags["seed"],
    )


def inference_options(flags: dict[str, Any]) -> Options:
    given = {name: value for name, value in flags.items() if name in Options.model_fields}
    return parse_options(given | {"inference_mode": True})


def parse_conditions(
    settings: tuple[str, ...], flags: dict[str, Any]
) -> tuple[dict[str, float], Sweep | None]:
    """The values that are one number each, and the sweep that any others make."""
    given = {ANGLE: flags["angle"], REYNOLDS: flags["reynolds"]}
    for name, equals, text in (setting.partition("=") for setting in settings):
        if not equals or name.strip() in given:
            raise InputError(f"--set {name}: give each input once, as NAME=VALUE.")
        given[name.strip()] = text
    found = {n: parse_values(flag_of(n), text) for n, text in given.items() if text is not None}
    single = {name: own[0] for name, own in found.items() if is_single(given[name])}
    if single.get(REYNOLDS, 1) <= 0:
        raise InputError(f"--reynolds must be above 0, and is {single[REYNOLDS]:g}.")
    sweep = Sweep({n: own for n, own in found.items() if n not in single}, flags["conditions"])
    sweep.conditions()  # Refuse too many before the slow imports.
    return single, sweep if sweep.lists or sweep.table else None


def parse_position(text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    middle = tuple(_number("--position", part) for part in text.split(","))
    if len(middle) not in (2, 3):
        raise InputError(f"--position is X,Y or X,Y,Z, and not '{text}'.")
    return middle


def _grid(text: str | None) -> tuple[int, ...] | None:
    """The user gives x first, and the arrays have it last."""
    if text is None:
        return None
    sides = [side.strip() for side in re.split("[x,]", text.lower())]
    if len(sides) not in (2, 3) or not all(side.isdecimal() and len(side) < 10 for side in sides):
        raise InputError(
            f"--grid is the cells along x, y and perhaps z, such as 256x128, and not '{text}'."
        )
    return tuple(map(int, reversed(sides)))


def _start(text: str | None) -> int | str | None:
    if text is None or text.lower() == "end":
        return text and text.lower()
    if not text.isdecimal():
        raise InputError(f"--start is a frame's number, from 0, or the word end, and not '{text}'.")
    return int(text)


def _number(flag: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 1e30:
        raise InputError(f"{flag}: '{text}' is not a finite number.")
    return number
