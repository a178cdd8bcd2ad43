"""A case's row in the table of parameters: its inputs, its results and its reference values."""

import math

from hpc_train.datasets.meshes.reader import GEOMETRY
from hpc_train.importers.conventions import with_usual_names
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.meshes.parameters import case_parameters, is_result
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import SourceError
from hpc_train.util.errors import suggest


def row_of(case: str, settings: Settings) -> dict[str, float]:
    row = with_usual_names(case_parameters(settings.parameters, case))
    return {name: float(value) for name, value in row.items()}


def add_row(case: MeshCase, settings: Settings) -> None:
    """The table's numbers win over those of the same name that the case states."""
    shot = case.shot
    for name, value in row_of(case.name, settings).items():
        if name in (*GEOMETRY, *shot.point_fields, *shot.face_fields):
            raise SourceError(f"{name} is in the shot, and a column of --parameters. Rename one.")
        (shot.results if is_result(name, settings.inputs) else shot.parameters)[name] = value


def stated_values(case: str, settings: Settings) -> dict[str, float]:
    """The values of --reference for a case. Each is a number, a column, or a quotient of those."""
    row, stated = row_of(case, settings), {}
    for name, text in settings.reference.items():
        terms = [_term(term.strip(), row) for term in text.split("/")]
        divisor = math.prod(terms[1:])
        stated[name] = value = terms[0] / divisor if divisor else math.nan
        if not math.isfinite(value) or (value <= 0 and name not in ("pressure", "angle")):
            raise SourceError(f"--reference gives it {name}={value:g}. Give a number above 0.")
    return stated


def _term(text: str, row: dict[str, float]) -> float:
    try:
        return row[text] if text in row else float(text)
    except ValueError:
        raise SourceError(
            f"--reference has '{text}', which is neither a number nor a column of --parameters."
            + suggest(text, row)
        ) from None
