"""Which parts of a mesh's boundary are walls. What the user or the file states comes first."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.importers.meshes.faces import Faces, faces_of, join
from hpc_train.importers.meshes.mesh import Mesh
from hpc_train.importers.meshes.wall_evidence import Evidence, Verdict
from hpc_train.importers.sources import SourceError
from hpc_train.util.errors import suggest

_OPEN_NAME = re.compile(
    r"inlet|outlet|inflow|outflow|periodic|cyclic|symm|empty|far.?field|free.?stream|^proc"
)
_OPEN_BY_NAME = False, "its name says so"
_SLIP_NAME = re.compile(r"(?<!no)(?<!no[-_])slip")
_BODY_NAME = re.compile(r"foil|wing|blade|body|obstacle|^surface")
_OPEN_TYPE = re.compile(r"cyclic|empty|symmetry|wedge|processor|overset")
_PATCH_TYPE = re.compile(r"(\S+)\s*\{[^{}]*?\btype\s+(\w+)\s*;")


class WallChoice:
    """The decision for each patch, and then for the faces that are in none."""

    def __init__(
        self, mesh: Mesh, boundary: Faces, path: Path, wanted: tuple[str, ...] | None
    ) -> None:
        """`wanted` is --walls. Without it, the walls are detected."""
        pieces = defaultdict(list)
        for name, surface in mesh.patches:
            pieces[name].append(faces_of(surface, mesh))
        patches = {name: join(faces, mesh.dim) for name, faces in pieces.items()}
        patches = {name: faces for name, faces in patches.items() if len(faces)}
        velocity = boundary.velocity.copy()
        regions = {name: _covered(boundary, faces, velocity) for name, faces in patches.items()}
        self._mesh, self._boundary = mesh, boundary
        self._evidence = Evidence(mesh, boundary, velocity)
        self.patches: dict[str, Faces] = {}  # The walls, by name.
        self.notes: list[str] = []
        self.warnings: dict[str, str] = {}
        self._reasons: dict[str, dict[str, None]] = defaultdict(dict)
        self._unclear: dict[str, str] = {}
        if wanted is None:
            self._decide(patches, regions, _openfoam_types(path))
        else:
            parts = {n: boundary[part] for n, part in self._evidence.parts.items() if part.any()}
            self.patches = _matching(wanted, patches, parts)
        marked = [f"those that {mesh.immersed.level.array} marks"] if mesh.immersed else []
        names = ", ".join([*self.patches, *marked]) or "none"
        self.notes.insert(0, f"The walls are {names}. --walls names others.")

    def _decide(
        self, patches: dict[str, Faces], regions: dict[str, Array], types: dict[str, str]
    ) -> None:
        free = np.ones(len(self._boundary), bool)
        stated = {name: _stated(name, types.get(name, "")) for name in patches}
        for name, region in regions.items():
            # A name such as symmetric_airfoil or inlet_vane only seems to be that of an opening.
            body = bool(_BODY_NAME.search(name.lower()))
            if stated[name] == _OPEN_BY_NAME and self._evidence.is_body(region, named=body):
                stated[name] = None
        for name in sorted(patches, key=lambda name: stated[name] is None):
            region = regions[name] & free
            free &= ~region
            if statement := stated[name]:
                self._record(name, patches[name], *statement)
            elif self._evidence.has_flow and not patches[name].velocity.any():
                # Its own faces, since a baffle is not on the boundary.
                self._record(name, patches[name], True, "the fluid is at rest on it")
            elif regions[name].any():
                body = bool(_BODY_NAME.search(name.lower()))
                self._add(name, region, list(self._evidence.judge(region, named=True, body=body)))
            else:
                self._record(name, patches[name], False, "it is not on the mesh's boundary")
        # A file that states its walls is believed where the flow leaves a doubt about the rest.
        has_distance = self._mesh.immersed and self._mesh.immersed.is_distance
        is_believed = not self._unclear and bool(self.patches or has_distance)
        verdicts = list(self._evidence.judge(free, named=False))
        parts = self._evidence.parts
        for name in [name for name in parts if name != "resting"]:
            part = parts[name] & ~parts["bodies"] if name == "inner" else parts[name]
            self._add(name, part & free, verdicts)
        if self._unclear:
            self._report_unclear(is_believed)
        reasons = [f"{reason}: {', '.join(names)}." for reason, names in self._reasons.items()]
        self.notes.append(" ".join(reasons))

    def _add(self, name: str, region: Array, verdicts: list[Verdict]) -> None:
        verdicts = [verdict for verdict in verdicts if region[verdict.faces].any()]
        walls = [v.faces[region[v.faces]] for v in verdicts if v.kind == "wall"]
        count = sum(map(len, walls))
        whole = count == region.sum()
        if count:
            label = name if whole else f"part of {name}"
            self.patches[label] = self._boundary[np.concatenate(walls)]
        for verdict in verdicts:
            if verdict.kind == "unclear":
                self._unclear[name] = verdict.reason
            else:
                is_wall = verdict.kind == "wall"
                label = name if whole or not count else f"{'part' if is_wall else 'rest'} of {name}"
                self._explain(label, is_wall, verdict.reason)

    def _record(self, name: str, faces: Faces, is_wall: bool, reason: str) -> None:
        if is_wall:
            self.patches[name] = faces
        self._explain(name, is_wall, reason)

    def _explain(self, name: str, is_wall: bool, reason: str) -> None:
        self._reasons[f"{'A wall' if is_wall else 'No wall'}, since {reason}"][name] = None

    def _report_unclear(self, is_believed: bool) -> None:
        names = ["resting" if name.startswith("part of ") else name for name in self.patches]
        sure = list(dict.fromkeys(names))
        name, reason = next(iter(self._unclear.items()))
        text = (
            f"whether {' or '.join(self._unclear)} is a wall. As for {name}, {reason}. Name the "
            f"walls, from `--walls {','.join(sure) or 'none'}` to "
            f"`--walls {','.join([*sure, *self._unclear])}`."
        )
        if not is_believed:
            raise SourceError(f"nothing states {text}")
        self.warnings["unclear walls"] = f"Nothing states {text} It is taken for none."


def _stated(name: str, kind: str) -> tuple[bool, str] | None:
    """Whether a patch's OpenFOAM type or its name makes it a wall, and why."""
    lower = name.lower()
    if "wall" in kind.lower() or _OPEN_TYPE.match(kind):
        return "wall" in kind.lower(), f"its type is {kind}"
    if "wall" in lower:
        # OpenFOAM's tutorials have patches such as upperWall that are slip boundaries.
        return None if kind or _SLIP_NAME.search(lower) else (True, "its name says so")
    return _OPEN_BY_NAME if _OPEN_NAME.search(lower) else None


def _covered(boundary: Faces, patch: Faces, velocity: Array) -> Array:
    """The boundary's faces that lie on the patch. Their `velocity` becomes the patch's."""
    centres, reach = boundary.centres, 0.1 * boundary.normals_and_sizes()[1]
    low, high = patch.corners.min(axis=(0, 1)), patch.corners.max(axis=(0, 1))
    covered = np.maximum(low - centres, centres - high).max(axis=1) < reach
    if covered.any():
        nearest, distance = patch.nearest(centres[covered])
        close = distance < reach[covered]
        covered[covered] = close
        own = patch[nearest[close]]
        gaps = np.linalg.norm(boundary.corners[covered, :, None] - own.corners[:, None], axis=3)
        given = np.take_along_axis(own.velocity, gaps.argmin(axis=2)[..., None], axis=1)
        velocity[covered] = np.where(np.isnan(given), velocity[covered], given)
    return np.asarray(covered)


def _matching(
    wanted: tuple[str, ...], patches: dict[str, Faces], parts: dict[str, Faces]
) -> dict[str, Faces]:
    """A pattern that matches no patch may name a part of the boundary."""
    found: dict[str, Faces] = {}
    if wanted == ("none",):
        return found
    for pattern in wanted:
        matches = {name: f for name, f in patches.items() if fnmatchcase(name, pattern)}
        matches = matches or {name: f for name, f in parts.items() if fnmatchcase(name, pattern)}
        if not matches:
            names = list(patches | parts)
            raise SourceError(
                f"--walls names {pattern}, but its patches are {', '.join(names)}."
                + suggest(pattern, names)
            )
        found |= matches
    return found


def _openfoam_types(path: Path) -> dict[str, str]:
    """foamToVTK drops the patches' types, but the case that holds its folder has them."""
    for folder in path.absolute().parents[1:3]:
        if (listing := folder / "constant" / "polyMesh" / "boundary").is_file():
            return dict(_PATCH_TYPE.findall(listing.read_text(errors="replace")))
    return {}
