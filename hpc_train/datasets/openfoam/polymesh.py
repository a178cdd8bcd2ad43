"""OpenFOAM's mesh of faces, with centres, areas and volumes as OpenFOAM computes them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hpc_train.datasets.files import Fault
from hpc_train.datasets.meshes.shot import MAX_POINTS
from hpc_train.datasets.openfoam.dictionaries import Dictionary, Parser, matches
from hpc_train.datasets.openfoam.lists import read_faces
from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Polygons


@dataclass(frozen=True)
class Patch:
    name: str
    kind: str  # Such as wall, patch or empty.
    groups: tuple[str, ...]
    faces: Array  # Indices into the mesh's faces, in the order of the patch's values.

    def is_named_by(self, pattern: str) -> bool:
        return any(matches(pattern, name) for name in (self.name, *self.groups))


@dataclass(frozen=True)
class PolyMesh:
    """A face's normal points out of its owner. The inner faces come first, and have a neighbour."""

    faces: Polygons
    owner: Array
    neighbour: Array
    patches: dict[str, Patch]

    @cached_property
    def cell_count(self) -> int:
        return int(max(self.owner.max(), self.neighbour.max(initial=0))) + 1

    @cached_property
    def face_geometry(self) -> tuple[Array, Array]:
        """Each face's centre, and its normal times its area."""
        return self.faces.centres_and_area_vectors()

    @cached_property
    def cell_geometry(self) -> tuple[Array, Array]:
        """Each cell's centre and volume, from pyramids between its faces and a point within."""
        centres, vectors = self.face_geometry
        inner = slice(len(self.neighbour))
        sides = ((self.owner, centres, vectors), (self.neighbour, centres[inner], vectors[inner]))
        count = self.cell_count
        apex = np.add(*(_sum_by_cell(cells, own, count) for cells, own, _ in sides))
        apex /= np.bincount(np.concatenate([self.owner, self.neighbour]), minlength=count)[:, None]
        volumes, moments = np.zeros(count), np.zeros((count, 3))
        for sign, (cells, own_centres, own_vectors) in zip((1, -1), sides, strict=True):
            heights = own_centres - apex[cells]
            pyramids = sign * np.einsum("ij,ij->i", heights, own_vectors) / 3
            volumes += np.bincount(cells, pyramids, count)
            heights *= pyramids[:, None]
            moments += _sum_by_cell(cells, heights, count)
        if not (volumes > 0).all():
            raise Fault(f"{(~(volumes > 0)).sum()} cells have no positive volume. Run checkMesh")
        # A pyramid's centre is three quarters of the way from its apex to its base.
        return apex + 0.75 * moments / volumes[:, None], volumes


def _sum_by_cell(cells: Array, vectors: Array, count: int) -> Array:
    return np.stack([np.bincount(cells, column, count) for column in vectors.T], axis=1)


def read_polymesh(open_file: Callable[[str], AbstractContextManager[Parser]]) -> PolyMesh:
    """`open_file` opens a file of the folder polyMesh by its name."""
    with open_file("owner") as file:
        owner = file.array("label")
        if not len(owner) or not 0 <= owner.min() <= owner.max() < MAX_POINTS:
            raise Fault(f"a mesh must have from 1 to {MAX_POINTS:,} cells")
    with open_file("neighbour") as file:
        neighbour = file.array("label")
        neighbour = neighbour[neighbour >= 0]  # Old versions list -1 for the boundary.
    with open_file("points") as file:
        nodes = file.array("vector")
    with open_file("faces") as file:
        if file.header.word("class") == "faceCompactList":
            sizes, corners = np.diff(file.array("label")), file.array("label")
        else:
            sizes, corners = read_faces(file.content, file.position)
        if len(sizes) != len(owner) or corners.max() >= len(nodes) or len(neighbour) > len(owner):
            raise Fault("it does not fit the points and owner beside it. Make the mesh again")
    with open_file("boundary") as file:
        listed = file.listed_dictionaries()
        patches = {name: _patch(name, listed.section(name), len(owner)) for name in listed}
    return PolyMesh(Polygons(nodes, sizes, corners), owner, neighbour, patches)


def _patch(name: str, entries: Dictionary, face_count: int) -> Patch:
    start, count = entries.number("startFace"), entries.number("nFaces")
    if start is None or count is None or not 0 <= start <= start + count <= face_count:
        raise Fault(f"the startFace and nFaces of {name} do not fit the mesh")
    kind = entries.word("type")
    groups = (*entries.words("inGroups"), *([kind] if kind != "patch" else []))
    return Patch(name, kind, groups, np.arange(int(start), int(start + count)))


def join_meshes(parts: list[PolyMesh]) -> tuple[PolyMesh, list[Array], list[Array]]:
    """The processors' meshes as one, and the new index of each part's cells and faces.

    The faces between two processors stay patches.
    """
    inner = np.concatenate([np.arange(len(p.owner)) < len(p.neighbour) for p in parts])
    order = np.argsort(~inner, kind="stable")
    faces = np.split(np.argsort(order), np.cumsum([len(part.owner) for part in parts])[:-1])
    counts = [part.cell_count for part in parts]
    cells = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    patches: dict[str, Patch] = {}
    for part, index in zip(parts, faces, strict=True):
        for name, patch in part.patches.items():
            earlier = [patches[name].faces] if name in patches else []
            patches[name] = replace(patch, faces=np.concatenate([*earlier, index[patch.faces]]))
    mesh = PolyMesh(
        Polygons.joined([part.faces for part in parts]).select(order),
        np.concatenate([own[part.owner] for part, own in zip(parts, cells, strict=True)])[order],
        np.concatenate([own[part.neighbour] for part, own in zip(parts, cells, strict=True)]),
        patches,
    )
    return mesh, cells, faces
