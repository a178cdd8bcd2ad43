"""The wall shear stress of a case that did not write it, as OpenFOAM would compute it."""

import numpy as np

from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.geometry.grids import Array


def derive_shear(case: FoamCase, faces: Array, viscosity: Array) -> Array:
    """The viscous stress on the wall, from the velocity in the first cell."""
    mesh = case.mesh
    centres, vectors = (own[faces] for own in mesh.face_geometry)
    cells = mesh.owner[faces]
    normals = -vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    distances = ((mesh.cell_geometry[0][cells] - centres) * normals).sum(1, keepdims=True)
    across = (case.field("U").cells[cells] - case.on_faces("U", faces)) / distances
    # Along the wall, the gradient is the cell's. Across it, it is the difference to the wall.
    gradient = _gauss_gradient(case, cells)
    change = across - np.einsum("fi,fij->fj", normals, gradient)
    gradient += normals[:, :, None] * change[:, None, :]
    strain = across + np.einsum("fij,fj->fi", gradient, normals)
    strain -= 2 / 3 * np.trace(gradient, axis1=1, axis2=2)[:, None] * normals
    return np.asarray(viscosity[:, None] * strain)


def _gauss_gradient(case: FoamCase, cells: Array) -> Array:
    """The derivative of component j along axis i, on (cell, i, j), by the scheme Gauss linear."""
    mesh, velocity = case.mesh, case.field("U").cells
    (face_centres, vectors), (centres, volumes) = mesh.face_geometry, mesh.cell_geometry
    wanted, place = np.unique(cells, return_inverse=True)
    sums = np.zeros((len(wanted), 3, 3))
    for sign, side in ((1, mesh.owner), (-1, mesh.neighbour)):
        faces = np.flatnonzero(np.isin(side, wanted))
        inner, outer = faces[faces < len(mesh.neighbour)], faces[faces >= len(mesh.neighbour)]
        owner, neighbour = mesh.owner[inner], mesh.neighbour[inner]
        to_owner, to_neighbour = (
            np.abs((vectors[inner] * (centres[own] - face_centres[inner])).sum(1, keepdims=True))
            for own in (owner, neighbour)
        )
        between = to_neighbour * velocity[owner] + to_owner * velocity[neighbour]
        values = np.vstack([between / (to_owner + to_neighbour), case.on_faces("U", outer)])
        fluxes = sign * vectors[faces][:, :, None] * values[:, None, :]
        np.add.at(sums, np.searchsorted(wanted, side[faces]), fluxes)
    return np.asarray(sums[place] / volumes[cells, None, None])
