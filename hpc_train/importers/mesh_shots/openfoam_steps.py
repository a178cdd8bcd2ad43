"""Which of an OpenFOAM case's time folders make its trajectory, and reading each of them."""

import re
from pathlib import Path

from hpc_train.datasets.openfoam.case import FoamCase, are_alike
from hpc_train.datasets.openfoam.dictionaries import read_dictionary
from hpc_train.datasets.openfoam.solver_output import end_of_log
from hpc_train.datasets.openfoam.times import (
    TimeFolder,
    new_mesh_between,
    refuse_iterations,
    time_folders,
)
from hpc_train.importers.frames import plan_frames
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import SourceError
from hpc_train.util.errors import InputError

_FLOW = ("U", "p")


class FoamSteps:
    """Listing the folders is quick. `open` reads the mesh, and then `at` gives any step."""

    def __init__(self, case: Path, settings: Settings) -> None:
        refuse_iterations(case)
        self._case, self._settings = case, settings
        self._opened: dict[bool, FoamCase] = {}  # By whether the step is reconstructed.
        self.notes: list[str] = []
        self.warnings: dict[str, str] = {}
        control = read_dictionary(case / "system/controlDict", case)
        if re.search("simpleFoam$", solver := control.word("application"), re.IGNORECASE):
            self.warnings["steady solver"] = (
                f"Its controlDict names {solver}, whose steps are iterations and no times."
            )
        if purged := control.number("purgeWrite"):
            self.notes.append(f"With purgeWrite, the solver kept only its last {purged:g} times.")
        self.folders = self._without_initial(time_folders(case))
        if len(self.folders) > 2:
            *others, last = (set(folder.fields) for folder in self.folders)
            if lacking := set.intersection(*others) - last:
                self._drop_last(f"it lacks {', '.join(sorted(lacking))}")
        self._keep_those_with_the_flow()
        self._plan()

    def open(self) -> FoamCase:
        """The last step that is used. A solver that was killed may have cut its files short."""
        try:
            last = self.at(self.plan.stored[-1])
            for name in last.field_classes:
                last.field(name)
        except InputError as error:
            is_newest = self.plan.stored[-1] == len(self.folders) - 1
            if not is_newest or not self._opened or len(self.folders) < 3:
                raise
            self._drop_last(str(error).partition(". ")[0].rstrip("."))
            self._plan()
            last = self.at(self.plan.stored[-1])
        used = [self.folders[index].fields for index in self.plan.stored]
        if some := sorted({name for fields in used for name in fields} - self._fields.keys()):
            self.notes.append(f"Only some times have {', '.join(some)}, so none is read.")
        self._warn_of_an_earlier_run()
        return last

    def at(self, index: int) -> FoamCase:
        """A step with the fields that all steps have. The mesh is not read again."""
        folder = self.folders[index]
        if folder.is_reconstructed not in self._opened:
            foam = FoamCase(self._case, folder.name)
            for other in self._opened.values():
                if not are_alike(foam.mesh.face_geometry[0], other.mesh.face_geometry[0]):
                    raise SourceError(
                        f"only one of the times {folder.name} and {other.time} is reconstructed, "
                        "and their meshes differ. Run reconstructPar for all times."
                    )
            self._opened[folder.is_reconstructed] = foam
        return self._opened[folder.is_reconstructed].at(folder.name, self._fields)

    def _warn_of_an_earlier_run(self) -> None:
        """Solving a case again for a shorter time leaves the later folders of the first run."""
        first, *_, last = (float(self.folders[index].name) for index in self.plan.stored)
        name, end = end_of_log(self._case) or ("", last)
        if first <= end < last:
            self.warnings["earlier run"] = (
                f"{name} ends at time {end:.9g}, so the later folders may be from another run. "
                f"--time :{end:.9g} leaves them out."
            )

    def _is_wanted(self, folder: TimeFolder) -> bool:
        assert self._settings.time_span
        low, high = self._settings.time_span
        return low <= folder.time <= high

    def _without_initial(self, folders: list[TimeFolder]) -> list[TimeFolder]:
        """A case may also start from a later time, whose folder then is not the solver's."""
        if not folders:
            return folders
        first, *rest = folders
        is_given = bool(rest) and not first.is_from_solver and rest[0].is_from_solver
        if first.time and not is_given:
            return folders
        if self._is_wanted(first):
            self.notes.append(f"The folder {first.name} is left out: it holds the initial guess.")
        return rest

    def _drop_last(self, reason: str) -> None:
        if self._is_wanted(last := self.folders.pop()):
            self.warnings["half written"] = (
                f"Its last folder, {last.name}, is left out as half written: {reason}."
            )

    def _keep_those_with_the_flow(self) -> None:
        """A function may write its own field more often than the solver writes the flow."""
        rename = self._settings.rename
        names = {name for folder in self.folders for name in folder.fields}
        flow = sorted(name for name in names if rename.get(name, name) in _FLOW)
        lacking = [own for own in self.folders if not own.fields.keys() >= set(flow)]
        if wanted := list(filter(self._is_wanted, lacking)):
            self.warnings["no flow"] = (
                f"Time folders that lack {' or '.join(flow)} are left out: {len(wanted)}, first "
                f"{wanted[0].name}."
            )
        self.folders = [own for own in self.folders if own.fields.keys() >= set(flow)]

    def _plan(self) -> None:
        times, settings = [folder.time for folder in self.folders], self._settings
        try:
            if not times:
                raise SourceError("it is not solved. Solve it, or move it out of the source.")
            self.plan = plan_frames(times, settings.time_span, settings.time_step, units="s")
        except SourceError as fault:  # What was left out may be the cause.
            text = " ".join([str(fault), *self.notes, *self.warnings.values()])
            raise SourceError(text) from None
        used = [self.folders[index] for index in self.plan.stored]
        if points := new_mesh_between(self._case, used[0], used[-1]):
            raise SourceError(
                f"its mesh moves or changes, as {points} shows, and a trajectory needs a fixed "
                "mesh. Import one step with --time last."
            )
        self._fields = {
            name: kind
            for name, kind in used[0].fields.items()
            if all(folder.fields.get(name) == kind for folder in used)
        }
