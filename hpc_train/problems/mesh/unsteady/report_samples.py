"""A picture of a few trajectories of a set on meshes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.report.raster import flow_raster, wall_rasters
from hpc_train.problems.mesh.unsteady.reading import by_target
from hpc_train.problems.mesh.unsteady.report import wake_window
from hpc_train.problems.mesh.unsteady.space import MeshSpace
from hpc_train.problems.rollouts.report.set_picture import Drawing, draw_trajectories


def draw_set(space: MeshSpace, path: Path, notes: Sequence[str]) -> None:
    draw_trajectories(space, partial(_drawings, space), path, notes)


def _drawings(space: MeshSpace, shot: Shot) -> list[Drawing]:
    """The flow, and the wall. In 2-D that is a band on the side that its normals point to."""
    layout, mesh, points = space.layout, space.fixed(shot, drawing=True), space.counts(shot)[0]
    parts = []
    if names := layout.targets.points:
        last = by_target(space.frames(shot, space.times(shot).frames - 1, 1)[0], points, layout)
        raster = flow_raster(mesh, wake_window(mesh, (last[name] for name in names)))
        parts.append((raster, names, {n: mesh.point_fields[n] for n in layout.inputs.points}))
    if names := layout.targets.faces:
        inputs = {n: mesh.face_fields[n] for n in layout.inputs.faces}
        parts += [(raster, names[:1], inputs) for raster in wall_rasters(mesh.wall)[:1]]

    def images(part: int, state: Array) -> dict[str, Array]:
        (raster, names, _), fields = parts[part], by_target(state, points, layout)
        return {name: raster.image(fields[name]) for name in names}

    return [
        Drawing(
            raster.plane(),
            partial(images, part),
            {name: raster.image(values) for name, values in inputs.items()},
            {name: mesh.scalars[name] for name in layout.inputs.scalars},
        )
        for part, (raster, _, inputs) in enumerate(parts)
    ]
