"""What every importer keeps of a sample's values."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from hpc_train import InputError
from hpc_train.importers import import_data

Y, X = np.mgrid[-1:1:16j, -1:1:16j]
DISTANCE = np.hypot(X, Y) - 0.4


def test_float64_is_kept_only_where_float32_would_lose_the_field():
    fields = {"u": X, "p": 101325 + 1e-3 * Y, "c": 1e-50 * (2 + Y)}
    np.savez("a.npz", SDF=DISTANCE, p_inlet=101325.001, **fields)
    import_data(Path("a.npz"), Path("out"), "npz")
    shot = xr.load_dataset("out/shot_a.h5")
    assert shot.u.dtype == shot.SDF.dtype == np.float32 and shot.p_inlet == 101325.001
    for name in "pc":
        np.testing.assert_array_equal(shot[name], fields[name] * (DISTANCE > 0))


@pytest.mark.parametrize("mark", [9.969209968386869e36, 1e300, np.nan])
def test_a_mark_for_a_missing_value_is_no_value(mark):
    np.savez("a.npz", SDF=DISTANCE, u=np.where(X > 0.9, mark, X))
    with pytest.raises(InputError, match="u is NaN or infinite in 16 fluid cells"):
        import_data(Path("a.npz"), Path("out"), "npz")


def test_a_sample_at_rest_is_kept_but_a_set_at_rest_is_refused(capsys):
    Path("in").mkdir()
    np.savez("in/still.npz", SDF=DISTANCE, speed=0.0, u=0 * X)
    with pytest.raises(InputError, match="there is no flow"):
        import_data(Path("in"), Path("out"), "npz")
    np.savez("in/moving.npz", SDF=DISTANCE, speed=1.0, u=X)
    assert import_data(Path("in"), Path("out"), "npz") == 2
    assert "Warning: shot_still: Every target is zero" in capsys.readouterr().out
