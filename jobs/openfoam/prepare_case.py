"""Prepares one unsolved OpenFOAM case in a folder that holds a parameters.json.

    echo '{"Re": 100, "alpha": 4, "thickness": 0.12, "camber": 0.02}' > parameters.json
    python prepare_case.py airfoil
    simpleFoam > log.simpleFoam

The family `outline` meshes the airfoil in the folder's shape.dat, and needs only Re and alpha.
So does `airfoil` in a folder that has a shape.dat.

The inflow is 1 along x and the body's length is 1, so the viscosity is 1 / Re. The flow is laminar.
"""

import argparse
import json
import math
from pathlib import Path
from string import Template

import airfoil
import cylinder
import ellipsoid
import outline
import tandem
from polymesh import Block, write_mesh

FAMILIES = {"airfoil": airfoil, "tandem": tandem, "ellipsoid": ellipsoid, "cylinder": cylinder}
TEMPLATE = Path(__file__).resolve().parent / "template"
UNSTEADY_TEMPLATE = TEMPLATE.with_name("template_unsteady")  # Its files replace the template's.


def solver_of(family: str) -> str:
    return getattr(FAMILIES[family], "SOLVER", "simpleFoam")


def start_velocity(family: str, blocks: list[Block]) -> str:
    """Returns the internalField of U: the family's own start, or else the inflow."""
    if not hasattr(FAMILIES[family], "start_velocity"):
        return "uniform (1 0 0)"
    rows = []
    for block in blocks:
        edges = (block.points[1:] + block.points[:-1]) / 2
        velocity = FAMILIES[family].start_velocity((edges[:, 1:] + edges[:, :-1]).ravel() / 2)
        rows += [f"({value.real:.8g} {value.imag:.8g} 0)" for value in velocity]
    return "\n".join([f"nonuniform List<vector> {len(rows)}", "(", *rows, ")"])


def read_parameters(path: Path, names: list[str], has_outline: bool = False) -> dict[str, float]:
    try:
        parameters = json.loads(path.read_bytes(), parse_int=float)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(parameters, dict) or set(parameters) != set(names):
        why = f" The shape comes from {outline.FILE}." if has_outline else ""
        raise ValueError(f"{path} must hold exactly these parameters: {', '.join(names)}.{why}")
    for name, value in parameters.items():
        if not isinstance(value, float) or not math.isfinite(value):
            raise ValueError(f"{name} in {path} must be a number, but is {json.dumps(value)}.")
    return parameters


def prepare(family: str, case: Path, refine: int = 1) -> None:
    """Writes the mesh, the initial fields and the dictionaries for `case`/parameters.json."""
    shapes, drawn = FAMILIES.get(family), {}
    if family == "outline" or (family == "airfoil" and (case / outline.FILE).exists()):
        family, shapes, drawn = "airfoil", outline, {"path": case / outline.FILE}
    parameters = read_parameters(case / "parameters.json", list(shapes.RANGES), bool(drawn))
    for name, (low, high) in shapes.LIMITS.items():
        if not low <= parameters[name] <= high:
            raise ValueError(f"{name} is {parameters[name]:g}, but must be from {low} to {high}.")
    if refine < 1:
        raise ValueError("--refine must be at least 1.")
    if solution := next(case.glob("[1-9]*/U"), None):
        raise ValueError(
            f"{solution.parent} holds a solution, which would not belong to a new mesh. "
            "Remove it, or prepare the case in another folder."
        )
    blocks = shapes.mesh(**parameters, **drawn, refine=refine)
    write_mesh(blocks, case / "constant" / "polyMesh")

    walls = list(dict.fromkeys(block.wall for block in blocks if block.wall))
    values = {
        "viscosity": 1 / parameters["Re"],
        "reference_area": shapes.REFERENCE_AREA,
        "walls": " ".join(walls),
        "wall_pattern": "|".join(walls),
        "time_step": 0.05 / refine,  # These two are for pimpleFoam.
        "frame_steps": 7 * refine,
        "start_velocity": start_velocity(family, blocks),
    }
    sources = list(TEMPLATE.glob("*/*"))
    if solver_of(family) == "pimpleFoam":
        sources += UNSTEADY_TEMPLATE.glob("*/*")
    for source in sources:
        target = case / source.parent.name / source.name
        target.parent.mkdir(exist_ok=True)
        target.write_text(Template(source.read_text()).substitute(values))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("family", choices=[*FAMILIES, "outline"])
    parser.add_argument("case", type=Path, nargs="?", default=Path(), help="default: this folder")
    parser.add_argument("--refine", type=int, default=1, help="split each cell edge into this many")
    arguments = parser.parse_args()
    try:
        prepare(arguments.family, arguments.case, arguments.refine)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
