import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import plain_fields, surveyed, write_h5

from hpc_train.datasets.layout import Layout
from hpc_train.datasets.load import scan
from hpc_train.datasets.statistics import combine
from hpc_train.datasets.summary import summarise
from hpc_train.distributed.communicator import SerialCommunicator


@pytest.fixture
def measured(tmp_path):
    shots = [plain_fields(seed) | {"Re": 20.0} for seed in range(4)]
    shots[3]["u"] *= 100  # The test split must have no say.
    for fields in shots:
        fields["u"][fields["SDF"] <= 0] = -50  # Nor must solids.
    for number, fields in enumerate(shots):
        write_h5(tmp_path / ("train" if number < 3 else "test") / f"{number}.h5", fields)
    data = surveyed(tmp_path, inputs="SDF,Re")
    found = scan(data.shots, data.layout, True, SerialCommunicator())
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


@given(st.integers(0, 999), st.integers(1, 5), st.floats(-1e3, 1e3), st.floats(1e-2, 1e3))
def test_scaling_fits_any_training_values(seed, count, centre, spread):
    random = np.random.default_rng(seed)
    layout = Layout(("a",), ("u",), (8, 9), 1, False, False)
    fields = (centre + spread * random.normal(size=(count, 1, 8, 9))).astype(np.float32)
    fluid = (random.random(fields.shape) < 0.7).view(np.uint8)
    samples = [
        {"given": one, "targets0": one * wet, "fluid0": wet}
        for one, wet in zip(fields, fluid, strict=True)
    ]
    rows = np.array([summarise(sample, layout) for sample in samples])
    statistics = combine(rows, torch.ones(2, 8, 9), layout)
    values = fields[fluid == 1].astype(float)
    offset, unit = statistics.scaling("u", "standardization", 2)
    scaled = (values - offset) / unit
    assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1), abs=1e-6)
    offset, unit = statistics.scaling("u", "normalization", 3)
    scaled = (values - offset) / unit
    assert (scaled.min(), scaled.max()) == pytest.approx((-1.5, 1.5), abs=1e-6)


def test_reading_in_workers_changes_nothing(tiny, monkeypatch):
    data = surveyed(tiny)
    alone = scan(data.shots, data.layout, True, SerialCommunicator())
    monkeypatch.setattr("hpc_train.datasets.load._SHOTS_FOR_WORKERS", 1)
    monkeypatch.setattr("hpc_train.datasets.load._TASK_BYTES", 50_000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr("hpc_train.datasets.summary.Reader", None)  # So that only workers can read.
    helped = scan(data.shots, data.layout, True, SerialCommunicator())
    assert helped.inventory == alone.inventory
    assert helped.statistics.fields == alone.statistics.fields
    torch.testing.assert_close(helped.splits["train"].held, alone.splits["train"].held)
    torch.testing.assert_close(helped.statistics.mean_field, alone.statistics.mean_field)
