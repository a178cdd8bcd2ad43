"""Which of a mesh set's variables a run reads, and which it predicts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE
from hpc_train.importers.meshes.parameters import is_result
from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.runfiles.names import HEADLINE, LOAD_ERROR
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.quantities import Quantity, quantities

_GEOMETRY = ("SDF", "none")  # As inputs, these ask for the geometry, which is always read.
WALL_VELOCITY = ("u_wall", "v_wall", "w_wall")
# Names that a prediction file uses itself: always, and if it has loads.
_TAKEN = rf"shot|sample|(point|face)_count|loss(_(fields|wall|force|scalars))?|{HEADLINE}(_.+)?"
_LOADS = rf"((force|moment)_[xyz]|C[dlm])(_pressure|_friction)?(_hat)?|{LOAD_ERROR}"


@dataclass(frozen=True)
class Variables:
    """Names, by where their values are."""

    points: tuple[str, ...] = ()
    faces: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return self.points + self.faces + self.scalars


@dataclass(frozen=True)
class MeshLayout:
    dim: int
    inputs: Variables
    targets: Variables
    has_wall: bool

    @property
    def has_points(self) -> bool:
        """Whether the model predicts anything away from the wall."""
        return bool(self.targets.points)

    @cached_property
    def quantities(self) -> list[Quantity]:
        """Their columns are among `targets.all`: point fields, then face fields, then scalars."""
        found, start = [], 0
        for names in (self.targets.points, self.targets.faces):
            found += [
                Quantity(own.name, tuple(start + column for column in own.columns), own.is_vector)
                for own in quantities(names)
            ]
            start += len(names)
        found += [
            Quantity(s, (start + n,), False, is_field=False)
            for n, s in enumerate(self.targets.scalars)
        ]
        # Two can share a name, as a field `tau` at the points and `tau_x`, `tau_y` on the wall do.
        shared = [own.name for own in found]
        return [
            replace(own, name="_".join(self.targets.all[column] for column in own.columns))
            if shared.count(own.name) > 1
            else own
            for own in found
        ]

    @property
    def velocity(self) -> tuple[int, ...]:
        """Its columns among the point targets."""
        found = quantities(self.targets.points)
        return next((own.columns for own in found if own.name == "velocity"), ())

    def read(
        self,
        path: Path,
        rename: dict[str, str] | None,
        *,
        drawing: bool = False,
        frame: int | None = None,
    ) -> MeshShot:
        """A solved shot. It is refused unless it has the run's variables where the run has them."""
        wanted = self.inputs.all + self.targets.all
        shot = read_mesh_shot(
            path, wanted, rename, drawing=drawing, optional=WALL_VELOCITY, frame=frame
        )
        self.require_fit(shot, path, self.inputs, self.targets)
        return shot

    def require_fit(self, shot: MeshShot, source: Path | str, *needed: Variables) -> None:
        if shot.dim != self.dim:
            raise InputError(f"{source} is {shot.dim}-D, and the run's shots are {self.dim}-D.")
        if bool(len(shot.wall)) != self.has_wall:
            own, others = ("no wall", "one") if self.has_wall else ("a wall", "none")
            raise InputError(f"{source} has {own}, and the run's shots have {others}.")
        for names in needed:
            for wanted, found, place in (
                (names.points, shot.point_fields, "one value per point"),
                (names.faces, shot.face_fields, "one value per wall face"),
                (names.scalars, shot.scalars, "one number"),
            ):
                if missing := [name for name in wanted if name not in found]:
                    raise InputError(f"{source} needs {missing[0]}, as {place}.")


def choose_layout(source: Path, options: MeshOptions, changing: Sequence[str] = ()) -> MeshLayout:
    """By default the inputs are the parameters of the shot, and the targets are all its fields.

    `changing` names what has a time axis in a trajectory. Its other fields are inputs by default.
    """
    inputs = [name for name in options.inputs or () if name not in _GEOMETRY]
    wanted = options.targets and (*inputs, *options.targets)
    if changing and options.inputs is None:
        wanted = None
    shot = read_mesh_shot(source, wanted, options.rename, frame=-1 if changing else None)
    fields = [*shot.point_fields, *shot.face_fields]
    free = [name for name in fields if name not in (*inputs, *WALL_VELOCITY)]
    static = [name for name in free if changing and name not in changing]
    targets = options.targets or [name for name in free if name not in static]
    if options.inputs is None:
        inputs = [n for n in shot.parameters if n not in targets and not is_result(n, None)]
        inputs += [name for name in static if name not in targets]
    if not targets:
        raise InputError(f"{source} has no field to predict. Is its case solved?")
    if both := [name for name in inputs if name in targets]:
        raise InputError(f"{both[0]} is both an input and a target. Leave it out of one.")
    known = [*fields, *shot.scalars]
    for name in (*inputs, *targets):
        if name not in known:
            raise InputError(
                f"{source} has no {name}; it has {', '.join(known)}.{suggest(name, known)}"
            )
    layout = MeshLayout(shot.dim, _placed(inputs, shot), _placed(targets, shot), len(shot.wall) > 0)
    _require_readable_inputs(layout)
    _require_free_names(layout, source)
    return layout


def _require_readable_inputs(layout: MeshLayout) -> None:
    for place, inputs, targets in (
        ("at the points", layout.inputs.points, layout.targets.points),
        ("on the wall", layout.inputs.faces, layout.targets.faces),
    ):
        if inputs and not targets:
            raise InputError(
                f"The input {inputs[0]} is a field {place}, and the model reads it only to predict "
                "a field there. Add one to the targets, or leave the input out."
            )


def _require_free_names(layout: MeshLayout, source: Path) -> None:
    """Otherwise the clash would show only after training, when predictions are written."""
    targets = layout.targets
    derived = {name + end for name in targets.all for end in ("_hat", "_std", "_regression")}
    for name in (*targets.all, *layout.inputs.scalars):
        if name in (WALL_PRESSURE, *SHEAR) and name not in targets.faces:
            fault = f"{name} is the name of a load with one value per wall face"
        elif (
            name in derived
            or re.fullmatch(_TAKEN, name)
            or (
                targets.faces
                and name in targets.points + targets.faces
                and re.fullmatch(_LOADS, name)
            )
        ):
            fault = f"the name {name} is taken in a prediction file"
        else:
            continue
        raise InputError(f"{source}: {fault}. Give it another with --rename {name}=NEW.")


def geometry_names(layout: MeshLayout) -> tuple[list[str], list[str]]:
    """In a prediction file: of the points, and of the faces. Pictures of a flow need its wall."""
    axes, has_fields = "xyz"[: layout.dim], layout.has_points or layout.targets.faces
    faces = [f"{kind}_{axis}" for kind in ("face", "normal") for axis in axes]
    return (
        [*axes] if layout.has_points else [],
        [*faces, "area", "in_forces"] if layout.has_wall and has_fields else [],
    )


def geometry_values(shot: MeshShot, layout: MeshLayout) -> dict[str, Array]:
    (points, faces), wall = geometry_names(layout), shot.wall
    on_wall = (*wall.centres.T, *wall.normals.T, wall.areas, np.sign(wall.force_areas))
    return dict(zip(points, shot.points.T, strict=False)) | dict(zip(faces, on_wall, strict=False))


def columns(fields: dict[str, Array], names: Sequence[str], count: int) -> Array:
    """The named fields of `count` points or faces, side by side."""
    return np.stack([fields[name] for name in names], 1) if names else np.zeros((count, 0))


def _placed(names: Sequence[str], shot: MeshShot) -> Variables:
    places = (shot.point_fields, shot.face_fields, shot.scalars)
    return Variables(*(tuple(name for name in names if name in place) for place in places))
