"""Whether a trajectory's inputs are like those in training."""

from collections.abc import Collection, Iterator

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.geometry.grids import Array
from hpc_train.problems.unsteady.encoding import GridEncoding

_RANGE_SLACK = 0.05  # Of an input's range. A new case easily exceeds the extremes of a small set.
_SLOPE_SLACK = 1.25  # The factor by which the SDF's growth per cell may differ from the run's.


def input_warnings(
    encoding: GridEncoding, negated: Collection[str], given: Array, fluid: Array
) -> Iterator[str]:
    """`negated` are the inputs that training has also seen with the other sign, in the mirror."""
    layout = encoding.layout
    inputs = zip(layout.given, given, encoding.lows, encoding.highs, strict=True)
    for name, field, low, high in inputs:
        if name == SDF:
            slope = float(np.median(np.linalg.norm(np.gradient(field), axis=0)[fluid]))
            if slope and not 1 / _SLOPE_SLACK < slope / encoding.cell < _SLOPE_SLACK:
                yield (
                    f"SDF grows by {slope:.3g} per cell, and in training by "
                    f"{encoding.cell:.3g}. Its unit or the cells' size differs."
                )
            continue
        if name in negated:
            low, high = min(low, -high), max(high, -low)
        slack = _RANGE_SLACK * (high - low) + 1e-6 * abs(high)
        least, most = field[fluid].min(), field[fluid].max()
        if least < low - slack or most > high + slack:
            yield f"{name} is {_span(least, most)}, and in training it was {_span(low, high)}."


def _span(low: float, high: float) -> str:
    return f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"
