"""The checksum by which a run recognises a shot."""

import zlib
from collections.abc import Mapping

import numpy as np

from hpc_train.datasets.layout import LABELLED
from hpc_train.geometry.grids import Array

# In a resampled sample: the checksum of the shot on its own grid. Resampling rounds differently
# from one CPU to another, and a run must know its shots on any of them.
STORED_CHECKSUM = "stored_checksum"


def checksum(sample: Mapping[str, Array]) -> str:
    if STORED_CHECKSUM in sample:
        return str(sample[STORED_CHECKSUM])
    value = 0
    for name in sorted(sample.keys() - {LABELLED}):
        value = zlib.crc32(np.ascontiguousarray(sample[name]).data, value)
    return f"{value:08x}"
