"""What the training data were like: their domain, and whether a new case resembles them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.datasets.summary import solid_facts, solid_rows
from hpc_train.geometry.canvas import Canvas, Pose, solver_canvas
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, axis_names
from hpc_train.problems.steady.options import SteadyOptions

# A new draw passes the extremes of a small set easily, so the limits lie a little beyond them.
_RANGE_SLACK = 0.05  # Of an input's range.
_DEPTH_SLACK, _REACH_SLACK = 0.5, 0.15  # Of the distance's extremes, in solids and in the fluid.
_SMALLEST = 0.5  # Of the least solid share.


class Familiarity:
    def __init__(
        self, layout: Layout, statistics: Statistics, frame: Frame, options: SteadyOptions
    ) -> None:
        self._layout, self._statistics, self._options = layout, statistics, options
        self._solids = statistics.solids or {}
        self.canvas = self._canvas(frame)
        self.unit = sdf_scale(layout, statistics, frame)

    def doubts(self, given: Mapping[str, Array]) -> list[str]:
        """A sentence for each way in which the inputs lie outside the training data."""
        found = [doubt for name, field in given.items() for doubt in self._of_input(name, field)]
        if SDF in given:
            found += list(self._of_solids(given[SDF] > 0)) or self._of_distance(given[SDF])
        return found

    def _of_input(self, name: str, field: Array) -> Iterator[str]:
        if name == SDF:
            return
        low, high = (self._statistics.fields[name][end] for end in ("low", "high"))
        if self._options.mirror != "none" and name in (self._options.mirror_negate or ()):
            low, high = min(low, -high), max(high, -low)
        slack = _RANGE_SLACK * (high - low) + 1e-5 * abs(high - self._layout.offset(name))
        least, most = float(field.min()), float(field.max())
        if least < low - slack or most > high + slack:
            digits = 12 if self._layout.offset(name) else 4
            here, there = _span(least, most, digits), _span(low, high, digits)
            yield f"{name} is {here}, and in training it was {there}."
        if least == most and name in (self._statistics.varying or ()):
            yield f"{name} is one number here, and in training it varied over the grid."

    def _of_solids(self, fluid: Array) -> Iterator[str]:
        if not self._solids:
            return
        dim = self._layout.dim
        own = {k: v.item() for k, v in solid_facts(np.array([solid_rows(fluid)]), dim).items()}
        seen = self._solids["share"]
        if not _SMALLEST * seen["low"] <= own["share"] <= 1.1 * seen["high"] + seen["std"]:
            yield (
                f"Solids fill {100 * own['share']:.2g}% of the domain, and in training they filled "
                f"{100 * seen['low']:.2g}% to {100 * seen['high']:.2g}%."
            )
        for axis, centres in zip(axis_names(dim), self.canvas.axes, strict=True):
            if f"{axis}_first" not in own.keys() & self._solids.keys():
                continue
            first, last = self._solids[f"{axis}_first"], self._solids[f"{axis}_last"]
            low, high, slack = first["low"], last["high"], 1 + max(first["std"], last["std"])
            if axis in str(self._options.mirror):
                low = min(low, len(centres) - 1 - high)
                high = len(centres) - 1 - low
            begin, end = own[f"{axis}_first"], own[f"{axis}_last"]
            if begin < low - slack or end > high + slack:
                here, there = (centres[[int(a), int(b)]] for a, b in ((begin, end), (low, high)))
                yield (
                    f"Solids lie at {axis} = {_span(*here)}, and in training they stayed within "
                    f"{_span(*there)}."
                )

    def _of_distance(self, sdf: Array) -> list[str]:
        seen, cell = self._statistics.fields[SDF], self._statistics.cell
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

    def _canvas(self, frame: Frame) -> Canvas:
        layout, solids = self._layout, self._solids
        if frame.generator:
            return solver_canvas(layout.dim, layout.grid[0])
        canvas = Canvas(layout.grid, frame.origin, frame.spacing)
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


def sdf_scale(layout: Layout, statistics: Statistics, frame: Frame) -> float:
    """What a distance in the coordinates' unit is multiplied by to give the model's SDF."""
    return frame.sdf_scale(statistics.spacing) if layout.masked else 1.0


def _span(low: float, high: float, digits: int = 4) -> str:
    return f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"
