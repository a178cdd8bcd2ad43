"""Comparing our integral of the wall loads with the coefficients that OpenFOAM wrote."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.datasets.openfoam.solver_output import read_histories
from hpc_train.geometry.loads import WALL_PRESSURE, Reference
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.mesh_shots.openfoam_geometry import FoamGeometry
from hpc_train.importers.sources import SourceError

# Shares of the whole force. A derived shear stress depends on the solver's gradient scheme.
_TOLERANCE, _DERIVED_TOLERANCE = 1e-3, 2e-2


class ForceCheck:
    """For one function of a case, at the `times` that are imported. `reference` is its own."""

    def __init__(
        self,
        foam: FoamCase,
        times: Sequence[str | None],
        function: str,
        reference: Reference,
        geometry: FoamGeometry,
    ) -> None:
        self._folder, self._function, self._count = foam.folder, function, len(times)
        self._reference, self._geometry = reference, geometry
        found = read_histories(foam.folder, function, times)
        self._histories = {t: own for t, own in found.items() if {"Cd", "Cl"} <= own.row.keys()}
        # A force that swings may pass through 0. Its usual size is then the measure of an error.
        sizes = [np.hypot(own.row["Cd"], own.row["Cl"]) for own in self._histories.values()]
        self._size = float(np.median(sizes)) if sizes else 0.0
        control = foam.dictionary("system/controlDict")
        is_binary = control.word("writeFormat") == "binary"
        self._digits = 15 if is_binary else control.number("writePrecision") or 6

    def add_notes(self, case: MeshCase) -> None:
        if "Cd" not in self._loads(case) or not self._histories:
            case.notes.append(
                f"Its forces are not checked against {self._function}, for lack of values."
            )
            return
        if len(self._histories) < self._count:
            case.notes.append(f"Its forces are checked only at the times in {self._function}.")
        axis = next(iter(self._histories.values())).header.get("pitchAxis", np.zeros(0))
        own_axis = self._reference.pitch_axis
        if axis.shape == (3,) and np.dot(self._geometry.vector(axis), own_axis) < 0:
            case.notes.append(
                "Cm is about the pitchAxis in controlDict. The solver used the opposite axis, so "
                "its CmPitch has the other sign."
            )

    def check(self, case: MeshCase, time: str | None) -> dict[str, float]:
        """Sets `case.force_error`, and raises if the two disagree.

        Returns the solver's coefficients, if it wrote them at all times.
        """
        ours, history = self._loads(case), self._histories.get(time)
        # The check of its fields names the cause of a force that is not finite.
        if not history or not np.isfinite(ours.get("Cd", np.nan)):
            return {}
        theirs = history.row
        size = max(self._size, float(np.hypot(theirs["Cd"], theirs["Cl"])))
        error = float(np.hypot(ours["Cd"] - theirs["Cd"], ours["Cl"] - theirs["Cl"]))
        is_derived = "shear" in case.attributes
        allowed = (_DERIVED_TOLERANCE if is_derived else _TOLERANCE) * size
        if not error <= allowed + self._rounding(case):
            causes = (
                "The shear stress was derived, so write the solver's own with `-postProcess -func "
                "wallShearStress`. Or else"
                if is_derived
                else "Either the case was changed after the run, or"
            )
            raise SourceError(
                f"its wall loads at time {time} give Cd {ours['Cd']:.6g} and Cl {ours['Cl']:.6g}, "
                f"but {history.path.relative_to(self._folder)} has {theirs['Cd']:.6g} and "
                f"{theirs['Cl']:.6g}. {causes} the fields and that table are from different runs. "
                "Solve it again, or remove the table to import it unchecked."
            )
        case.force_error = error / size if size else 0.0
        is_complete = len(self._histories) == self._count
        return {"solver_Cd": theirs["Cd"], "solver_Cl": theirs["Cl"]} if is_complete else {}

    def _loads(self, case: MeshCase) -> dict[str, float]:
        return replace(case.shot, reference=self._reference).loads()

    def _rounding(self, case: MeshCase) -> float:
        """How far the digits of a pressure that is written as text can move a coefficient."""
        reference = self._reference
        assert reference.dynamic_pressure and reference.area
        total = np.abs(case.shot.face_fields[WALL_PRESSURE]) @ case.shot.wall.force_areas
        unit = reference.dynamic_pressure * reference.area
        return float(5 * 10.0**-self._digits * total / unit)
