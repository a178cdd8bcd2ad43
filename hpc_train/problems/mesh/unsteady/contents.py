"""How a prediction file holds rollouts on meshes, with the loads on the wall in each frame."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import Reference, integrate_loads
from hpc_train.problems.mesh.layout import MeshLayout, geometry_names, geometry_values
from hpc_train.problems.mesh.unsteady.load_scores import score_loads, score_names
from hpc_train.problems.mesh.unsteady.reading import by_target, place_counts
from hpc_train.problems.rollouts.contents import Contents
from hpc_train.runfiles.prediction_writer import Schema


class MeshContents(Contents):
    def __init__(
        self, layout: MeshLayout, loads: Sequence[str], fixed: Callable[[Shot], MeshShot]
    ) -> None:
        """`loads` are those that the training shots have, and `fixed` reads a shot's geometry."""
        self._layout, self._fixed = layout, lru_cache(1)(fixed)
        self._geometry = geometry_names(layout)
        coefficients = [name for name in loads if name.startswith(("Cd", "Cl"))]
        self._drag_and_lift = coefficients or list(loads[:2])
        self.series_scores = score_names(*self._drag_and_lift) if loads else ()
        # The integral over one face, with any values, shows which loads there are.
        face, stresses = np.ones((1, layout.dim)), dict.fromkeys(layout.targets.faces, np.ones(1))
        reference = Reference(1.0, 1.0, 1.0) if coefficients else Reference()
        self.series_names = list(integrate_loads(face, face, np.ones(1), stresses, reference))

    def schema(self, shots: Sequence[Shot]) -> Schema:
        counts = [(len(own.points), len(own.wall)) for own in map(self._fixed, shots)]
        self._sizes = np.reshape(counts, (-1, 2)).sum(0, dtype=int).tolist()
        schema = Schema(precise=[name for names in self._geometry for name in names])
        for axis, size, names in zip(("point", "face"), self._sizes, self._geometry, strict=True):
            schema.add_ragged(axis, size, names, [""])
        schema.add_numbers(self._layout.inputs.scalars, [""])
        return schema

    def add_state(
        self, schema: Schema, suffix: str, kinds: Iterable[str], *, over_time: bool
    ) -> None:
        targets, kinds = (self._layout.targets.points, self._layout.targets.faces), list(kinds)
        for axis, size, names in zip(("point", "face"), self._sizes, targets, strict=True):
            schema.add_ragged(axis, size, [n + suffix for n in names], kinds, over_time=over_time)

    def constants(self, shot: Shot) -> dict[str, Array]:
        own = self._fixed(shot)
        parameters = {name: own.value(name) for name in self._layout.inputs.scalars}
        return geometry_values(own, self._layout) | parameters

    def by_target(self, shot: Shot, states: Array) -> dict[str, Array]:
        return by_target(states, place_counts(self._fixed(shot), self._layout)[0], self._layout)

    def reference_time(self, shot: Shot) -> float | None:
        reference = self._fixed(shot).reference
        return reference.length / reference.speed if reference.length and reference.speed else None

    def series(self, shot: Shot, states: Array) -> dict[str, Array]:
        own, fields = self._fixed(shot), self.by_target(shot, states)
        stresses = {name: fields[name].astype(float) for name in self._layout.targets.faces}
        wall, unknown = own.wall, np.full(len(states), np.nan)
        loads = integrate_loads(
            wall.centres, wall.normals, wall.force_areas, stresses, own.reference
        )
        return {name: loads.get(name, unknown) for name in self.series_names}

    def score_series(
        self, truth: Mapping[str, Array], prediction: Mapping[str, Array]
    ) -> dict[str, float]:
        if not self.series_scores:
            return {}
        true, own = ([series[n] for n in self._drag_and_lift] for series in (truth, prediction))
        parts = [truth.get(f"{name}_pressure", np.zeros(1)) for name in self._drag_and_lift]
        gross = float(np.hypot(*parts).mean())
        return dict(zip(self.series_scores, score_loads(true, own, gross), strict=True))
