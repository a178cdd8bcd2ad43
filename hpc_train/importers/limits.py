"""The sizes past which a source is refused before it is read."""

import math
from collections.abc import Sequence

from hpc_train.datasets.layout import grid_text
from hpc_train.datasets.shot_file import MAX_CELLS, MAX_SAMPLES, MIN_SIDE
from hpc_train.importers.samples import SourceError

MAX_BYTES = 4 * 2**30


def check_grid(grid: Sequence[int]) -> None:
    if min(grid) < MIN_SIDE or math.prod(grid) > MAX_CELLS:
        raise SourceError(
            f"a grid of {grid_text(tuple(grid))} cells is outside the limits of at least "
            f"{MIN_SIDE} a side and at most {MAX_CELLS:,} in all."
        )


def check_count(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise SourceError(
            f"it declares {samples:,} samples, and the limit for a file is {MAX_SAMPLES:,}. "
            "Split it."
        )


def check_bytes(size: int, what: str, remedy: str) -> None:
    """For what has to be in memory at once."""
    if size > MAX_BYTES:
        raise SourceError(
            f"{what} takes {size / 2**30:,.1f} GiB, and the limit for what is read at once is "
            f"{MAX_BYTES // 2**30} GiB. {remedy}"
        )
