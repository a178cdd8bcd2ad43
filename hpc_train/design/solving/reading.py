"""Reading a case with the importers: the solver's results, or the geometry before there are any."""

import json
import math
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.config.jobfile import write_yaml
from hpc_train.datasets.find_files import MANIFEST
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.meshes.reader import GEOMETRY
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.datasets.openfoam.case import fields_by_time
from hpc_train.datasets.writer import write_plain
from hpc_train.design.solving import builtin
from hpc_train.design.solving.case import Case
from hpc_train.design.solving.settings import SolverSettings, as_job_file_names
from hpc_train.importers import load_format
from hpc_train.importers.conventions import VELOCITY, safe_name
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.mesh_shots.set_writer import MeshSetWriter
from hpc_train.importers.mesh_shots.table import add_row
from hpc_train.importers.prepared import find_in_case, numbers_in
from hpc_train.importers.set_writer import SetWriter
from hpc_train.importers.settings import Settings, parse_settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, reading
from hpc_train.importers.values import make_axes_ascend
from hpc_train.util.csv_files import write_csv
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.text import decode

RESULTS_FILE = "results.json"
_TAKEN = (*GEOMETRY, *VELOCITY, "p", "case", "sample", "shot")


class CaseReader:
    def __init__(self, settings: SolverSettings) -> None:
        self._solver, self._options = settings, settings.import_options
        self._format = settings.format or "npz"
        try:
            self._importer, known = load_format(self._format, self._options)
            self._settings = parse_settings(self._options)
        except InputError as error:
            raise InputError(f"solver: {as_job_file_names(str(error))}") from None
        self._on_mesh = known.keeps_points
        if self._format == "vtk" and "time" not in self._options:  # Of a solver's iterations.
            self._settings = replace(self._settings, time=-1)
        self.stated_inputs: list[str] | None = None
        if self._settings.inputs is not None:
            self.stated_inputs = [n for n in self._settings.inputs if n not in ("none", SDF)]

    def check(self, names: Collection[str]) -> None:
        for name in names:
            if name in _TAKEN or safe_name(name) != name:
                raise InputError(
                    f"A parameter cannot be named '{name}'. Use letters, digits and _, and no "
                    "name of a field or a coordinate."
                )
        terms = [t.strip() for text in self._settings.reference.values() for t in text.split("/")]
        named = {"reference": [term for term in terms if term.isidentifier()]}
        named["inputs"] = [] if self._solver.format == "npz" else self.stated_inputs or []
        for option, own in named.items():
            if unknown := [name for name in own if name not in names]:
                raise InputError(
                    f"solver: `{option}` names {unknown[0]}, and the parameters are "
                    f"{', '.join(names) or 'none'}.{suggest(unknown[0], names)}"
                )
        if self._settings.grid:
            self._importer.checked([], self._settings)

    def write_results(self, case: Case) -> dict[str, Any]:
        """Write the case's shot and manifest, and return entries for its record.

        Raises InputError if the results are missing, unsound or not converged.
        """
        stated = _stated_results(case)
        settings, staging = self._settings_of(case), case.notes / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        written = case.written()
        with reading(case.folder):
            source = self._source(case, settings, written, self._solver.output)
            if self._format == "openfoam":
                settings = _at_own_time(source.path, [case.folder / n for n in written], settings)
        with reading(source.path):
            sample = self._read(source, settings)
            if text := sample.warnings.get("not converged"):
                raise InputError(text)
            notes, sample.notes = sample.notes, []
            writer: MeshSetWriter | SetWriter
            if isinstance(sample, MeshCase):
                shot = sample.shot
                taken = (*_TAKEN, *case.values, *shot.point_fields, *shot.face_fields)
                shot.results |= {n: value for n, value in stated.items() if n not in taken}
                writer = MeshSetWriter(staging, notes, [source], settings, self._options)
                writer.add("", source, sample)
                results = (shot.loads() if len(shot.wall) else {}) | shot.results
            else:
                new = {n: np.array(v) for n, v in stated.items() if n not in _TAKEN}
                sample.fields = new | sample.fields
                writer = SetWriter(staging, notes, self._options)
                writer.add("", source, sample)
                numbers = {n: float(own) for n, own in sample.fields.items() if not own.ndim}
                results = {n: value for n, value in numbers.items() if n not in case.values}
        manifest = writer.manifest("the built-in solver" if self._solver.is_builtin else "a solver")
        manifest["inputs"] = [SDF] if self._on_mesh else _field_inputs(sample, self.stated_inputs)
        if self._solver.is_builtin:
            manifest["targets"] = [*manifest["targets"], *builtin.COEFFICIENTS]
        write_yaml(case.notes / MANIFEST, manifest)
        os.replace(next(staging.glob("*.h5")), case.shot)
        shutil.rmtree(staging)
        finite = {name: value for name, value in results.items() if math.isfinite(value)}
        return {"results": finite, "notes": notes, "warnings": sample.warnings}

    def write_geometry(self, case: Case, path: Path) -> None:
        """Nothing is written if `prepare` has left no geometry that the format can read."""
        if self._settings.time_span:
            return
        settings = replace(self._settings_of(case), with_fields=False)
        with suppress(InputError), reading(case.folder):
            sample = self._read(self._source(case, settings, list(case.files())), settings)
            if isinstance(sample, MeshCase):
                add_row(sample, settings)
                write_mesh_shot(path, sample.shot, {})
            else:
                make_axes_ascend(sample)
                write_plain(path, sample.fields, sample.coordinates, {})

    def _settings_of(self, case: Case) -> Settings:
        """The importers take a case's values from a table. All count as parameters."""
        if not (values := case.values):
            return self._settings
        if not (table := case.notes / "parameters.csv").exists():
            write_csv(table, [{"case": "this", **values}])
        inputs = None if self._format == "npz" else tuple(values)
        return replace(self._settings, parameters=table, inputs=inputs)

    def _source(
        self, case: Case, settings: Settings, files: list[str], output: str | None = None
    ) -> Source:
        plain = replace(settings, parameters=None, reference={})
        found = find_in_case(case.folder, self._importer, plain, files, output)
        return replace(found, name="this")  # The name of its row in the table.

    def _read(self, source: Source, settings: Settings) -> MeshCase | ImportedShot:
        if self._format == "npz" and self.stated_inputs:  # These may be fields too.
            settings = replace(settings, inputs=self._settings.inputs)
        samples = self._importer.read(source, settings)
        sample: MeshCase | ImportedShot = next(samples)
        if next(samples, None) is not None:
            raise SourceError("it holds several samples, and a case must give one.")
        return sample


def _at_own_time(folder: Path, written: list[Path], settings: Settings) -> Settings:
    """A template that was once solved has later time folders, whose flow is not this case's."""
    times = [time for time, _ in fields_by_time(folder)]
    places = {path.parent for path in written}
    own = [number for number, time in enumerate(times) if time in places]
    if not own or own[-1] == len(times) - 1:
        return settings
    if settings.time_span or settings.time not in (None, -1) or not float(times[own[-1]].name):
        raise SourceError(
            f"the time folder {times[-1].name} is from `prepare`, and not from this run. If that "
            "copies a template, remove the folder from there."
        )
    return replace(settings, time=own[-1])


def _field_inputs(sample: Any, stated: list[str] | None) -> list[str]:
    """Those that the manifest names beside the parameters, and beside the inputs `stated`."""
    return [
        name for name in sample.inputs if sample.fields[name].ndim and name not in (stated or ())
    ]


def _stated_results(case: Case) -> dict[str, float]:
    """The numbers in results.json, in which a solver can also say that it did not converge."""
    if not (path := case.folder / RESULTS_FILE).exists():
        return {}
    try:
        content = json.loads(decode(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"{RESULTS_FILE} cannot be read as JSON: {error}.") from None
    content = content if isinstance(content, dict) else {}
    if str(content.pop("converged", True)).lower() in ("false", "0", "no"):
        reason = str(content.get("reason") or f"so says {RESULTS_FILE}")
        raise InputError(f"It did not converge: {reason.rstrip('.')}.")
    numbers = {safe_name(name): value for name, value in numbers_in(content).items()}
    if bad := [name for name, value in numbers.items() if not math.isfinite(value)]:
        raise InputError(f"{bad[0]} in {RESULTS_FILE} is NaN or infinite.")
    return numbers
