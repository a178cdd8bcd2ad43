"""`predict` for a run on meshes: each case is read, predicted and written on its own."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.distributed.console import progress, say
from hpc_train.generation.shot_plan import listed
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.sources import reading
from hpc_train.problems.conditions.rows import Row, summary_text, write_table
from hpc_train.problems.mesh.predict.inputs import InputReader
from hpc_train.problems.mesh.predict.time_folder import TimeFolder, require_flow
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.predictor import PredictRequest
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
        self.names, self.scalar_targets = [own.name for own in self._inputs], targets.scalars
        self._written: list[Path] = []
        self.outputs = [out] if self._format == ".csv" else []
        if self._format == ".vtu":
            require("vtk", "A .vtu file", "pyvista")
            self.outputs = _paths_by_case(out, self.names)
        elif self._format == "foam":
            require_flow(training.layout)
            if others := [own.source.path for own in self._inputs if own.kind != "openfoam"]:
                raise InputError(
                    f"--out foam writes into an OpenFOAM case, and {others[0]} is none."
                )

    def rows(self, names: Collection[str], kept: dict[Any, Any]) -> Iterator[Row]:
        wanted = set(names)
        return (self._row(n, kept) for n, own in enumerate(self._inputs) if own.name in wanted)

    def run(self, attributes: Mapping[str, Attribute]) -> list[str]:
        rows, failures = [], []
        with progress("Predicting") as show:
            for number in range(len(self._inputs)):
                if (row := self._row(number, None)).failure:
                    failures.append(row.failure)
                    continue
                rows.append(row)
                if len(self._inputs) <= _LISTED:
                    say(f"{row.case}: {self._summary(row.numbers)}")
                show((number + 1) / len(self._inputs), "")
        if not rows:
            several = f"None of the {len(failures)} cases can be predicted:{listed(failures)}"
            raise InputError(several if failures[1:] else failures[0])
        if self._format == ".csv":
            write_table(self._out, [row.cells() for row in rows])
        self.outputs = self._written or self.outputs
        for note in dict.fromkeys(note for row in rows for note in row.notes):
            say(note)
        if warnings := [f"{row.case}: {text}" for row in rows for text in row.warnings]:
            say(f"Warnings:{listed(warnings)}" if warnings[1:] else f"Warning: {warnings[0]}")
        if not failures:
            return []
        return [
            f"Predicted {len(rows)}, and left out {len(failures)}:{listed(failures, len(failures))}"
        ]

    def _row(self, number: int, kept: dict[Any, Any] | None) -> Row:
        given = self._inputs[number]
        try:
            case = self._reader.read(given, drawing=self._format == ".vtu", kept=kept)
            found = self._predict_and_write(case, number)
        except (InputError, RunError) as error:
            is_named = str(given.source.path) in str(error)
            return Row(given.name, failure=str(error) if is_named else f"{given.name}: {error}")
        inputs = {name: case.shot.scalars[name] for name in self._training.layout.inputs.scalars}
        numbers = {name: own for name, own in found.items() if not np.ndim(own)}
        notes = case.notes
        if kept is not None:  # In a sweep, an airfoil's place would take a line for each angle.
            notes = [note for note in notes if not note.startswith(f"{case.name}: angle ")]
        return Row(given.name, inputs, numbers, list(case.warnings.values()), notes)

    def _predict_and_write(self, case: MeshCase, number: int) -> dict[str, Any]:
        if self._format == "foam":
            with reading(self._inputs[number].source.path):
                folder = TimeFolder(case)
                found = self._predict(case, True)
                self._written.append(folder.write(found, self._training.layout))
            case.notes.append(folder.instructions())
            return found
        found = self._predict(case, self._format == ".vtu")
        if self._format == ".vtu":
            from hpc_train.problems.mesh.predict.vtu_file import write_vtu  # It needs the extra.

            write_vtu(self.outputs[number], case, found, self._training.encoding)
            self._written.append(self.outputs[number])
        return found

    def _summary(self, numbers: Mapping[str, float]) -> str:
        loads = [name for name in ("Cd", "Cl", "Cm") if name in numbers]
        loads = loads or [f"force_{axis}" for axis in "xyz" if f"force_{axis}" in numbers]
        names = dict.fromkeys((*loads, *self._training.layout.targets.scalars))
        return summary_text(numbers, names)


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
