"""What `embed` needs of a kind of problem: each sample's latent features, and numbers about it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hpc_train.geometry.grids import Array


@dataclass(frozen=True)
class Column:
    """One number per sample; NaN where it has none."""

    long_name: str
    values: Array


class LatentReader(Protocol):
    """Its attributes are known before the long pass, so that options can be refused early."""

    data_dir: Path
    shots: list[str]
    splits: list[str]  # Each shot's.
    layer: str
    columns: dict[str, Column]  # Errors and parameters, which `measure` fills.
    error_name: str  # What the default picture's file name calls the error.

    def measure(self) -> Array:
        """The features, as `(sample, feature)`."""
