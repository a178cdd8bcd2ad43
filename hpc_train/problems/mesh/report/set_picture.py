"""A picture of a few shots of a mesh set, for `check --plot` and `import --plot`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.report.raster import Raster, flow_raster, wall_rasters
from hpc_train.problems.mesh.report.window import flow_window
from hpc_train.problems.painter import MOST_TARGETS, ColourScale, Panel, PanelRow, paint
from hpc_train.util.errors import InputError
from hpc_train.util.plotting.style import save_figure

_SHOTS = {2: 3, 3: 2}  # How many are drawn of a 2-D and of a 3-D set.


def draw_set(data: MeshSet, path: Path, notes: Sequence[str]) -> None:
    """The first shot of each split is drawn, and then others from all over the set."""
    layout, every, count = data.layout, data.shots, _SHOTS[data.layout.dim]
    splits = {shot: split for split, shots in data.splits.items() for shot in shots}
    firsts, spread = [own[0] for own in data.splits.values()], every[:: -(-len(every) // count)]
    drawn: list[list[PanelRow]] = []
    for shot in dict.fromkeys([*firsts, *spread, *every]):
        with suppress(InputError):  # `check` names the shots that cannot be read.
            name = ": ".join(filter(None, (splits[shot], shot.name)))
            drawn.append(list(_rows(data.read(shot, drawing=True), layout, name)))
        if len(drawn) == count:
            break
    if not drawn:
        raise InputError(f"No shot in {data.options.data_dir} can be read, so none is drawn.")
    lines = [*notes, "The flow is zoomed to where it varies. Places without a value are grey."]
    if layout.has_wall and layout.dim == 2:
        lines.append("A wall's values are a band on the side that its normals point to: the fluid.")
    save_figure(paint([row for rows in drawn for row in rows], lines), path)


def _rows(shot: MeshShot, layout: MeshLayout, name: str) -> Iterator[PanelRow]:
    numbers = (*layout.inputs.scalars, *layout.targets.scalars)
    title = "; ".join([name, *(f"{own} = {shot.scalars[own]:.6g}" for own in numbers)])
    parts: list[tuple[Raster, str]] = []
    if shot.point_fields or not len(shot.wall):
        window = flow_window(shot, shot.point_fields.values())
        parts.append((flow_raster(shot, window), "flow"))
    parts += [(raster, "wall") for raster in wall_rasters(shot.wall)] if len(shot.wall) else []
    geometry = {"flow": {"x": shot.points[:, 0]}, "wall": {"normal_x": shot.wall.normals[:, 0]}}
    for raster, part in parts:
        fields = (shot.point_fields if part == "flow" else shot.face_fields) or geometry[part]
        images = {key: raster.image(fields[key]) for key in list(fields)[:MOST_TARGETS]}
        panels = [Panel(key, own, ColourScale.covering([own])) for key, own in images.items()]
        plane = raster.plane()
        yield PanelRow(plane, panels, "; ".join(filter(None, (title, part, plane.title))))
