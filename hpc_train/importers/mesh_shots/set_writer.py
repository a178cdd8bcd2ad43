"""Checking cases, and writing them as the mesh shots of one data set."""

import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.config.jobfile import write_yaml
from hpc_train.datasets.axes import TIME
from hpc_train.datasets.files.base import UNWRITTEN
from hpc_train.datasets.find_files import MANIFEST
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.meshes.reader import GEOMETRY
from hpc_train.datasets.meshes.shot import MAX_FACES, MAX_POINTS, MeshShot
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.distributed.console import say
from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE
from hpc_train.importers.common_step import CommonStep
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.mesh_shots.series_file import write_series
from hpc_train.importers.mesh_shots.table import add_row, row_of, stated_values
from hpc_train.importers.meshes.parameters import RESULTS_NOTE, is_result, stated_inputs
from hpc_train.importers.set_writer import AT_REST, BaseSetWriter, other_fields_note, varying
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, reading
from hpc_train.util.errors import InputError

_READING = ("walls", "rename", "fluid_side", "reference")  # `predict` needs these options too.


class MeshSetWriter(BaseSetWriter):
    def __init__(
        self,
        folder: Path,
        notes: list[str],
        sources: list[Source],
        settings: Settings,
        options: dict[str, str],
    ) -> None:
        super().__init__(folder, notes)
        self._settings = settings
        self._options = {name: text for name, text in options.items() if name in _READING}
        self._first: tuple[Path, int, list[str]] | None = None  # Its dimensions and targets.
        self._parameters: list[dict[str, float]] = []
        self._loads: list[dict[str, float]] = []
        self._geometries: list[bytes] = []
        self._force_errors: list[float] = []
        self._unconverged: list[str] = []
        self._step = CommonStep()
        self._has_moving_walls = self._has_flow = False
        for source in sources:  # A missing row should not come up an hour into the work.
            with reading(source.path):
                stated_values(source.name, settings)
        self._columns = list(row_of(sources[0].name, settings))

    def add(self, split: str, source: Source, case: MeshCase) -> None:
        shot = case.shot
        add_row(case, self._settings)
        targets = _targets(shot)
        _check_values(case, targets)
        self._compare(source, shot, targets)
        if any(shot.value(name).any() for name in targets):
            self._has_flow = True
        else:
            case.warnings["at rest"] = AT_REST
        if case.series:
            self._step.compare(source.path, case.series.plan.times)
            case.notes += [*case.series.notes, *case.series.plan.notes]
            case.notes += other_fields_note(shot.point_fields, targets)
        path, attributes = self._place(split, source, None, case.notes, case.warnings)
        if case.series:
            write_series(path, case, targets, attributes | case.attributes)
        else:
            write_mesh_shot(path, shot, attributes | case.attributes)
        self._remember(source, case)

    def manifest(self, credit: str) -> dict[str, Any]:
        assert self._first is not None
        path, _, targets = self._first
        if not self._has_flow:
            raise InputError(f"{path}: there is no flow: {', '.join(targets)} are always zero.")
        results = [name for name in self._columns if is_result(name, self._settings.inputs)]
        manifest: dict[str, Any] = {"inputs": [SDF, *self._inputs()], "targets": targets}
        manifest["source"] = credit
        if self._has_moving_walls:
            manifest["no_slip"] = False
        optional = {"results": results, "import_options": self._options}
        return manifest | {k: v for k, v in optional.items() if v}

    def finish(self, credit: str) -> None:
        write_yaml(self._folder / MANIFEST, manifest := self.manifest(credit))
        inputs, targets = manifest["inputs"][1:], manifest["targets"]
        self._say_warnings()
        if self._unconverged[1:]:
            say(f"Warning: these cases did not converge: {', '.join(self._unconverged)}.")
        rows = (tuple(own[name] for name in inputs) for own in self._parameters)
        if not self._settings.time_span:  # Trajectories may differ in how they start alone.
            self._warn_of_twins(len(set(zip(self._geometries, rows, strict=True))))
        if errors := self._force_errors:
            say(
                f"The integrated forces are within {max(errors):.1e} of the solver's own, as a "
                f"share of the force. (Cases compared: {len(errors)} of {self.count}.)"
            )
        if results := manifest.get("results"):
            say(RESULTS_NOTE.format(", ".join(results)))
        named = ", ".join(["the geometry", *inputs])
        say(f"Inputs: {named}. Targets: {', '.join(targets)}. See {MANIFEST}.")

    def _compare(self, source: Source, shot: MeshShot, targets: list[str]) -> None:
        self._first = self._first or (source.path, shot.dim, targets)
        path, dim, first_targets = self._first
        if (shot.dim, set(targets)) != (dim, set(first_targets)):
            raise SourceError(
                f"it has {', '.join(targets)} in {shot.dim}-D, but {path} has "
                f"{', '.join(first_targets)} in {dim}-D. Import them as separate sets."
            )
        stated_inputs(self._settings.inputs or (), shot.parameters)

    def _remember(self, source: Source, case: MeshCase) -> None:
        shot = case.shot
        digest = hashlib.blake2b(shot.wall.centres.tobytes(), digest_size=16)
        digest.update(shot.points.tobytes())
        self._geometries.append(digest.digest())
        self._parameters.append(shot.parameters)
        self._loads.append(shot.loads() if len(shot.wall) else {})
        self._has_moving_walls |= "u_wall" in shot.face_fields
        if case.force_error is not None:
            self._force_errors.append(case.force_error)
        if "not converged" in case.warnings:
            self._unconverged.append(source.name)

    def _inputs(self) -> list[str]:
        """The table's columns, or without a table what the cases state, if it varies."""
        if self._settings.inputs is not None:
            return stated_inputs(self._settings.inputs, self._parameters[0])
        if self._settings.parameters is None:
            return varying(self._parameters)
        values = defaultdict(list)
        for parameters in self._parameters:
            for name, value in parameters.items():
                values[name].append(value)
        inputs = [name for name in self._columns if name in values]
        for name in inputs:
            self._refuse_load(name, values[name])
        return inputs

    def _refuse_load(self, name: str, values: list[float]) -> None:
        """A column under any name is a result if it repeats a load that we integrate."""
        for load in self._loads[0] if len(set(values)) > 2 else ():
            ours = np.array([own.get(load, np.nan) for own in self._loads])
            if np.abs(ours - values).max() < 0.02 * np.ptp(values):
                raise InputError(
                    f"{self._settings.parameters}: the column {name} equals {load} in every case, "
                    "so a model would be given its answer. Name the inputs with --inputs."
                )


def _targets(shot: MeshShot) -> list[str]:
    """The flow and the wall loads, or all fields if it has none of those."""
    fields = [*shot.point_fields, *shot.face_fields]
    usual = (*VELOCITY[: shot.dim], "p", WALL_PRESSURE, *SHEAR[: shot.dim])
    if not fields:
        raise SourceError("it has no field of floating-point numbers. Is it the mesh alone?")
    return [name for name in usual if name in fields] or fields


def _check_values(case: MeshCase, targets: list[str]) -> None:
    """Refuse now what training would, and leave out other fields that have gaps."""
    shot = case.shot
    if len(shot.points) > MAX_POINTS or len(shot.wall) > MAX_FACES:
        raise SourceError(f"a shot may have {MAX_POINTS:,} points and {MAX_FACES:,} wall faces.")
    if not (shot.wall.areas > 0).all():
        raise SourceError("some of its wall faces have no area. Repair the mesh.")
    if case.series and TIME in shot.scalars:
        raise SourceError(f"a trajectory cannot have a parameter named {TIME}. Rename the column.")
    for fields in (shot.point_fields, shot.face_fields):
        for name, values in list(fields.items()):
            gaps = np.count_nonzero(~(np.abs(values, dtype=np.float64) < UNWRITTEN))
            if gaps and name in targets:
                raise SourceError(
                    f"{name} is NaN or infinite in {gaps} places. Solve it again, or remove it."
                )
            if (
                gaps
                or name in GEOMETRY
                or (case.series and name == TIME)
                or (fields is shot.face_fields and name in shot.point_fields)
            ):
                del fields[name]
                reason = "it has NaN or infinite values" if gaps else "its name is taken"
                case.notes.append(f"{name} is left out, since {reason}.")
