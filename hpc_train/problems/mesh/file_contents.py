"""What the prediction file of a split of meshes holds."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.baselines import RegressionNotes, quantity_sizes
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.layout import geometry_names, geometry_values
from hpc_train.problems.mesh.prediction import loads_of
from hpc_train.problems.mesh.summary import ShotSummary, whole_loads
from hpc_train.problems.mesh.wall_coefficients import wall_coefficients
from hpc_train.runfiles.calibration import BOUNDS, ESTIMATED_ERROR
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.prediction_writer import Schema
from hpc_train.runfiles.stored import to_stored

_KINDS = ("", "_hat")


@dataclass(frozen=True)
class FileContents:
    encoding: Encoding
    load_errors: Sequence[str]
    summaries: Sequence[ShotSummary]  # Of the whole split, so that all ranks' files are alike.
    notes: RegressionNotes
    regressed: Mapping[str, Array]
    has_estimates: bool = False

    def attributes(self) -> dict[str, str]:
        return {
            "case_parameters": json.dumps(self.encoding.layout.inputs.scalars),
            "error_fields": json.dumps(self._error_fields),
            "regression": json.dumps(to_stored(self.notes)),
        }

    def schema(self, indices: Sequence[int], scores: list[str]) -> Schema:
        """For the rank that has the shots with these indices."""
        layout, scaling = self.encoding.layout, self.encoding.targets
        targets, own = layout.targets, [self.summaries[index] for index in indices]
        # Beside a large offset, as of an absolute pressure, float32 would lose the variation.
        triples = zip(targets.all, scaling.offsets, scaling.scales, strict=True)
        precise = [name for name, offset, scale in triples if abs(offset) > 100 * scale]
        points, faces = geometry_names(layout)
        schema = Schema(scores=scores, precise=[*precise, *points, *faces])
        for axis, count, geometry, fields in (
            ("point", sum(s.points for s in own), points, targets.points),
            ("face", sum(s.faces for s in own), faces, (*targets.faces, *self._coefficients)),
        ):
            schema.add_ragged(axis, count, geometry, ("",))
            schema.add_ragged(axis, count, fields, _KINDS)
        loads = (name for summary in self.summaries for name in summary.loads)
        numbers = list(dict.fromkeys((*targets.scalars, *loads)))
        schema.add_numbers(layout.inputs.scalars, ("",))
        schema.add_numbers(numbers, _KINDS)
        schema.add_numbers([name for name in numbers if name in self.regressed], ("_regression",))
        schema.add_numbers(self._error_fields, ("_scale",))
        if self.has_estimates:
            bounded = [*targets.scalars, *whole_loads(numbers)]
            schema.add_numbers([ESTIMATED_ERROR], ("",))
            schema.add_numbers(bounded, BOUNDS)
        return schema

    def values(self, index: int, shot: MeshShot, predicted: dict[str, Array]) -> dict[str, Any]:
        """All of one sample, except its scores."""
        layout, scaling, summary = (
            self.encoding.layout,
            self.encoding.targets,
            self.summaries[index],
        )
        wall = shot.wall
        found: dict[str, Any] = geometry_values(shot, layout)
        found |= {name: shot.value(name) for name in layout.inputs.scalars}
        truth = {name: shot.value(name) for name in predicted}
        for kind, own in zip(_KINDS, (truth, predicted), strict=True):
            known = wall_coefficients(own, shot.reference, shot.dim)
            derived = {n: known.get(n, np.full(len(wall), np.nan)) for n in self._coefficients}
            loads = loads_of(shot, own) if kind else summary.loads
            found |= {name + kind: values for name, values in (loads | derived | own).items()}
        found |= {f"{name}_regression": own[index] for name, own in self.regressed.items()}
        units = scaling.load_units(summary)
        scales = [*quantity_sizes(layout, scaling, summary), *units[:1], *units[layout.dim :]]
        names = [*(f"{HEADLINE}_{own.name}" for own in layout.quantities), *self.load_errors]
        return found | {f"{name}_scale": scale for name, scale in zip(names, scales, strict=True)}

    @cached_property
    def _coefficients(self) -> list[str]:
        """`Cp` and the components of `Cf`, where any shot's reference values give them."""
        layout = self.encoding.layout
        stresses: dict[str, Array] = dict.fromkeys(layout.targets.faces, np.zeros(1))
        found = (wall_coefficients(stresses, own.reference, layout.dim) for own in self.summaries)
        taken = ("Cf", *layout.targets.all, *layout.inputs.all)
        return [name for name in next(filter(None, found), ()) if name not in taken]

    @cached_property
    def _error_fields(self) -> dict[str, list[str]]:
        """The variables that each error compares."""
        layout, loads = self.encoding.layout, self.encoding.targets.loads
        found = {
            f"{HEADLINE}_{own.name}": [layout.targets.all[column] for column in own.columns]
            for own in layout.quantities
        }
        # A target such as the solver's own Cd takes the place of the integral of that name.
        stored = {name for own in self.summaries for name in own.loads} - {*layout.targets.scalars}
        groups = [loads[: layout.dim], *([name] for name in loads[layout.dim :])]
        pairs = zip(self.load_errors, groups, strict=False)
        return found | {name: group for name, group in pairs if stored.issuperset(group)}
