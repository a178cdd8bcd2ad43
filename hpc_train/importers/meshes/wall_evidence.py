"""What the shape of a boundary and the velocity on it show, where nothing states its kind."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial import ConvexHull

from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.meshes.faces import Faces, box_sides, connected_pieces
from hpc_train.importers.meshes.mesh import Mesh

_AT_REST = 1e-4  # Of the greatest speed in the mesh.
_ACROSS, _ALONG = 0.5, 0.15  # The share of the speed that is normal to a face.

Kind = Literal["wall", "open", "unclear"]


@dataclass(frozen=True)
class Verdict:
    faces: Array  # Indices into the boundary.
    kind: Kind
    reason: str


class Evidence:
    """`velocity` is at the corners of the boundary's faces: the patches' own, or the volume's."""

    def __init__(self, mesh: Mesh, boundary: Faces, velocity: Array) -> None:
        self._nodes = boundary.nodes(mesh.tiny)
        self._box = box_sides(mesh, boundary)
        self._on_box = np.any(list(self._box.values()), axis=0)
        self.parts = self._box | _other_parts(mesh, boundary, self._nodes, self._on_box)
        normals, sizes = boundary.normals_and_sizes()
        self._area = sizes ** (mesh.dim - 1)
        components = [mesh.fields[name] for name in VELOCITY[: mesh.dim] if name in mesh.fields]
        top_speed = max((np.abs(np.nan_to_num(c.values)).max() for c in components), default=0)
        self.has_flow = len(components) == mesh.dim and bool(top_speed > 0)
        self.parts["resting"] = np.zeros(len(boundary), bool)
        if not self.has_flow:
            return
        self._cell_centred = components[0].on_cells
        speeds = np.linalg.norm(velocity, axis=2)
        self._speed = speeds.mean(axis=1)
        self._normal_speed = np.abs((velocity.mean(axis=1) * normals).sum(axis=1))
        # The change from each face to the middle of its cell.
        at_face = boundary.velocity.mean(axis=1)
        inside = mesh.velocity(mesh.cells.point_data_to_cell_data().cell_data)
        assert inside is not None
        inside = inside[boundary.cell]
        inside_speed = np.linalg.norm(inside, axis=1)
        depth = np.abs(((mesh.cell_centres()[boundary.cell] - boundary.centres) * normals).sum(1))
        width = np.abs(normals) @ (mesh.high - mesh.low)
        with np.errstate(divide="ignore", invalid="ignore"):
            self._slowing = 1 - np.linalg.norm(at_face, axis=1) / inside_speed
            self._shear = np.linalg.norm(inside - at_face, axis=1) / depth * width / self._speed
        # A far field in still fluid is slow too, but no slower than the fluid beside it.
        still = speeds <= np.minimum(_AT_REST * top_speed, 0.01 * inside_speed[:, None])
        self.parts["resting"] = self._resting(still)
        self._crossed = ~self.parts["resting"] & (self._normal_speed > _ACROSS * self._speed)

    def judge(self, region: Array, *, named: bool, body: bool = False) -> Iterator[Verdict]:
        """Judge each piece of `region`: a patch if `named`, or else the faces in no patch.

        With `body`, the patch's name suggests a body.
        """
        resting, holes = region & self.parts["resting"], region & self.parts["bodies"]
        faces = np.flatnonzero(holes & ~resting)
        if named and not body and faces.size and self._flows_through(faces):
            yield Verdict(faces, "open", "the fluid crosses it")
            holes &= resting
        yield Verdict(np.flatnonzero(holes), "wall", "it encloses a body")
        yield Verdict(np.flatnonzero(resting & ~holes), "wall", "the fluid is at rest on it")
        rest = region & ~resting & ~self.parts["bodies"]
        others = np.flatnonzero(rest & ~self._on_box)
        pieces = [np.flatnonzero(rest & side) for side in self._box.values()]
        pieces += [others[piece] for piece in connected_pieces(self._nodes[others])]
        for faces in pieces:
            if faces.size:
                # Beside faces at rest, those that the fluid slides along are a symmetry plane.
                yield Verdict(faces, *self._kind(faces, named, body and not resting.any()))

    def is_body(self, region: Array, *, named: bool) -> bool:
        """Whether the fluid passes around these faces, or rests on ones `named` as a body."""
        faces = np.flatnonzero(region)
        if not faces.size or not self.has_flow:
            return False
        is_hole = self.parts["bodies"][faces].all() and not self._flows_through(faces)
        return bool(is_hole or (named and self.parts["resting"][faces].all()))

    def _kind(self, faces: Array, named: bool, body: bool) -> tuple[Kind, str]:
        """The kind of a piece of the outer boundary that is not at rest, and the reason."""
        inner = faces[self.parts["inner"][faces]]
        if not self.has_flow:
            if not inner.size:
                return "wall" if body else "open", "there is no velocity to judge it by"
            return "wall" if named else "unclear", "it may be a step, or the edge of a crop"
        along = self._share(faces, self._normal_speed[faces] < _ALONG * self._speed[faces])
        if body and not self._flows_through(faces):
            return "wall", "its name suggests a body, and the fluid does not cross it"
        slowing = self._slowing[faces]
        if self._share(faces, slowing > (0.1 if self._cell_centred else 0.2)) > 0.3:
            return "unclear", "the fluid slows towards it, but the file has no velocity of 0 on it"
        # The steps of a crop's ragged edge face the flow, unlike a bump.
        if inner.size > 2 and self._crossed[inner].mean() < 0.1:
            return "wall" if named else "unclear", "the fluid slides along a bump or a step on it"
        if along < 0.5:
            return "open", "the fluid crosses it"
        if self._cell_centred and self._share(faces, np.abs(slowing) > 0.01) > 0.2:
            return "unclear", "the velocity is known in the cells only, and changes towards it"
        if np.median(self._shear[faces]) > 0.5:
            speed = self._speed[faces]
            uniform = self._share(faces, np.isclose(speed, np.median(speed), 1e-5, 0)) > 0.6
            closed = not self._crossed.any()
            if uniform and closed:
                return "wall", "it moves, and drives a closed flow"
            if uniform or closed:
                return "unclear", "it drags the fluid along, as a moving wall does"
        return "open", "the fluid slips along it"

    def _flows_through(self, faces: Array) -> bool:
        if not self.has_flow:
            return False
        area = self._area[faces]
        return bool(self._normal_speed[faces] @ area > 0.3 * self._speed[faces] @ area)

    def _resting(self, still: Array) -> Array:
        """The faces at rest. A point where two sides meet may have the inlet's velocity."""
        resting = still.all(axis=1)
        for side in (*self._box.values(), ~self._on_box):
            shared = np.isin(self._nodes, self._nodes[~side])
            rim = side & ~resting & (still | shared).all(axis=1) & (still & ~shared).any(axis=1)
            if self._area[rim].sum() < 0.3 * self._area[side].sum():
                resting |= rim
        return np.asarray(resting)

    def _share(self, faces: Array, which: Array) -> float:
        return float(np.average(which, weights=self._area[faces]))


def _other_parts(mesh: Mesh, boundary: Faces, nodes: Array, on_box: Array) -> dict[str, Array]:
    """Names for the parts off the box: `outer` is on the convex hull, and `inner` is the rest.

    Of that, `bodies` are the holes: pieces that are not joined to the outside.
    """
    outer = ~on_box
    outer[~on_box] = _on_hull(boundary[~on_box], boundary)
    to_box = np.minimum(boundary.corners - mesh.low, mesh.high - boundary.corners).min(axis=(1, 2))
    bodies = np.zeros(len(boundary), bool)
    for piece in connected_pieces(nodes):
        bodies[piece] = to_box[piece].min() > mesh.tiny
    return {"outer": outer & ~bodies, "inner": ~on_box & ~outer | bodies, "bodies": bodies}


def _on_hull(faces: Faces, boundary: Faces) -> Array:
    points = boundary.corners.reshape(-1, boundary.corners.shape[-1])
    planes = np.unique(ConvexHull(np.unique(points, axis=0)).equations, axis=0)
    normals, sizes = faces.normals_and_sizes()
    centres, held = faces.centres, np.zeros(len(faces), bool)
    chunk = max(1, 2**22 // len(planes))
    for start in range(0, len(faces), chunk):
        some = slice(start, start + chunk)
        depth = -(centres[some] @ planes[:, :-1].T + planes[:, -1])
        parallel = np.abs(normals[some] @ planes[:, :-1].T) > 0.95
        held[some] = (parallel & (depth < 0.1 * sizes[some, None])).any(axis=1)
    return held
