"""The settings of a generated data set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError, suggest

REYNOLDS = "Re"
# Past this, even one circle of the reference diameter sheds vortices.
MAX_BLUFF_REYNOLDS = 50.0
_STANDARD_REYNOLDS = 20.0


@dataclass(frozen=True)
class Recipe:
    """All that a shot's content depends on, besides its number."""

    patch: int
    levels: int
    reynolds: float | tuple[float, float]
    seed: int
    dim: int = 2
    shapes: tuple[str, ...] = lbm.DEFAULT_KINDS
    geometry: Path | None = None
    """The user's own file or folder, which takes the place of `shapes`."""

    @property
    def cells(self) -> int:
        return self.patch << (self.levels - 1)

    @property
    def limits(self) -> tuple[float, float]:
        return self.reynolds if isinstance(self.reynolds, tuple) else (self.reynolds, self.reynolds)

    @property
    def varies(self) -> bool:
        return self.limits[0] != self.limits[1]

    @property
    def reynolds_text(self) -> str:
        return ":".join(f"{limit:.15g}" for limit in sorted(set(self.limits)))

    @property
    def is_standard(self) -> bool:
        """True for the benchmark's sets, which keep a flow that only the outlet makes steady."""
        usual = self.geometry is None and self.dim == 2 and {*self.shapes} == {*lbm.DEFAULT_KINDS}
        return usual and self.limits[1] <= _STANDARD_REYNOLDS

    def reynolds_of(self, number: int) -> float:
        """A range has its own random stream, so it leaves the obstacles of a seed as they are."""
        if not self.varies:
            return self.limits[0]
        # Rounded as the shot stores it.
        drawn = np.float32(np.random.default_rng([self.seed, number, 1]).uniform(*self.limits))
        return float(np.clip(float(drawn), *self.limits))

    def check(self) -> None:
        try:
            for reynolds in self.limits:
                lbm.check_settings(self.cells, reynolds, self.dim)
        except ValueError as error:
            raise InputError(
                f"patch {self.patch}, levels {self.levels}, reynolds {self.reynolds_text}: {error}"
            ) from None
        if self.geometry is not None:
            return
        for kind in self.shapes or ("",):
            if kind not in lbm.KINDS:
                raise InputError(
                    f"--shapes: '{kind}' is none of {', '.join(lbm.KINDS)}."
                    + suggest(kind, lbm.KINDS)
                )
        if self.dim == 2 and {*self.shapes} != {"naca"} and self.limits[1] > MAX_BLUFF_REYNOLDS:
            raise InputError(
                f"--reynolds {self.reynolds_text}: past {MAX_BLUFF_REYNOLDS:g}, most of these "
                "obstacles shed vortices, so their flow is not steady. Lower it, or use slender "
                "bodies: --shapes naca, or your own with --geometry."
            )

    def training_options(self) -> dict[str, Any]:
        """What the manifest tells training."""
        options: dict[str, Any] = {
            "inputs": [SDF, REYNOLDS] if self.varies else [SDF],
            "targets": list(lbm.field_names(self.dim)[:-1]),
        }
        # The set-up and the random shapes are symmetric in y. The user's shapes need not be.
        return options if self.geometry else options | {"mirror": "y"}

    def record(self) -> dict[str, Any]:
        """What the manifest keeps, so that a later call can tell whether it means the same set."""
        kinds = ",".join(kind for kind in lbm.KINDS if kind in self.shapes)
        return {
            "patch": self.patch,
            "levels": self.levels,
            "reynolds": self.reynolds_text if self.varies else float(self.limits[0]),
            "seed": self.seed,
            "dim": self.dim,
            "shapes": "own" if self.geometry else kinds,
        }
