"""A few frames of a few trajectories, for `check --plot` and `import --plot`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.grids import Array
from hpc_train.problems.painter import ColourScale, Panel, PanelRow, Plane, paint
from hpc_train.util.errors import InputError
from hpc_train.util.plotting.style import counted, save_figure

if TYPE_CHECKING:
    from hpc_train.problems.rollouts.space import Space

_TRAJECTORIES, _MOST_FIELDS = 3, 4


@dataclass(frozen=True)
class Drawing:
    """How one trajectory's states look in one plane."""

    plane: Plane
    images: Callable[[Array], Mapping[str, Array]]  # From a state to its targets' pictures.
    static: Mapping[str, Array] = field(default_factory=dict)  # Pictures of the inputs.
    parameters: Mapping[str, float] = field(default_factory=dict)


def draw_trajectories(
    space: Space, drawings_of: Callable[[Shot], Sequence[Drawing]], path: Path, notes: Sequence[str]
) -> None:
    """The first trajectory of each split is drawn, and then others from all over the set."""
    splits = {shot: split for split, shots in space.splits.items() for shot in shots}
    every, firsts = list(splits), [own[0] for own in space.splits.values() if own]
    drawn: list[list[PanelRow]] = []
    with closing(space):
        for shot in dict.fromkeys([*firsts, *every[:: -(-len(every) // _TRAJECTORIES)], *every]):
            with suppress(InputError):  # `check` names those that cannot be read.
                name = ": ".join(filter(None, (splits[shot], shot.name)))
                drawn.append(
                    [r for own in drawings_of(shot) for r in _rows(space, shot, own, name)]
                )
            if len(drawn) == _TRAJECTORIES:
                break
    if not drawn:
        raise InputError(
            f"No trajectory in {space.options.data_dir} can be read, so none is drawn."
        )
    lines = [
        f"{space.options.data_dir}: {space.describe()}.",
        *notes,
        "Each row has the first two frames, a middle one and the last, on one colour scale. Places "
        "without fluid are grey.",
    ]
    titles = {row.panels[0].title.rpartition(": ")[0] for row in drawn[0]}
    if left_out := [name for name in space.targets if name not in titles]:
        lines.append(f"Not drawn: {', '.join(left_out)}.")
    save_figure(paint([row for rows in drawn for row in rows], lines), path)


def _rows(space: Space, shot: Shot, drawing: Drawing, name: str) -> Iterator[PanelRow]:
    times, plane = space.times(shot), drawing.plane
    frames = sorted({0, min(1, times.frames - 1), times.frames // 2, times.frames - 1})
    images = [drawing.images(space.frames(shot, frame, 1)[0]) for frame in frames]
    numbers = (f"{own} = {value:.6g}" for own, value in drawing.parameters.items())
    title = "; ".join(filter(None, (name, counted(times.frames, "frame"), plane.title, *numbers)))
    for target in list(images[0])[:_MOST_FIELDS]:
        scale = ColourScale.covering(plane.fluid_values(own[target]) for own in images)
        panels = []
        for frame, own in zip(frames, images, strict=True):
            time = f", t = {times.at(frame):.6g} {times.units}" if times.is_stated else ""
            panels.append(Panel(f"{target}: frame {frame}{time}", own[target], scale))
        yield PanelRow(plane, panels, title)
        title = ""
    panels = [
        Panel(f"{own}: input", values, ColourScale.covering([plane.fluid_values(values)]))
        for own, values in drawing.static.items()
        if np.ma.count(plane.fluid_values(values))
    ]
    if panels:
        yield PanelRow(plane, panels[:_MOST_FIELDS])
