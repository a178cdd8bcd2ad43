import numpy as np
import pytest
import xarray as xr

from hpc_train import InputError
from hpc_train.data.importers import import_data

FORMAT = "deep-flow-prediction"


def airfoil(path, spoil=None):
    """On [channel, x, y]: a plate along x, in a flow whose u grows with x."""
    channels = np.zeros((6, 32, 32))
    channels[2, 8:20, 15:17] = 1
    channels[0], channels[1], channels[3], channels[5] = 40, -3, 7, 2
    channels[4] = np.arange(32)[:, None]
    channels[[0, 1, 3, 4, 5]] *= 1 - channels[2]
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, a=spoil(channels) if spoil else channels)


def test_axes_distance_and_free_stream(tmp_path):
    airfoil(tmp_path / "in/train/a_1.5.npz")
    airfoil(tmp_path / "in/test/b.npz")
    assert import_data(tmp_path / "in", tmp_path / "out", FORMAT) == 2
    shot = xr.load_dataset(tmp_path / "out/train/shot_a_1.5.h5")
    assert shot.u.dims == ("y", "x")
    np.testing.assert_array_equal(shot.u[0], np.arange(32))
    assert (shot.SDF[15:17, 8:20] < 0).all() and (shot.SDF <= 0).sum() == 24
    assert shot.SDF[20, 10] == 3.5 * 2 / 32
    assert (shot.u_inf == 40).all() and (shot.v_inf == -3).all() and shot.p[0, 0] == 7
    with pytest.raises(InputError, match="exists already"):
        import_data(tmp_path / "in", tmp_path / "out", FORMAT)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda a: a[:5], "shape"), (lambda a: a * np.nan, "NaN"), (lambda a: a * 0, "mark a body")],
)
def test_a_bad_file_leaves_no_half_set(tmp_path, spoil, message):
    airfoil(tmp_path / "in/a.npz")
    airfoil(tmp_path / "in/b.npz", spoil)
    with pytest.raises(InputError, match=f"b.npz.*{message}"):
        import_data(tmp_path / "in", tmp_path / "out", FORMAT)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
