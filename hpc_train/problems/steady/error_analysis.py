"""How the error of predicted flows is spread over wavelengths and over the patches' borders."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

import numpy as np

from hpc_train.geometry.grids import Array, axis_names
from hpc_train.problems.painter import PredictedFlow
from hpc_train.runfiles.sample_scores import SampleScores
from hpc_train.util.quantities import quantities, sizes

_MOST_SAMPLES, _MOST_CELLS = 64, 2**24  # The most that is read, in all.


@dataclass(frozen=True)
class ErrorAnalysis:
    samples: int
    length_unit: str
    wavenumbers: Array
    spectra: dict[str, tuple[Array, Array]]  # By target: of the truth, and of the error.
    jumps: dict[str, Array]  # By axis: the RMS jump of the relative error across each face.
    patches: int  # Along each axis.
    periodic: Collection[str] = ()  # On these axes, the last face joins the last cell to the first.

    def cells(self, axis: str) -> int:
        return len(self.jumps[axis]) + (axis not in self.periodic)

    def borders(self, axis: str) -> Array:
        """The faces between patches, as indices of `jumps[axis]`."""
        inner = np.arange(1, self.patches) * (self.cells(axis) // self.patches) - 1
        has_seam = axis in self.periodic and self.patches > 1
        return np.append(inner, self.cells(axis) - 1) if has_seam else inner

    @property
    def seam_ratio(self) -> float:
        """The jump at the patches' borders over that beside them, where the flow is alike."""
        at, off = (
            np.concatenate([self._near_borders(a, steps) for a in self.jumps])
            for steps in ([0], [-1, 1])
        )
        at, off = at[np.isfinite(at)], off[np.isfinite(off)]
        return math.sqrt(np.mean(at**2) / np.mean(off**2)) if len(at) and off.any() else math.nan

    def _near_borders(self, axis: str, steps: list[int]) -> Array:
        faces = np.add.outer(steps, self.borders(axis)).ravel()
        return self.jumps[axis].take(faces, mode="wrap" if axis in self.periodic else "clip")


def analyse_errors(
    scored: SampleScores, levels: int, periodic: Collection[str] = ()
) -> ErrorAnalysis:
    """The spectra and the seams of some samples, evenly spaced in the ranking by error."""
    files, ranked = scored.predictions, scored.ranked
    grid, spacing = files.grid, files.frame.spacing
    count = max(1, min(len(ranked), _MOST_SAMPLES, _MOST_CELLS // math.prod(grid)))
    # A shell holds the Fourier modes that have about the same wavenumber, in any direction.
    squares = (np.fft.fftfreq(n, h) ** 2 for n, h in zip(grid, spacing, strict=True))
    width = 1 / min(n * h for n, h in zip(grid, spacing, strict=True))
    shells = np.rint(np.sqrt(reduce(np.add.outer, squares)) / width).astype(int).ravel()
    last = max(1, round(0.5 / max(spacing) / width))  # Beyond it, shells are incomplete.
    # Where the domain is not periodic, the jump at its edges would drown the short waves.
    sides = [(n, axis in periodic) for n, axis in zip(grid, axis_names(len(grid)), strict=True)]
    window = reduce(
        np.multiply.outer, (np.ones(n) if wraps else np.hanning(n) for n, wraps in sides)
    )
    energy = np.zeros((len(files.fields), 2, max(last, shells.max()) + 1))
    totals, faces = ([np.zeros(n if wraps else n - 1) for n, wraps in sides] for _ in range(2))
    groups = quantities(files.fields)
    for place in range(count):
        sample = PredictedFlow.read(files, ranked[(2 * place + 1) * len(ranked) // (2 * count)])
        truth = np.array(list(sample.truth.values()), float)
        error, fluid = np.array(list(sample.predicted.values())) - truth, ~sample.solid
        for column in (own.columns[0] for own in groups if not own.is_vector):
            # A scalar is stored as 0 in solids. Beside an offset, that jump would drown the rest.
            truth[column] = np.where(fluid, truth[column] - truth[column][fluid].mean(), 0)
        for own, exact, wrong in zip(energy, truth, error, strict=True):
            for total, field in zip(own, (exact, wrong), strict=True):
                power = np.abs(np.fft.fftn((field - np.average(field, weights=window)) * window))
                total += np.bincount(shells, power.ravel() ** 2, len(total))
        size = sizes(files.fields, truth, fluid, files.typical)
        for own in groups:  # Each quantity counts alike, whatever its unit.
            error[list(own.columns)] /= size[own.name] * math.sqrt(len(groups)) or math.inf
        for axis, count_of_faces in enumerate(map(len, faces)):
            wet = fluid & np.roll(fluid, -1, axis)  # The faces that have fluid on both sides.
            jump = np.square(np.roll(error, -1, axis + 1) - error).sum(0)
            wet, jump = (np.moveaxis(own, axis, 0)[:count_of_faces] for own in (wet, jump))
            totals[axis] += (jump * wet).reshape(len(wet), -1).sum(1)
            faces[axis] += wet.reshape(len(wet), -1).sum(1)
    spectra = {
        name: (own[0, 1 : last + 1] / total, own[1, 1 : last + 1] / total)
        for name, own in zip(files.fields, energy, strict=True)
        if (total := own[0].sum())
    }
    jumps = {
        axis: np.sqrt(total / np.where(cells, cells, np.nan))
        for axis, total, cells in zip(axis_names(len(grid)), totals, faces, strict=True)
    }
    unit = files.frame.attributes("x")["units"]
    unit = "unit length" if unit in ("1", "unknown") else unit
    wavenumbers = width * np.arange(1, last + 1)
    return ErrorAnalysis(count, unit, wavenumbers, spectra, jumps, 2 ** (levels - 1), periodic)
