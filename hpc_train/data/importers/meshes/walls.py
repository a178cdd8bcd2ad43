"""Which parts of a mesh's boundary are walls."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

from hpc_train.data.grids import Array
from hpc_train.data.importers.meshes.faces import Faces, faces_of, join
from hpc_train.data.importers.meshes.mesh import Mesh
from hpc_train.data.importers.samples import SourceError
from hpc_train.errors import suggest

_OPEN_NAME = re.compile(r"inlet|outlet|inflow|outflow|periodic|cyclic|symm|empty|far_?field|^proc")
_OPEN_TYPE = re.compile(r"cyclic|empty|symmetry|wedge|processor|overset")
_PATCH_TYPE = re.compile(r"(\S+)\s*\{[^{}]*?\btype\s+(\w+)\s*;")
_AT_REST = 1e-4  # Of the greatest speed in the mesh.
_MOSTLY = 0.8


def find_walls(
    mesh: Mesh, boundary: Faces, path: Path, wanted: tuple[str, ...] | None
) -> tuple[Faces, list[str]]:
    """The walls' faces, and the names of their patches."""
    pieces: dict[str, list[Faces]] = {}
    for name, surface in mesh.patches:
        pieces.setdefault(name, []).append(faces_of(surface, mesh))
    patches = {name: join(faces, mesh.dim) for name, faces in pieces.items()}
    hull = _Hull(boundary)
    named = any(map(len, patches.values()))
    patches = {
        n: f for n, f in (patches if named else _sides(mesh, boundary, hull)).items() if len(f)
    }
    velocity = mesh.velocity(mesh.cells.point_data)
    speed = 0.0 if velocity is None else np.nan_to_num(np.linalg.norm(velocity, axis=1)).max()
    if wanted is not None:
        walls = {name: patches[name] for name in _matching(wanted, list(patches))}
    elif named:
        types = _openfoam_types(path)
        walls = {n: f for n, f in patches.items() if _is_wall(n, types.get(n, ""), f, hull, speed)}
    else:
        walls = {}
        for name, faces in patches.items():
            resting = _resting(faces, speed)
            # A corner point may carry the value of the inlet next to it.
            if name == "inner" or resting.mean() > _MOSTLY:
                walls[name] = faces
            elif resting.any():
                walls[f"part of {name}"] = faces[resting]
    return join(list(walls.values()), mesh.dim), list(walls)


class _Hull:
    """Inlets and far fields lie on the mesh's convex hull; bodies, steps and bumps do not."""

    def __init__(self, boundary: Faces) -> None:
        points = boundary.corners.reshape(-1, boundary.corners.shape[-1])
        self._planes = np.unique(ConvexHull(np.unique(points, axis=0)).equations, axis=0)

    def holds(self, faces: Faces) -> Array:
        normals, sizes = faces.normals_and_sizes()
        centres, held = faces.centres, np.zeros(len(faces), bool)
        chunk = max(1, 2**22 // len(self._planes))
        for start in range(0, len(faces), chunk):
            some = slice(start, start + chunk)
            depth = -(centres[some] @ self._planes[:, :-1].T + self._planes[:, -1])
            parallel = np.abs(normals[some] @ self._planes[:, :-1].T) > 0.95
            held[some] = (parallel & (depth < 0.1 * sizes[some, None])).any(axis=1)
        return held


def _sides(mesh: Mesh, boundary: Faces, hull: _Hull) -> dict[str, Faces]:
    """Names for the boundary of a mesh without patches."""
    sides, rest = {}, np.ones(len(boundary), bool)
    for axis in range(mesh.dim):
        for end, position in (("min", mesh.low[axis]), ("max", mesh.high[axis])):
            on = (np.abs(boundary.corners[:, :, axis] - position) <= mesh.tiny).all(axis=1)
            sides["xyz"[axis] + end] = boundary[on]
            rest &= ~on
    others = boundary[rest]
    outer = hull.holds(others)
    return sides | {"outer": others[outer], "inner": others[~outer]}


def _is_wall(name: str, kind: str, faces: Faces, hull: _Hull, speed: float) -> bool:
    if "wall" in kind.lower() or _OPEN_TYPE.match(kind):
        return "wall" in kind.lower()
    if "wall" in name.lower() or _OPEN_NAME.search(name.lower()):
        return "wall" in name.lower()
    if _resting(faces, speed).mean() > _MOSTLY:
        return True
    # What is left inside the hull is a moving or a slip wall, unless fluid crosses it.
    velocity = faces.velocity.mean(axis=1)
    across = np.abs((velocity * faces.normals_and_sizes()[0]).sum(axis=1)).sum()
    crossed = across > 0.3 * np.linalg.norm(velocity, axis=1).sum()
    return not crossed and hull.holds(faces).mean() < 0.5


def _resting(faces: Faces, speed: float) -> Array:
    return np.asarray(np.linalg.norm(faces.velocity, axis=2).max(axis=1) < _AT_REST * speed)


def _matching(wanted: tuple[str, ...], names: list[str]) -> list[str]:
    if wanted == ("none",):
        return []
    for pattern in wanted:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise SourceError(
                f"--walls names {pattern}, but its patches are {', '.join(names)}."
                + suggest(pattern, names)
            )
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in wanted)]


def _openfoam_types(path: Path) -> dict[str, str]:
    """foamToVTK drops the patches' types, but the case that holds its folder has them."""
    for folder in path.absolute().parents[1:3]:
        if (listing := folder / "constant" / "polyMesh" / "boundary").is_file():
            return dict(_PATCH_TYPE.findall(listing.read_text(errors="replace")))
    return {}
