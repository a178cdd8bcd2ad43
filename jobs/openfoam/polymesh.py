"""Joins structured blocks of hexahedra, and writes them as an OpenFOAM polyMesh."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.spatial import KDTree

DEPTH = 0.1  # A 2-D mesh is one cell thick, and this is that cell's size in z.

# A cell's corners as (i, j, k) offsets, and the corners of its sides at low i, high i, low j,
# high j, low k and high k. In a right-handed block, each side's normal points out of the cell.
CORNERS = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]
SIDES = [(0, 4, 7, 3), (1, 2, 6, 5), (0, 1, 5, 4), (3, 7, 6, 2), (0, 3, 2, 1), (4, 5, 6, 7)]


@dataclass
class Block:
    """A structured grid. Blocks are joined wherever their points coincide.

    `points` is a complex array x + iy of shape (i, j) in 2-D, and has the shape (i, j, k, 3) in
    3-D. `wall` names the patch at i = 0, if that side lies on a body.
    """

    points: np.ndarray
    wall: str | None = None


def graded(length: float, first: float, cells: int, refine: int = 1) -> np.ndarray:
    """Returns positions from 0 to `length`, whose spacing grows geometrically from `first`.

    `refine` splits each of the `cells` into that many, with the same smooth growth.
    """
    ratio = brentq(lambda ratio: first * np.sum(ratio ** np.arange(cells)) - length, 1, 3)
    steps = np.linspace(0, cells, cells * refine + 1)
    return length * (ratio**steps - 1) / (ratio**cells - 1)


def write_mesh(blocks: list[Block], folder: Path) -> None:
    """Writes the blocks to `folder`. Open sides that are not walls form the patch `farfield`."""
    points, faces, patch_of = [], [], []
    for block in blocks:
        block_points, block_faces, block_patches = _cell_sides(block)
        faces.append(block_faces + sum(map(len, points)))
        points.append(block_points)
        patch_of.append(block_patches)
    points, new_index = _merge_coincident(np.concatenate(points))
    faces, patch_of = new_index[np.concatenate(faces)], np.concatenate(patch_of)
    cell_of = np.arange(len(faces)) // len(SIDES)

    # A side that two cells have is an internal face. OpenFOAM wants the lower cell as its owner,
    # and these faces sorted by owner, then by neighbour.
    corners = np.sort(faces, axis=1)
    order = np.lexsort(corners.T)
    repeated = (corners[order[1:]] == corners[order[:-1]]).all(axis=1)
    owned, opposite = order[:-1][repeated], order[1:][repeated]
    by_cells = np.lexsort((cell_of[opposite], cell_of[owned]))
    owned, opposite = owned[by_cells], opposite[by_cells]
    patch_of[owned] = patch_of[opposite] = None

    types = {block.wall: "wall" for block in blocks if block.wall} | {"farfield": "patch"}
    if "frontAndBack" in patch_of:
        types["frontAndBack"] = "empty"
    kept, patches = owned, []
    for name, kind in types.items():
        members = np.flatnonzero(patch_of == name)
        patches.append(f"{name} {{ type {kind}; nFaces {len(members)}; startFace {len(kept)}; }}")
        kept = np.concatenate([kept, members])

    folder.mkdir(parents=True, exist_ok=True)
    point_rows = [f"({x:.14g} {y:.14g} {z:.14g})" for x, y, z in points.tolist()]
    face_rows = [f"4({a} {b} {c} {d})" for a, b, c, d in faces[kept].tolist()]
    _write_list(folder / "points", "vectorField", point_rows)
    _write_list(folder / "faces", "faceList", face_rows)
    _write_list(folder / "owner", "labelList", cell_of[kept].tolist())
    _write_list(folder / "neighbour", "labelList", cell_of[opposite].tolist())
    _write_list(folder / "boundary", "polyBoundaryMesh", patches)


def _cell_sides(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a block's points, the six sides of each cell, and each side's patch if left open."""
    grid = block.points
    flat = np.iscomplexobj(grid)
    if flat:
        plane = grid[..., np.newaxis]
        depths = [-DEPTH / 2, DEPTH / 2]
        grid = np.stack(np.broadcast_arrays(plane.real, plane.imag, depths), axis=-1)
    # All cells decide, because one corner alone can mislead: at a cusp it is nearly flat.
    edges = np.stack(np.gradient(grid, axis=(0, 1, 2)), axis=-1)
    if np.linalg.det(edges).sum() < 0:
        grid = grid[:, :, ::-1]  # Makes the block right-handed.

    points = grid.reshape(-1, 3)
    index = np.arange(len(points)).reshape(grid.shape[:3])
    ni, nj, nk = (size - 1 for size in index.shape)
    cells = np.stack([index[i : i + ni, j : j + nj, k : k + nk] for i, j, k in CORNERS], axis=-1)
    patches = np.full((ni, nj, nk, len(SIDES)), "farfield", dtype=object)
    if block.wall:
        patches[0, :, :, 0] = block.wall
    if flat:
        patches[..., 4:] = "frontAndBack"
    return points, cells[..., SIDES].reshape(-1, 4), patches.ravel()


def _merge_coincident(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct points, and the index among them of each given point."""
    lowest = [min(twins) for twins in KDTree(points).query_ball_point(points, 1e-9)]
    distinct, new_index = np.unique(lowest, return_inverse=True)
    return points[distinct], new_index


def _write_list(path: Path, kind: str, rows: list) -> None:
    header = ["version 2.0;", "format ascii;", f"class {kind};", f"object {path.name};"]
    lines = ["FoamFile", "{", *(f"    {line}" for line in header), "}", "", len(rows)]
    path.write_text("\n".join(map(str, [*lines, "(", *rows, ")", ""])))
