"""How the error is spread over samples, wavelengths and the patches' borders."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.report.samples import label_in, read_sample
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.sample_scores import Scored
from hpc_train.util.plotting import style
from hpc_train.util.plotting.style import COLOURS, GREY, chart, plain
from hpc_train.util.quantities import quantities, sizes

SAMPLE_ERROR = "relative error of a sample"
_MOST_SAMPLES = 64
_MOST_CELLS = 2**24  # Over all samples that are read.


@dataclass(frozen=True)
class Survey:
    samples: int
    length: str  # The unit of x.
    wavenumbers: Array
    spectra: dict[str, tuple[Array, Array]]  # By target: of the truth, and of the error.
    steps: dict[str, Array]  # By axis: the RMS step of the relative error over each face.
    patches: int  # Along each axis.

    def borders(self, axis: str) -> Array:
        """As indices of `steps`."""
        return np.arange(1, self.patches) * ((len(self.steps[axis]) + 1) // self.patches) - 1

    @property
    def seam_ratio(self) -> float:
        """The step at the patches' borders over that beside them, where the flow is alike."""
        lines = [(steps, self.borders(axis)) for axis, steps in self.steps.items()]
        at = np.concatenate([steps[borders] for steps, borders in lines])
        off = np.concatenate([s.take(np.r_[b - 1, b + 1], mode="clip") for s, b in lines])
        at, off = at[np.isfinite(at)], off[np.isfinite(off)]
        return math.sqrt(np.mean(at**2) / np.mean(off**2)) if len(at) and off.any() else math.nan


def survey(scored: Scored, levels: int) -> Survey:
    """Of samples that are evenly spaced in the ranking by error."""
    files, ranked = scored.predictions, scored.ranked
    grid, spacing = files.grid, files.frame.spacing
    count = max(1, min(len(ranked), _MOST_SAMPLES, _MOST_CELLS // math.prod(grid)))
    squares = (np.fft.fftfreq(n, h) ** 2 for n, h in zip(grid, spacing, strict=True))
    width = 1 / min(n * h for n, h in zip(grid, spacing, strict=True))
    shells = np.rint(np.sqrt(reduce(np.add.outer, squares)) / width).astype(int).ravel()
    last = max(1, round(0.5 / max(spacing) / width))  # Beyond it, shells are incomplete.
    # The domain is not periodic, and the jump at its edges would drown the short waves.
    window = reduce(np.multiply.outer, map(np.hanning, grid))
    energy = np.zeros((len(files.targets), 2, max(last, shells.max()) + 1))
    jumps, faces = ([np.zeros(n - 1) for n in grid] for _ in range(2))
    groups = quantities(files.targets)
    for place in range(count):
        sample = read_sample(scored, ranked[(2 * place + 1) * len(ranked) // (2 * count)])
        truth = np.array(list(sample.truth.values()), float)
        error, fluid = np.array(list(sample.predicted.values())) - truth, ~sample.solid
        for column in (own.columns[0] for own in groups if not own.is_vector):
            # The 0 in solids is no value of a scalar, and beside an offset it would be all one saw.
            truth[column] = np.where(fluid, truth[column] - truth[column][fluid].mean(), 0)
        for own, exact, wrong in zip(energy, truth, error, strict=True):
            for total, field in zip(own, (exact, wrong), strict=True):
                power = np.abs(np.fft.fftn((field - np.average(field, weights=window)) * window))
                total += np.bincount(shells, power.ravel() ** 2, len(total))
        size = sizes(files.targets, truth, fluid, files.typical)
        for own in groups:  # Each quantity counts alike, whatever its unit.
            error[list(own.columns)] /= size[own.name] * math.sqrt(len(groups)) or math.inf
        for axis in range(len(grid)):
            wet = np.moveaxis(fluid, axis, 0)
            wet = wet[1:] & wet[:-1]
            step = np.moveaxis(np.square(np.diff(error, axis=axis + 1)).sum(0), axis, 0)
            jumps[axis] += (step * wet).reshape(len(wet), -1).sum(1)
            faces[axis] += wet.reshape(len(wet), -1).sum(1)
    spectra = {
        name: (own[0, 1 : last + 1] / total, own[1, 1 : last + 1] / total)
        for name, own in zip(files.targets, energy, strict=True)
        if (total := own[0].sum())
    }
    steps = {
        axis: np.sqrt(total / np.where(cells, cells, np.nan))
        for axis, total, cells in zip("zyx"[-len(grid) :], jumps, faces, strict=True)
    }
    unit = label_in(files.frame, "x")[3:-1] or "unit length"
    return Survey(count, unit, width * np.arange(1, last + 1), spectra, steps, 2 ** (levels - 1))


def draw_distribution(groups: Mapping[str, Array]) -> Figure:
    figure, axes = chart(SAMPLE_ERROR, "share of samples below", 3.1 + 0.06 * len(groups))
    for place, (name, errors) in enumerate(groups.items()):
        look = style.line_style(place)
        look["color"] = style.SPLIT_COLOURS.get(name, look["color"])
        ordered, label = np.sort(errors), f"{plain(name, 16)} ({len(errors)})"
        shares = np.arange(len(errors) + 1) / len(errors)
        axes.step(np.r_[ordered[0], ordered], shares, where="post", label=label, **look)
    style.value_axis(axes, "x", np.concatenate(list(groups.values())), HEADLINE)
    axes.yaxis.set_major_formatter("{x:.0%}")
    style.legend(axes)
    return figure


def draw_spectrum(found: Survey) -> Figure:
    figure, axes = chart(f"waves per {found.length}", "share of the truth's variance")
    for colour, (name, (truth, error)) in zip(COLOURS, found.spectra.items(), strict=False):
        axes.plot(found.wavenumbers, truth, color=colour, label=plain(f"{name}: truth", 20))
        axes.plot(found.wavenumbers, error, "--", color=colour, label=plain(f"{name}: error", 20))
    style.value_axis(axes, "x", found.wavenumbers)
    style.value_axis(axes, "y", list(found.spectra.values()))
    style.legend(axes, 4)
    return figure


def draw_seams(found: Survey) -> Figure:
    figure, axes = chart("position, as a share of the domain", "step of the relative error")
    for colour, (axis, steps) in zip(COLOURS, reversed(found.steps.items()), strict=False):
        places = np.arange(1, len(steps) + 1) / (len(steps) + 1)
        axes.plot(places, steps, color=colour, lw=1.2, label=f"along {axis}")
    for border in range(1, found.patches):
        label = "_" * (border - 1) + "patch border"
        axes.axvline(border / found.patches, color=GREY, ls=":", lw=1, label=label, zorder=1)
    axes.set(xlim=(0, 1), ylim=(0, None))
    axes.grid(False, axis="x")
    style.legend(axes, 4)
    return figure
