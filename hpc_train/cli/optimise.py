"""The `optimise` command."""

import copy
import math
from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import PATH, importing_torch, model_options, option
from hpc_train.cli.trained import inference_options, parse_conditions, parse_position
from hpc_train.config.jobfile import read_yaml
from hpc_train.distributed.launch import detect_launch
from hpc_train.distributed.stop_signals import catch_signals
from hpc_train.problems.conditions.values import Sweep
from hpc_train.util.errors import InputError, RunError

_FREE = ("area", "volume", "chord", "angle", "position")
_FOR_SOLVER = ("tolerance", "max_solver_runs", "parallel", "train_steps")


@click.command()
@click.argument("run", type=PATH)
@click.argument("shape", type=PATH)
@option("--out", required=True, type=PATH, metavar="DIR", help="The folder to write to.")
@option("--maximise", "--maximize", multiple=True, metavar="EXPRESSION", help="Such as Cl/Cd.")
@option("--minimise", "--minimize", multiple=True, metavar="EXPRESSION", help="Such as Cd.")
@option(
    "--constraint",
    multiple=True,
    metavar="RELATION",
    help="Such as 'Cl>=0.4', 'thickness>=0.1' or 'area>=90%', where % is of the start's value. It "
    "can be repeated.",
)
@option(
    "--fixed",
    multiple=True,
    metavar="REGION",
    help="A part that does not move, in the file's coordinates, such as 'x<0.2' or "
    "'0.3<x<0.6,y<0'. It can be repeated.",
)
@option(
    "--free",
    multiple=True,
    metavar="NAMES",
    help=f"What may change, of {', '.join(_FREE)}. By default all of these are held. The last "
    "three must have varied in training.",
)
@option(
    "--symmetric",
    multiple=True,
    type=click.Choice(["y", "z"]),
    help="Deform both sides alike, along this axis.",
)
@option("--set", "settings", multiple=True, metavar="NAME=VALUES", help="As for predict.")
@option("--angle", metavar="VALUES", help="The angle of attack, as for predict.")
@option("--reynolds", metavar="VALUES", help="As for predict.")
@option(
    "--conditions",
    type=PATH,
    metavar="FILE.csv",
    help="A table of conditions as for predict. It may have a column weight.",
)
@option("--chord", type=click.FloatRange(0, min_open=True), help="As for predict.")
@option("--position", metavar="X,Y", help="As for predict.")
@option("--reference", metavar="NAME=VALUE,...", help="As for predict.")
@option(
    "--degree",
    type=click.IntRange(1, 12),
    default=6,
    show_default=True,
    help="Of the deformation's polynomials along x. A higher one allows finer changes.",
)
@option(
    "--explore",
    is_flag=True,
    help="Allow any smooth deformation, and not only blends of the training shapes. The model is "
    "often wrong on those, so use it with --solver.",
)
@option(
    "--max_unfamiliarity",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=1.0,
    show_default=True,
    help="How far from the training shapes a search may go. At 1, predict begins to warn.",
)
@option(
    "--max_iterations",
    type=click.IntRange(1, 10_000),
    default=100,
    show_default=True,
    help="Of each search on the model.",
)
@option(
    "--solver",
    type=PATH,
    metavar="JOB.yaml",
    help="A job file with a `solver` section, as for `study active`. The solver then checks each "
    "optimum, and the model trains on, until the two agree.",
)
@option(
    "--tolerance",
    metavar="SHARE",
    help="How near the model must come to the solver, as 0.02 or 2%.  [default: 1%]",
)
@option(
    "--max_solver_runs",
    type=click.IntRange(1, 10_000),
    help="With those of the starting shape.  [default: 6 for each condition]",
)
@option("--parallel", type=click.IntRange(1), help="Conditions to solve at a time.  [default: 1]")
@option(
    "--train_steps",
    type=click.IntRange(1, 10**9),
    help="Of the training after each check.  [default: 600]",
)
@option("--data_dir", type=PATH, help="The run's data set, if it has been moved.")
@model_options(("device", "trust_code"), with_defaults=False)
def optimise(run: Path, shape: Path, out: Path, **flags: Any) -> None:
    """Deform a shape to improve its predicted loads.

    RUN is a run on steady meshes, an ensemble or a campaign. SHAPE is an airfoil (.dat), a polygon
    (.csv) or a surface (.stl). DIR gets the best shape, history.csv and report.html.

    An expression has loads such as Cd, Cl, Cm and force_x, or sizes such as area, volume and
    thickness. At several conditions, the objective is their weighted mean, and each constraint
    holds at all of them.

    The exit status is 1 if the constraints cannot be met, the search does not converge, or the
    solver does not come to agree. After a kill, the same command goes on.
    """
    if detect_launch().rank:
        return
    if len(objectives := [*flags["maximise"], *flags["minimise"]]) != 1:
        raise InputError("Give one objective, as in --maximise Cl/Cd or --minimise Cd.")
    free = tuple(name for text in flags["free"] for name in text.replace(",", " ").split())
    if unknown := [name for name in free if name not in _FREE]:
        raise InputError(f"--free: '{unknown[0]}' is none of {', '.join(_FREE)}.")
    for name in ("chord", "max_unfamiliarity"):
        if not math.isfinite(flags[name] or 0):
            raise InputError(f"--{name} must be a finite number.")
    options = inference_options({name: flags[name] for name in ("device", "trust_code")})
    single, sweep = parse_conditions(flags["settings"], flags)
    lists = {name: [value] for name, value in single.items()} | dict(sweep.lists if sweep else {})

    from hpc_train.design.optimise.request import OptimiseRequest
    from hpc_train.geometry.canvas import Pose

    request = OptimiseRequest(
        run.absolute(),
        shape,
        out,
        objectives[0],
        sign=1 if flags["maximise"] else -1,
        sweep=Sweep(lists, flags["conditions"]),
        pose=Pose(None, flags["chord"], parse_position(flags["position"])),
        constraints=flags["constraint"],
        free=free,
        loop=_loop(flags),
        device=options.device,
        trust_code=options.trust_code,
        **{
            name: flags[name]
            for name in (
                "reference",
                "fixed",
                "symmetric",
                "degree",
                "max_unfamiliarity",
                "max_iterations",
                "explore",
                "data_dir",
            )
        },
    )
    catch_signals(for_good=True)
    with importing_torch():
        from hpc_train.design.optimise.command import optimise as run_request
        from hpc_train.report.writing import write_report

    record = run_request(request)
    write_report([out])
    if not record.is_success:
        raise RunError(f"The optimisation has not succeeded. {record.verdict}")


optimize = copy.copy(optimise)
optimize.name, optimize.hidden = "optimize", True


def _loop(flags: dict[str, Any]) -> Any:
    from hpc_train.design.optimise.request import Loop
    from hpc_train.design.solving import SolverSettings

    given = {name: flags[name] for name in _FOR_SOLVER if flags[name] is not None}
    if not (job := flags["solver"]):
        if given:
            raise InputError(f"--{next(iter(given))} needs --solver.")
        return None
    if (section := read_yaml(job).get("solver")) is None:
        raise InputError(f"{job} has no `solver` section. It needs `run` and `format` there.")
    if text := given.get("tolerance"):
        try:
            given["tolerance"] = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            given["tolerance"] = math.nan
    if "tolerance" in given and not 0 < (given["tolerance"] or 0) < 1:
        raise InputError(f"--tolerance is a share such as 0.02 or 2%, and not '{text}'.")
    return Loop(SolverSettings.read(section, job.parent), **given)
