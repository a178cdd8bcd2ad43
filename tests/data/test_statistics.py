import numpy as np
import pytest
from support import plain_fields, write_h5

from hpc_train.data.reader import inspect_shot
from hpc_train.data.scan import scan
from hpc_train.distributed.communicator import SerialCommunicator


@pytest.fixture
def measured(tmp_path):
    shots = [plain_fields(seed) | {"Re": 20.0} for seed in range(4)]
    shots[3]["u"] *= 100  # The test split must have no say.
    for fields in shots:
        fields["u"][fields["SDF"] <= 0] = -50  # Nor must solids.
    paths = [write_h5(tmp_path / f"{i}.h5", fields) for i, fields in enumerate(shots)]
    layout = inspect_shot(paths[0], ("SDF", "Re"), ("u", "v"))
    found = scan({"train": paths[:3], "test": paths[3:]}, layout, True, SerialCommunicator())
    return found.statistics, np.concatenate([f["u"][f["SDF"] > 0] for f in shots[:3]])


@pytest.mark.parametrize(("scale", "ends"), [(2, (-1, 1)), (1, (0, 1)), (6, (-3, 3))])
def test_normalization(measured, scale, ends):
    statistics, u = measured
    offset, unit = statistics.scaling("u", "normalization", scale)
    assert ((u.min() - offset) / unit, (u.max() - offset) / unit) == pytest.approx(ends, abs=1e-6)


def test_standardization_and_a_constant_field(measured):
    statistics, u = measured
    assert statistics.scaling("u", "standardization", 2) == pytest.approx((u.mean(), u.std()))
    assert statistics.scaling("u", "none", 2) == (0, 1)
    for kind in ("normalization", "standardization"):
        offset, unit = statistics.scaling("Re", kind, 2)
        assert (20 - offset) / unit == 0
    assert statistics.cell == pytest.approx(2 / 15, rel=0.05)
