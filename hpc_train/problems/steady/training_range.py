"""What the training data were like: their domain, and whether a new case resembles them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.datasets.summary import solid_facts, solid_rows
from hpc_train.geometry.body_measures import measure_on_grid
from hpc_train.geometry.canvas import Canvas, Pose, solver_canvas
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, Periodic, axis_names
from hpc_train.problems.conditions.angles import Angles
from hpc_train.problems.conditions.evidence import SeenCase
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.other_grid import RunGrid
from hpc_train.problems.trust.ranges import Range

# A new sample easily exceeds the extremes of a small set, so the limits lie a little beyond them.
_RANGE_SLACK = 0.05  # Of an input's range.
_DEPTH_SLACK, _REACH_SLACK = 0.5, 0.15  # Of the distance's extremes, in solids and in the fluid.
_SMALLEST = 0.5  # Of the least solid share.


@dataclass(frozen=True)
class TrainingRange:
    """All that a checkpoint records of the data that the run was trained on."""

    layout: Layout
    statistics: Statistics
    frame: Frame
    options: SteadyOptions
    distance_wraps: Periodic = ()  # By axis, whether the SDF counts the walls beyond the seam.
    seen: Sequence[SeenCase] = ()

    @property
    def run_grid(self) -> RunGrid:
        return RunGrid(self.layout, self.statistics, self.frame)

    @property
    def sdf_scale(self) -> float:
        """What a distance in the coordinates' unit is multiplied by to give the model's SDF."""
        return self.frame.sdf_scale(self.statistics.spacing) if self.layout.masked else 1.0

    @property
    def reynolds(self) -> float | None:
        """The Reynolds number of a generated set, if all its shots share one."""
        with suppress(KeyError, ValueError):
            return float((self.frame.generator or {})["reynolds"])
        return None

    @cached_property
    def parameters(self) -> list[str]:
        """The inputs that were one number in every shot."""
        return [n for n in self.layout.given if n not in (SDF, *(self.statistics.varying or ()))]

    @cached_property
    def number_scales(self) -> dict[str, float]:
        """Of each target of one number that varied: what its misses are relative to."""
        typical = self.statistics.typical(self.layout.targets)
        return {name: typical[name] for name in self.layout.numbers if typical.get(name)}

    @cached_property
    def angles(self) -> Angles:
        return Angles(self.parameters, self.seen)

    def body(self, given: Mapping[str, Array]) -> dict[str, float]:
        axes = list(self.frame.coordinates(self.layout.grid).values())
        return measure_on_grid(given[SDF], axes) if SDF in given else {}

    def warnings(self, given: Mapping[str, Array]) -> list[str]:
        """A sentence for each way in which the inputs lie outside the training data."""
        others = [name for name in given if name != SDF]
        found = [line for name in others for line in self._input_warnings(name, given[name])]
        if SDF in given:
            sdf = given[SDF]
            found += list(self._solid_warnings(sdf > 0)) or self._distance_warnings(sdf)
        numbers = {name: float(given[name].mean(dtype=float)) for name in self.parameters}
        return found + list(
            self.angles.contradictions(numbers, self.body(given) if numbers else {})
        )

    def _input_warnings(self, name: str, field: Array) -> Iterator[str]:
        low, high = (self.statistics.fields[name][end] for end in ("low", "high"))
        if self.options.mirror != "none" and name in (self.options.mirror_negate or ()):
            low, high = min(low, -high), max(high, -low)
        slack = _RANGE_SLACK * (high - low) + 1e-5 * abs(high - self.layout.offset(name))
        least, most = float(field.min()), float(field.max())
        is_beyond = least < low - slack or most > high + slack
        if is_beyond and self.seen and name in self.parameters:  # A small set needs more slack.
            known = Range.of([low, high, *(own.inputs[name] for own in self.seen)])
            is_beyond = bool(self.layout.offset(name)) or known.excludes(least)
        if is_beyond:
            digits = 12 if self.layout.offset(name) else 4
            here, there = _span(least, most, digits), _span(low, high, digits)
            yield f"{name} is {here}, and in training it was {there}."
        if least == most and name in (self.statistics.varying or ()):
            yield f"{name} is one number here, and in training it varied over the grid."

    def _solid_warnings(self, fluid: Array) -> Iterator[str]:
        if not (solids := self.statistics.solids):
            return
        dim = self.layout.dim
        own = {k: v.item() for k, v in solid_facts(np.array([solid_rows(fluid)]), dim).items()}
        seen = solids["share"]
        if not _SMALLEST * seen["low"] <= own["share"] <= 1.1 * seen["high"] + seen["std"]:
            yield (
                f"Solids fill {100 * own['share']:.2g}% of the domain, and in training they filled "
                f"{100 * seen['low']:.2g}% to {100 * seen['high']:.2g}%."
            )
        for axis, centres in zip(axis_names(dim), self.canvas.axes, strict=True):
            if f"{axis}_first" not in own.keys() & solids.keys():
                continue
            first, last = solids[f"{axis}_first"], solids[f"{axis}_last"]
            low, high, slack = first["low"], last["high"], 1 + max(first["std"], last["std"])
            if axis in str(self.options.mirror):
                low = min(low, len(centres) - 1 - high)
                high = len(centres) - 1 - low
            begin, end = own[f"{axis}_first"], own[f"{axis}_last"]
            if begin < low - slack or end > high + slack:
                here, there = (centres[[int(a), int(b)]] for a, b in ((begin, end), (low, high)))
                yield (
                    f"Solids lie at {axis} = {_span(*here)}, and in training they stayed within "
                    f"{_span(*there)}."
                )

    def _distance_warnings(self, sdf: Array) -> list[str]:
        seen, cell = self.statistics.fields[SDF], self.statistics.cell
        if sdf.min() < seen["low"] - _DEPTH_SLACK * abs(seen["low"]) - cell:
            return [
                f"A solid is {-2 * sdf.min():.3g} thick, and in training none was over "
                f"{-2 * seen['low']:.3g}."
            ]
        if sdf.max() > seen["high"] * (1 + _REACH_SLACK) + cell:
            return [
                f"The fluid reaches {sdf.max():.3g} from the nearest wall, and in training at most "
                f"{seen['high']:.3g}, so the solids lie elsewhere or the SDF has another unit."
            ]
        return []

    @cached_property
    def canvas(self) -> Canvas:
        """The domain on which new shapes are drawn."""
        layout, frame, solids = self.layout, self.frame, self.statistics.solids or {}
        if frame.generator:
            return solver_canvas(layout.dim, layout.grid[0])
        canvas = Canvas(layout.grid, frame.origin, frame.spacing, periodic=self.distance_wraps)
        if "x_first" not in solids:
            return canvas
        ends = [(solids[f"{a}_first"], solids[f"{a}_last"]) for a in axis_names(layout.dim)]
        pairs = zip(ends, layout.grid, strict=True)
        if any(first["low"] == 0 or last["high"] == n - 1 for (first, last), n in pairs):
            return replace(canvas, has_walls=True)
        # An airfoil goes where the training's solids were on average, at their mean length.
        first, last = np.array([[end["mean"] for end in pair] for pair in ends]).T
        middle = frame.origin + (first + last) / 2 * frame.spacing
        chord = float(last[-1] - first[-1] + 1) * frame.spacing[-1]
        return replace(canvas, airfoil=Pose(chord=chord, position=tuple(middle[::-1].tolist())))


def _span(low: float, high: float, digits: int = 4) -> str:
    return f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"
