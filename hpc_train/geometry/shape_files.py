"""An outline or a surface as its file has it, so that a deformed copy can be written alike."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.path import Path as ClosedLine
from scipy.spatial import KDTree

from hpc_train.geometry.grids import Array
from hpc_train.geometry.outline_files import (
    MAX_BYTES,
    chord_of,
    is_section,
    read_airfoil,
    read_polygons,
)
from hpc_train.geometry.simplices import subdivided
from hpc_train.geometry.surfaces import turn_outward
from hpc_train.geometry.wall import Polygons
from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError
from hpc_train.util.extras import require
from hpc_train.util.tables.points import read_points

MAX_TRIANGLES = 50_000
_MAX_SURFACE_BYTES = 2**26
_SURFACES = (".stl", ".ply", ".obj")
_SUFFIXES = {"airfoil": ".dat", "polygon": ".csv", "surface": ".stl"}
_LONGEST_EDGE = {2: 0.12, 3: 0.25}  # Of the shape's size. A longer edge could not bend smoothly.
_SOLID = re.compile(rb"^[ \t]*solid\b[ \t]*([^\r\n]*)", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class ShapeFile:
    kind: Literal["airfoil", "polygon", "surface"]
    nodes: Array  # On (node, axis), in the file's own coordinates.
    faces: Array  # Segments or triangles, by their nodes. Their normals point out of the bodies.
    # The node in each row of an outline's file, or the solid that each triangle belongs to.
    rows: Array
    names: tuple[str, ...] = ()  # Of an STL file's solids, which meshers turn into patches.
    upper_rows: int = 0  # In Lednicer's layout, the rows of the upper surface.

    @property
    def dim(self) -> int:
        return int(self.nodes.shape[1])

    @property
    def size(self) -> float:
        return float(np.ptp(self.nodes, axis=0).max())

    @property
    def suffix(self) -> str:
        return _SUFFIXES[self.kind]

    def write(self, path: Path, nodes: Array) -> None:
        """With `nodes` in the place of its own."""
        if self.kind == "surface":
            parts = (nodes[self.faces[self.rows == number]] for number in range(len(self.names)))
            lines = list(map(_solid, self.names, parts))
        elif self.kind == "polygon":
            lines = ["x,y", *(f"{x:.12g},{y:.12g}" for x, y in nodes[self.rows])]
        else:
            lines = [f"{x: .10f} {y: .10f}" for x, y in nodes[self.rows]]
            if upper := self.upper_rows:
                lines = [f"{upper}. {len(lines) - upper}.", "", *lines[:upper], "", *lines[upper:]]
            lines.insert(0, "Section from hpc-train optimise")
        write_atomic(path, "\n".join(lines) + "\n")

    def write_for_solver(self, path: Path, nodes: Array) -> None:
        """As `write`, but an airfoil is in Selig's order, from x = 0 and with a chord of 1."""
        if self.kind != "airfoil":
            return self.write(path, nodes)
        nose, chord = self.nodes[:, 0].min(), chord_of(self.nodes)
        rows = self.faces[:, 0]
        if (self.rows == rows[0]).sum() > 1:  # The trailing edge is sharp.
            rows = np.append(rows, rows[0])
        return replace(self, rows=rows, upper_rows=0).write(path, (nodes - [nose, 0]) / chord)


def read_shape_file(path: Path, notes: list[str]) -> ShapeFile:
    """`notes` gets a sentence for whatever is left out or added."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix not in (".dat", ".csv", ".txt", *_SURFACES):
        raise InputError(
            f"{path} is no shape file. Give an airfoil (.dat), a polygon (.csv), either as .txt, "
            "or a surface (.stl, .ply, .obj)."
        )
    try:
        with path.open("rb") as file:
            content = file.read((_MAX_SURFACE_BYTES if suffix in _SURFACES else MAX_BYTES) + 1)
        if suffix in _SURFACES:
            return _surface(path, content, notes)
        if suffix == ".dat" or (suffix == ".txt" and is_section(content)):
            return _airfoil(content, notes)
        return _outline("polygon", read_polygons(content, notes), notes)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except ValueError as error:
        raise InputError(f"{path}: {str(error).rstrip('.')}.") from None


def _airfoil(content: bytes, notes: list[str]) -> ShapeFile:
    ring = read_airfoil(content, notes)
    is_sharp = np.abs(ring[0] - ring[-1]).max() <= 1e-9 * np.ptp(ring)
    ring = ring[:-1] if is_sharp else ring
    shape = _outline("airfoil", [ring], notes)
    if len(shape.nodes) > len(ring):
        return shape if is_sharp else replace(shape, rows=shape.rows[:-1])
    # The reader reorders Lednicer's rows, so each row of the file is found again by its place.
    listed = np.concatenate([table.values for table in read_points(content, [])])
    gaps, rows = KDTree(ring).query(listed)
    is_node = gaps <= 1e-8 * shape.size
    has_counts = not is_node[0]
    rows = rows[is_node][: int(listed[0].sum()) if has_counts else None]
    if len(rows) > len(ring) + 2 or len(set(rows)) < len(ring):  # It has a camber line too.
        rows = shape.rows if is_sharp else shape.rows[:-1]
        return replace(shape, rows=rows)
    return replace(shape, rows=rows, upper_rows=int(listed[0, 0]) if has_counts else 0)


def _outline(
    kind: Literal["airfoil", "polygon"], rings: list[Array], notes: list[str]
) -> ShapeFile:
    if any(ClosedLine(a).contains_points(b).all() for a in rings for b in rings if a is not b):
        raise ValueError("one of its rings holds another; only bodies can be deformed")
    longest = _LONGEST_EDGE[2] * np.ptp(np.concatenate(rings), axis=0).max()
    finer = [_with_short_edges(ring, longest) for ring in rings]
    if (added := sum(map(len, finer)) - sum(map(len, rings))) > 0:
        notes.append(f"The outline gets {added} more points, so that its long edges can bend.")
    faces, rows, first = [], [], 0
    for ring in finer:
        own = first + np.arange(len(ring) + 1) % len(ring)
        rows.append(own)
        is_clockwise = np.linalg.det(np.stack([ring, np.roll(ring, -1, 0)], 1) - ring[0]).sum() < 0
        if is_clockwise:  # An airfoil must still begin at the upper end of its trailing edge.
            is_blunt = kind == "airfoil" and abs(ring[-1, 0] - ring[0, 0]) < abs(
                ring[-1, 1] - ring[0, 1]
            )
            own = np.append(own[-2::-1], own[-2]) if is_blunt else own[::-1]
        faces.append(np.stack([own[:-1], own[1:]], 1))
        first += len(ring)
    return ShapeFile(kind, np.concatenate(finer), np.concatenate(faces), np.concatenate(rows))


def _with_short_edges(ring: Array, longest: float) -> Array:
    pieces = []
    for start, end in zip(ring, np.roll(ring, -1, axis=0), strict=True):
        length = np.linalg.norm(end - start)
        count = 1 if length <= longest else int(np.ceil(5 * length / longest))
        pieces.append(np.linspace(start, end, count, endpoint=False))
    return np.concatenate(pieces)


def _surface(path: Path, content: bytes, notes: list[str]) -> ShapeFile:
    if len(content) > _MAX_SURFACE_BYTES:
        raise ValueError(f"it is larger than 64 MiB; use at most {MAX_TRIANGLES:,} triangles")
    require("vtk", "Reading a surface", "pyvista")
    import pyvista

    reader = pyvista.get_reader(path)
    is_text_stl = path.suffix.lower() == ".stl" and b"endsolid" in content[-1000:].lower()
    if is_text_stl:
        reader.reader.ScalarTagsOn()
    with pyvista.vtk_verbosity("off"):
        mesh = reader.read().triangulate()
    if not 4 <= mesh.n_cells <= MAX_TRIANGLES:
        raise ValueError(f"it has {mesh.n_cells:,} triangles; use 4 to {MAX_TRIANGLES:,}")
    corners = np.asarray(mesh.points, float)[mesh.regular_faces]
    if not np.isfinite(corners).all():
        raise ValueError("it has a coordinate that is not finite")
    nodes, numbers = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    faces = numbers.reshape(-1, 3)
    solids = np.asarray(mesh.cell_data.get("STLSolidLabeling", np.zeros(len(faces))), int)
    names = [name.decode(errors="replace").strip() for name in _SOLID.findall(content)]
    names = names if is_text_stl and len(names) > solids.max() else ["shape"] * (solids.max() + 1)
    is_triangle = (faces != np.roll(faces, 1, axis=1)).all(1)  # CAD programs leave collapsed ones.
    faces, solids = faces[is_triangle], solids[is_triangle]
    flip, _ = turn_outward(Polygons.regular(nodes, faces))
    faces, count = np.where(flip[:, None], faces[:, ::-1], faces), len(faces)
    longest = _LONGEST_EDGE[3] * np.ptp(nodes, axis=0).max()
    while np.linalg.norm(np.diff(nodes[faces[:, [0, 1, 2, 0]]], axis=1), axis=2).max() > longest:
        if 4 * len(faces) > MAX_TRIANGLES:
            break
        (nodes, faces), solids = subdivided(nodes, faces), np.repeat(solids, 4)
    if len(faces) > count:
        notes.append(f"The surface is split into {len(faces):,} triangles, so that it can bend.")
    return ShapeFile("surface", nodes, faces, solids, tuple(names))


def _solid(name: str, corners: Array) -> str:
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    vertices = "  vertex {:.9e} {:.9e} {:.9e}\n" * 3
    facet = f"facet normal {{:.6e}} {{:.6e}} {{:.6e}}\n outer loop\n{vertices} endloop\nendfacet\n"
    rows = np.hstack([normals, corners.reshape(-1, 9)]).tolist()
    return f"solid {name}\n{''.join(facet.format(*row) for row in rows)}endsolid {name}"
