"""The error estimate of rollouts on meshes, and the intervals on their loads."""

import numpy as np
import pytest
import xarray as xr
from mesh_wakes import SMALL, wake_set, write_wake
from support import command, infer, table, train

from hpc_train import load_predictions, load_surrogate

NAMES = ("estimated_error", "Cd_low", "Cl_high", "force_x_high")


@pytest.mark.slow
def test_every_output_has_intervals_that_hold_the_validation_loads(tmp_path):
    speeds = {"train": (1.0, 1.3, 1.6), "val": (1.1, 1.4, 1.5)}
    data = wake_set(tmp_path / "data", speeds, frames=9)
    train(data_dir=data, run_dir="run", max_steps=3, **SMALL)
    infer("run")
    for out in ("out.nc", "out.csv"):
        command("predict", "run", data / "val", "--steps", 10, "--out", out)
    found, true = xr.load_dataset("out.nc"), load_predictions("run", "validation")
    for name in ("Cd", "Cl"):
        low, high, own = (found[name + end].values[:, :8] for end in ("_low", "_high", "_hat"))
        misses = abs(own - true[name].values)
        np.testing.assert_allclose(high - own, own - low)
        assert np.mean(misses <= high - own) >= 0.85
        assert np.mean(high - own) < 5 * np.sqrt(np.mean(misses**2))

    model, shot, rows = load_surrogate("run"), data / "val/speed110.nc", table("out.csv")[:10]
    called, first = model(shot, steps=8), next(model.frames(shot))
    for name in NAMES:
        expected = found[name].values[0]
        assert np.isnan(expected).tolist() == [False] * 8 + [True] * 2
        np.testing.assert_allclose([float(row[name] or "nan") for row in rows], expected, 1e-5)
        np.testing.assert_allclose(called[name], expected[:8], 1e-4)
        assert first[name] == called[name][0]
    write_wake(tmp_path / "faster.nc", 2.2, frames=2)
    with pytest.warns(UserWarning) as caught:
        faster = model("faster.nc", steps=1)
    assert str(caught[0].message).startswith("speed is 2.2")
    assert faster["estimated_error"][0] > 2 * first["estimated_error"]
