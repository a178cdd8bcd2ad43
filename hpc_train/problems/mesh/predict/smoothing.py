"""Taking the cell-to-cell roughness out of predicted fields, so that a solver converges sooner.

A network's error is small, but it is rough. SIMPLEC damps a rough pressure only by about the
relaxation factor per iteration, and it counts fully in the residuals, whereas the large but smooth
error of a uniform start fades quickly. Without smoothing, a start from a prediction that is right
to 1% can therefore take more iterations than a uniform one.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import LinearOperator, cg

from hpc_train.datasets.openfoam.polymesh import PolyMesh
from hpc_train.geometry.grids import Array

# By the name of the field's file. A wave over 2 pi * strength^(1/4) cells keeps half its height.
_STRENGTHS = {"p": 60.0, "U": 2.0}
# Of a field's standard deviation. What changes more, such as a boundary layer, is the flow itself.
_LARGEST_CHANGE = 0.05


def smoothed(mesh: PolyMesh, fields: dict[str, Array]) -> dict[str, Array]:
    """A field f moves towards the g with g + strength * L(L(g)) = f. Only U and p change.

    L sums the differences between a cell and its neighbours, whatever their size.
    """
    count, pairs = mesh.cell_count, (mesh.owner[: len(mesh.neighbour)], mesh.neighbour)
    links = coo_array((np.ones(len(mesh.neighbour)), pairs), shape=(count, count)).tocsr()
    degrees = links.sum(0) + links.sum(1)

    def differences(values: Array) -> Array:
        return np.asarray(degrees * values - links @ values - links.T @ values)

    def smooth(values: Array, strength: float) -> Array:
        operator = LinearOperator(
            (count, count), lambda g: g + strength * differences(differences(g)), dtype=float
        )
        mean = values.mean()  # An offset, as that of a pressure, must not loosen the tolerance.
        return np.asarray(mean + cg(operator, values - mean, values - mean, atol=0.0)[0])

    found = dict(fields)
    for name in fields.keys() & _STRENGTHS.keys():
        change = np.apply_along_axis(smooth, 0, fields[name], _STRENGTHS[name]) - fields[name]
        if limit := _LARGEST_CHANGE * np.sqrt(fields[name].var(0).sum()):
            found[name] = fields[name] + limit * np.tanh(change / limit)
    return found
