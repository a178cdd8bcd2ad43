"""How the error of predicted flows is spread over wavelengths and over the patches' borders."""

import math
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

    def borders(self, axis: str) -> Array:
        """The faces between patches, as indices of `jumps[axis]`."""
        return np.arange(1, self.patches) * ((len(self.jumps[axis]) + 1) // self.patches) - 1

    @property
    def seam_ratio(self) -> float:
        """The jump at the patches' borders over that beside them, where the flow is alike."""
        lines = [(jumps, self.borders(axis)) for axis, jumps in self.jumps.items()]
        at = np.concatenate([jumps[borders] for jumps, borders in lines])
        off = np.concatenate([s.take(np.r_[b - 1, b + 1], mode="clip") for s, b in lines])
        at, off = at[np.isfinite(at)], off[np.isfinite(off)]
        return math.sqrt(np.mean(at**2) / np.mean(off**2)) if len(at) and off.any() else math.nan


def analyse_errors(scored: SampleScores, levels: int) -> ErrorAnalysis:
    """The spectra and the seams of some samples, evenly spaced in the ranking by error."""
    files, ranked = scored.predictions, scored.ranked
    grid, spacing = files.grid, files.frame.spacing
    count = max(1, min(len(ranked), _MOST_SAMPLES, _MOST_CELLS // math.prod(grid)))
    # A shell holds the Fourier modes that have about the same wavenumber, in any direction.
    squares = (np.fft.fftfreq(n, h) ** 2 for n, h in zip(grid, spacing, strict=True))
    width = 1 / min(n * h for n, h in zip(grid, spacing, strict=True))
    shells = np.rint(np.sqrt(reduce(np.add.outer, squares)) / width).astype(int).ravel()
    last = max(1, round(0.5 / max(spacing) / width))  # Beyond it, shells are incomplete.
    # The domain is not periodic, and the jump at its edges would drown the short waves.
    window = reduce(np.multiply.outer, map(np.hanning, grid))
    energy = np.zeros((len(files.fields), 2, max(last, shells.max()) + 1))
    totals, faces = ([np.zeros(n - 1) for n in grid] for _ in range(2))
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
        for axis in range(len(grid)):
            wet = np.moveaxis(fluid, axis, 0)
            wet = wet[1:] & wet[:-1]  # The faces that have fluid on both sides.
            jump = np.moveaxis(np.square(np.diff(error, axis=axis + 1)).sum(0), axis, 0)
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
    return ErrorAnalysis(count, unit, wavenumbers, spectra, jumps, patches=2 ** (levels - 1))
