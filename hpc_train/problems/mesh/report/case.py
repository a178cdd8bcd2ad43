"""One case of a mesh run's prediction files, whose fields are read one at a time."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.find_files import find_files
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE
from hpc_train.geometry.wall import Wall
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.errors import InputError

MOST_CELLS = 1_000_000  # The cells of a larger shot are not read. Most are smaller than a pixel.
FRICTION = ("Cf_x", "Cf_y", "Cf_z")


class PredictedCase:
    """`mesh` has the geometry, with the cells and the faces' corners if the shot is still there."""

    def __init__(self, files: Predictions, shot: str) -> None:
        self.files, self.shot = files, shot
        axes = "xyz" if {"z", "face_z"} & files.ragged.keys() else "xy"
        wall = Wall.empty(len(axes))
        if "area" in files.ragged:
            centres, normals = (self._vectors(prefix, axes) for prefix in ("face_", "normal_"))
            wall = Wall(centres, normals, self.read("area"), in_forces=self.read("in_forces") > 0)
        points = self._vectors("", axes) if "x" in files.ragged else wall.centres[:0]
        self.mesh = self._with_polygons(MeshShot(points, wall))

    def read(self, name: str) -> Array:
        with closing(self.files):
            return self.files.read(self.shot, name)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The suffixes of the truth, the prediction and any spread."""
        return ("", "_hat", "_std") if self.files.has_spread else ("", "_hat")

    def targets(self, axis: str) -> list[str]:
        return [name for name in self.files.targets if self.files.ragged.get(name) == axis]

    def wall_quantities(self) -> dict[str, Sequence[str]]:
        """Each with its variables. Coefficients stand for the stresses where they are known."""
        names, dim = self.targets("face"), self.mesh.dim
        found: dict[str, Sequence[str]] = {}
        for choices in (
            {"Cp": ("Cp",), WALL_PRESSURE: (WALL_PRESSURE,)},
            {"Cf": FRICTION[:dim], "shear stress": SHEAR[:dim]},
        ):
            stored = {label: own for label, own in choices.items() if set(own) <= set(names)}
            if label := next((k for k, v in stored.items() if self._is_known(v[0])), None):
                found[label] = stored[label]
            names = [name for name in names if not any(name in own for own in stored.values())]
        return found | {name: (name,) for name in names}

    def _is_known(self, name: str) -> bool:
        return bool(np.isfinite(self.read(name)).all())

    def _vectors(self, prefix: str, axes: str) -> Array:
        return np.stack([self.read(prefix + axis) for axis in axes], axis=1)

    def _with_polygons(self, mesh: MeshShot) -> MeshShot:
        """A file counts as the source only if it has the same points and faces."""
        has_cells = mesh.dim == 2 and 0 < len(mesh.points) <= MOST_CELLS
        if has_cells or (mesh.dim == 3 and len(mesh.wall)):
            for path in self._files_of_that_name():
                with suppress(InputError):
                    source = read_mesh_shot(path, (), drawing=has_cells)
                    same_points = not len(mesh.points) or np.array_equal(source.points, mesh.points)
                    if same_points and np.array_equal(source.wall.centres, mesh.wall.centres):
                        return replace(mesh, wall=source.wall, cells=source.cells)
        return mesh

    def _files_of_that_name(self) -> list[Path]:
        name = self.shot.rpartition("/")[2]
        try:
            splits = find_files(Path(self.files.attributes["data_dir"]))
        except (InputError, OSError):  # The report needs no data set.
            return []
        return [path for own in splits.values() for path in own if name in (path.stem, path.name)]
