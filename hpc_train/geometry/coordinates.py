"""Where a data set's cells lie, and what its fields are called and measured in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LONG_NAMES = {
    "SDF": "signed distance to the nearest wall, positive in the fluid",
    "u": "velocity along x",
    "v": "velocity along y",
    "w": "velocity along z",
    "p": "pressure",
    "Re": "Reynolds number",
}
_KINDS = {"_hat": "predicted {}", "_std": "calibrated standard deviation of the predicted {}"}


@dataclass(frozen=True)
class Frame:
    origin: tuple[float, ...]  # The first cell's centre, on (z,) y, x.
    spacing: tuple[float, ...]
    is_located: bool = False  # False where the data have no coordinates, and start at 0 here.
    units: dict[str, str] = field(default_factory=dict)  # By field or axis, where the data say.
    long_names: dict[str, str] = field(default_factory=dict)
    generator: dict[str, Any] | None = None  # The recipe of a set from this package's solver.

    def coordinates(self, grid: tuple[int, ...], cell: int = 1) -> dict[str, NDArray[np.float64]]:
        """The centres of `grid`, each of whose cells spans `cell` of the finest level's."""
        axes = zip("zyx"[-len(grid) :], self.origin, self.spacing, grid, strict=True)
        return {a: low + step * (cell * np.arange(n) + (cell - 1) / 2) for a, low, step, n in axes}

    def attributes(self, name: str, kind: str = "") -> dict[str, str]:
        """Of a field or an axis; with `kind`, of a field's `_hat` or `_std`."""
        text = self.long_names.get(name) or _LONG_NAMES.get(name, name)
        if name in ("x", "y", "z") and not self.is_located:
            text = f"{name}, from the domain's edge"
        units = self.units.get(name, "1" if self.generator else "unknown")
        return {"long_name": _KINDS.get(kind, "{}").format(text), "units": units}

    def sdf_scale(self, steps: Sequence[float]) -> float:
        """The coordinates' unit of length in that of an SDF which grows by `steps` per cell.

        It is not 1 where, for example, a set has x in metres and counts its distance in cells.
        """
        scale = max(steps) / max(self.spacing)
        return 1.0 if self.generator or abs(scale - 1) < 0.1 else scale


def unlocated(spacing: tuple[float, ...]) -> Frame:
    return Frame(tuple(step / 2 for step in spacing), spacing)
