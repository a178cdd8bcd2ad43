"""A picture of a few shots of a data set, as training sees them."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.check import reading_lines
from hpc_train.datasets.detect_layout import Survey
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.read_coordinates import placement
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.coordinates import Frame, unlocated
from hpc_train.geometry.grids import Array
from hpc_train.problems.painter import ColourScale, Panel, PanelRow, Plane, paint
from hpc_train.util.errors import InputError
from hpc_train.util.plotting.style import save_figure

_SHOTS = {2: 4, 3: 2}  # How many are drawn of a 2-D and of a 3-D set.
_MOST_FIELDS = 8


@dataclass(frozen=True)
class _ShotFields:
    title: str
    fields: dict[str, Array]  # NaN where training takes no value.
    grid: Plane


def draw_set(
    path: Path, found: Survey, notes: Sequence[str] = (), first: Sequence[Shot] = ()
) -> None:
    """A row for each shot, or for each of its mid-planes. The shots `first` are always drawn."""
    layout, shots = found.layout, _read_some(found, first)
    if not shots:
        raise InputError(f"No shot in {found.options.data_dir} can be read, so none is drawn.")
    names = _columns(shots, layout)
    warnings = [f"Warning: {warning}" for warning in found.warnings]
    lines = [*reading_lines(found), *warnings, *notes]
    if layout.masked:
        lines.append("Solids are grey, and their walls black.")
    if names[_MOST_FIELDS:]:
        lines.append(f"Not drawn: {', '.join(names[_MOST_FIELDS:])}.")
        names = names[:_MOST_FIELDS]
    if not shots[0].grid.frame.is_located:
        lines.append("The axes count cells.")
    rows = []
    for shot in shots:
        middles = [replace(shot.grid, normal=a, at=n // 2) for a, n in enumerate(layout.grid)]
        for plane in [shot.grid] if layout.dim == 2 else middles:
            panels = [
                Panel(name, values, ColourScale.covering([plane.fluid_values(values)]))
                for name, values in ((name, shot.fields[name]) for name in names)
            ]
            rows.append(PanelRow(plane, panels, _title(shot, plane, layout, names)))
    save_figure(paint(rows, lines), path)


def _read_some(found: Survey, first: Sequence[Shot]) -> list[_ShotFields]:
    """The first shot of each split, and then others from all over the set."""
    layout, every = found.layout, found.all_shots
    count = _SHOTS[layout.dim]
    splits = {shot: split for split, shots in found.shots.items() for shot in shots}
    spread = every[:: max(1, len(every) // count)]
    shown: list[_ShotFields] = []
    with closing(Reader(layout)) as reader:
        for shot in dict.fromkeys([*first, *(s[0] for s in found.shots.values()), *spread, *every]):
            with suppress(InputError):  # `check` names the shots that cannot be read.
                shown.append(_read(reader, shot, f"{splits[shot]}: {shot.name}"))
            if len(shown) == count:
                break
    return shown


def _read(reader: Reader, shot: Shot, title: str) -> _ShotFields:
    layout, finest = reader.layout, reader.layout.levels - 1
    with reader.opened(shot) as file:
        sample, place = (
            reader.sample(file, shot),
            shot.onto.place if shot.onto else placement(file, layout),
        )
    fluid = sample[f"fluid{finest}"][0].view(bool)
    targets = np.where(fluid & reader.has_flow, sample[f"targets{finest}"], np.nan)
    values = np.concatenate([sample["given"], targets], dtype=np.float64)
    names = layout.given + layout.targets
    fields = {name: layout.restored(name, own) for name, own in zip(names, values, strict=True)}
    frame = Frame(*place, is_located=True) if place else unlocated((1.0,) * layout.dim)
    return _ShotFields(title, fields, Plane(frame, ~fluid, fields.get(SDF)))


def _columns(shots: list[_ShotFields], layout: Layout) -> list[str]:
    """An input that is one number in each shot goes into the titles instead."""
    inputs = [n for n in layout.given if n != SDF and any(np.ptp(s.fields[n]) for s in shots)]
    return [*([SDF] if SDF in layout.given else []), *inputs, *layout.fields]


def _title(shot: _ShotFields, plane: Plane, layout: Layout, drawn: list[str]) -> str:
    parts = [shot.title, plane.title] if plane.title else [shot.title]
    parts.append(f"{plane.solid.mean():.1%} of the shot's cells are solid")
    numbers = [n for n in layout.inputs if n not in drawn and not np.ptp(shot.fields[n])]
    values = {name: shot.fields[name][~plane.solid][0] for name in (*numbers, *layout.numbers)}
    return "; ".join(parts + [f"{name} = {value:.6g}" for name, value in values.items()])
