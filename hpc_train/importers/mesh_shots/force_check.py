"""Comparing our integral of the wall loads with the coefficients that OpenFOAM wrote."""

from dataclasses import replace

import numpy as np

from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.datasets.openfoam.solver_output import read_history
from hpc_train.geometry.loads import WALL_PRESSURE, Reference
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.mesh_shots.openfoam_geometry import FoamGeometry
from hpc_train.importers.sources import SourceError

# Shares of the whole force. A derived shear stress depends on the solver's gradient scheme.
_TOLERANCE, _DERIVED_TOLERANCE = 1e-3, 2e-2


def check_forces(
    case: MeshCase, foam: FoamCase, function: str, reference: Reference, geometry: FoamGeometry
) -> None:
    """Sets `case.force_error`, and raises if the two disagree. `reference` is the function's."""
    ours = replace(case.shot, reference=reference).loads()
    history = read_history(foam.folder, function, foam.time)
    if "Cd" not in ours or not history or not {"Cd", "Cl"} <= history.row.keys():
        case.notes.append(f"Its forces are not checked against {function}, for lack of values.")
        return
    if not np.isfinite(ours["Cd"]):  # The check of its fields names the cause.
        return
    theirs = history.row
    size = float(np.hypot(theirs["Cd"], theirs["Cl"]))
    error = float(np.hypot(ours["Cd"] - theirs["Cd"], ours["Cl"] - theirs["Cl"]))
    is_derived = "shear" in case.attributes
    allowed = (_DERIVED_TOLERANCE if is_derived else _TOLERANCE) * size
    if not error <= allowed + _rounding(case, foam, reference):
        causes = (
            "The shear stress was derived, so write the solver's own with `-postProcess -func "
            "wallShearStress`. Or else"
            if is_derived
            else "Either the case was changed after the run, or"
        )
        raise SourceError(
            f"its wall loads at time {foam.time} give Cd {ours['Cd']:.6g} and Cl {ours['Cl']:.6g}, "
            f"but {history.path.relative_to(foam.folder)} has {theirs['Cd']:.6g} and "
            f"{theirs['Cl']:.6g}. {causes} the fields and that table are from different runs. "
            "Solve it again, or remove the table to import it unchecked."
        )
    case.force_error = error / size if size else 0.0
    case.attributes |= {"solver_Cd": theirs["Cd"], "solver_Cl": theirs["Cl"]}
    axis = history.header.get("pitchAxis", np.zeros(0))
    if axis.shape == (3,) and np.dot(geometry.vector(axis), reference.pitch_axis) < 0:
        case.notes.append(
            "Cm is about the pitchAxis in controlDict. The solver used the opposite axis, so its "
            "CmPitch has the other sign."
        )


def _rounding(case: MeshCase, foam: FoamCase, reference: Reference) -> float:
    """How far the digits of a pressure that is written as text can move a coefficient."""
    control = foam.dictionary("system/controlDict")
    digits = (
        15 if control.word("writeFormat") == "binary" else control.number("writePrecision") or 6
    )
    assert reference.dynamic_pressure and reference.area
    total = np.abs(case.shot.face_fields[WALL_PRESSURE]) @ case.shot.wall.force_areas
    return float(5 * 10.0**-digits * total / (reference.dynamic_pressure * reference.area))
