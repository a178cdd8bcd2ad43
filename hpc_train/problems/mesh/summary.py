"""What one reading of a mesh shot shows. A run keeps it, to spare reading the shot again."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.body_measures import measure_body
from hpc_train.geometry.loads import Reference, integrate_loads
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.sizes import sizes_of


@dataclass(frozen=True)
class ShotSummary:
    checksum: str
    stamp: list[int]  # Of its file, to tell whether that has changed.
    points: int
    faces: int
    parameters: list[float]  # The inputs of one number.
    means: list[float]  # Of each target.
    deviations: list[float]
    loads: dict[str, float]  # The true forces, moments and coefficients.
    gross_force: float  # What the force would be if no stress cancelled another.
    reference: Reference
    sizes: dict[str, float]  # See `sizes_of`.
    stated: dict[str, float]  # Its parameters that are no inputs, such as a viscosity.
    has_reversed_shear: bool = False  # See `reversed_signs`.
    body: dict[str, float] = field(default_factory=dict)  # See `measure_body`.


def summarise(shot: MeshShot, layout: MeshLayout, stamp: list[int]) -> ShotSummary:
    wall, digest = shot.wall, hashlib.sha256()
    targets = [shot.value(name) for name in layout.targets.all]
    geometry = (shot.points, wall.centres, wall.normals, wall.force_areas)
    for values in (*geometry, *map(shot.value, layout.inputs.all), *targets):
        digest.update(np.ascontiguousarray(values).ravel().data)
    stresses = {name: shot.face_fields[name].astype(float) for name in layout.targets.faces}
    loads = integrate_loads(wall.centres, wall.normals, wall.force_areas, stresses, shot.reference)
    # With each face as a wall of its own, the same integral gives the force on each.
    alone = (wall.centres[:, None], wall.normals[:, None], wall.force_areas[:, None])
    each = integrate_loads(*alone, {k: v[:, None] for k, v in stresses.items()}, shot.reference)
    forces = [each[name] for name in force_names(loads, layout.dim)]
    return ShotSummary(
        checksum=digest.hexdigest()[:16],
        stamp=stamp,
        points=len(shot.points) if layout.has_points else 0,
        faces=len(wall) if layout.targets.faces else 0,
        parameters=[shot.scalars[name] for name in layout.inputs.scalars],
        means=[float(values.mean(dtype=float)) for values in targets],
        deviations=[
            float(values.std(dtype=float)) if np.ptp(values) else 0.0 for values in targets
        ],
        loads={name: float(value) for name, value in loads.items()},
        gross_force=float(np.linalg.norm(forces, axis=0).sum()) if forces else 0.0,
        reference=shot.reference,
        sizes=sizes_of(shot),
        body=measure_body(wall.centres, wall.force_areas),
        stated={
            name: value
            for name, value in shot.parameters.items()
            if name not in layout.inputs.scalars + layout.targets.scalars
        },
    )


def load_part(loads: Collection[str]) -> str | None:
    """ "" if the whole force is known, else "_pressure" or "_friction"; None if neither is."""
    return next((p for p in ("", "_pressure", "_friction") if f"force_x{p}" in loads), None)


def whole_loads(loads: Collection[str]) -> list[str]:
    """The forces, moments and coefficients, without their parts where the totals are known."""
    stems = [
        *(f"{kind}_{axis}" for kind in ("force", "moment") for axis in "xyz"),
        "Cd",
        "Cl",
        "Cm",
    ]
    part = load_part(loads)
    return [] if part is None else [stem + part for stem in stems if stem + part in loads]


def force_names(loads: Collection[str], dim: int) -> list[str]:
    part = load_part(loads)
    return [] if part is None else [f"force_{axis}{part}" for axis in "xyz"[:dim]]
