"""`predict` for a run on meshes: each case is read, predicted and written on its own."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.distributed.console import progress, say
from hpc_train.generation.shot_plan import listed
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.sources import reading
from hpc_train.problems.mesh.predict.inputs import Input, InputReader
from hpc_train.problems.mesh.predict.time_folder import TimeFolder, require_flow
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.predictor import PredictRequest
from hpc_train.util.csv_files import write_csv
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.extras import require
from hpc_train.util.netcdf import Attribute

_LISTED = 10  # Cases that get a line of their own.


class MeshJob:
    def __init__(
        self,
        predict: Callable[[MeshCase, bool], dict[str, Any]],
        training: TrainingRange,
        reader: InputReader,
        request: PredictRequest,
    ) -> None:
        self._predict, self._training, self._reader = predict, training, reader
        self._out = out = request.out
        self._format = "foam" if out == Path("foam") else out.suffix.lower()
        if self._format != "foam" and (self._format not in (".csv", ".vtu") or out.is_dir()):
            raise InputError(f"--out {out} must be foam, or a file that ends in .csv or .vtu.")
        if len(request.pose.position or ()) > 2:
            raise InputError("An outline is 2-D, so --position is X,Y.")
        targets = training.layout.targets
        if self._format == ".csv" and not (targets.faces or targets.scalars):
            raise InputError(
                "The run predicts only fields, which no table holds. Write a .vtu file."
            )
        table = [request.parameters] if request.parameters else []
        self._inputs = reader.find(request.source, table)
        self.sources = [*table, *(own.source.path for own in self._inputs)]
        self.outputs = [out] if self._format == ".csv" else []
        if self._format == ".vtu":
            require("vtk", "A .vtu file", "pyvista")
            self.outputs = _paths_by_case(out, [own.name for own in self._inputs])
        elif self._format == "foam":
            require_flow(training.layout)
            if others := [own.source.path for own in self._inputs if own.kind != "openfoam"]:
                raise InputError(
                    f"--out foam writes into an OpenFOAM case, and {others[0]} is none."
                )

    def run(self, attributes: Mapping[str, Attribute]) -> list[str]:
        rows, written, failures = [], [], []
        notes: dict[str, None] = {}
        warnings: list[str] = []
        with progress("Predicting") as show:
            for number, given in enumerate(self._inputs):
                try:
                    case, numbers, path = self._one_case(given, number)
                except (InputError, RunError) as error:
                    is_named = str(given.source.path) in str(error)
                    failures.append(str(error) if is_named else f"{given.name}: {error}")
                    continue
                inputs = {n: case.shot.scalars[n] for n in self._training.layout.inputs.scalars}
                own_warnings = " ".join(case.warnings.values())
                rows.append({"case": given.name, **inputs, **numbers, "warnings": own_warnings})
                written += [path] if path else []
                notes |= dict.fromkeys(case.notes)
                warnings += [f"{given.name}: {text}" for text in case.warnings.values()]
                if len(self._inputs) <= _LISTED:
                    say(f"{given.name}: {self._summary(numbers)}")
                del case  # The next mesh may be as large.
                show((number + 1) / len(self._inputs), "")
        if not rows:
            several = f"None of the {len(failures)} cases can be predicted:{listed(failures)}"
            raise InputError(several if failures[1:] else failures[0])
        if self._format == ".csv":
            names = dict.fromkeys(name for row in rows for name in row if name != "warnings")
            write_csv(self._out, [names | row for row in rows])
        self.outputs = written or self.outputs
        for note in notes:
            say(note)
        if warnings:
            say(f"Warnings:{listed(warnings)}" if warnings[1:] else f"Warning: {warnings[0]}")
        if not failures:
            return []
        return [
            f"Predicted {len(rows)}, and left out {len(failures)}:{listed(failures, len(failures))}"
        ]

    def _one_case(
        self, given: Input, number: int
    ) -> tuple[MeshCase, dict[str, float], Path | None]:
        """The case, its results of one number, and the file or folder that was written for it."""
        case, path = self._reader.read(given, drawing=self._format == ".vtu"), None
        if self._format == "foam":
            with reading(given.source.path):
                folder = TimeFolder(case)
                found = self._predict(case, True)
                path = folder.write(found, self._training.layout)
            case.notes.append(folder.instructions())
        else:
            found = self._predict(case, self._format == ".vtu")
        if self._format == ".vtu":
            from hpc_train.problems.mesh.predict.vtu_file import write_vtu  # It needs the extra.

            write_vtu(path := self.outputs[number], case, found, self._training.encoding)
        return case, {name: own for name, own in found.items() if not np.ndim(own)}, path

    def _summary(self, numbers: Mapping[str, float]) -> str:
        loads = [name for name in ("Cd", "Cl", "Cm") if name in numbers]
        loads = loads or [f"force_{axis}" for axis in "xyz" if f"force_{axis}" in numbers]
        names = dict.fromkeys((*loads, *self._training.layout.targets.scalars))
        return ", ".join(f"{name} {numbers[name]:.5g}" for name in names) or "predicted"


def _paths_by_case(out: Path, names: list[str]) -> list[Path]:
    """Each of several cases has a file of its own, whose name ends in the case's."""
    if len(names) == 1:
        return [out]
    endings = [re.sub(r"[^\w.+-]", "_", name)[:100] for name in names]
    are_distinct = len({ending.lower() for ending in endings}) == len(endings)
    return [
        out.with_stem(f"{out.stem}_{ending if are_distinct else f'{number}_{ending}'}")
        for number, ending in enumerate(endings)
    ]
