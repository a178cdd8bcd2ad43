import numpy as np
import pytest
import xarray as xr
from support import cli, flags, plain_set, snapshot

from hpc_train import InputError, RunError, lbm
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.flow.generate import Recipe, generate

RECIPE = Recipe(patch=8, levels=3, reynolds=12.0, seed=0)


def contents(folder):
    return {path.relative_to(folder): content for path, content in snapshot(folder).items()}


def test_resuming_on_three_ranks_gives_the_same_files(tiny, data):
    for number in (1, 4, 5, 12):
        (data / f"train/shot{number:06}.h5").unlink()
    (data / "val/shot800001.h5").write_bytes(b"half")
    (data / "train/.shot000001.h5.0123abcd.tmp").write_bytes(b"half")
    untouched = (data / "train/shot000000.h5").stat().st_mtime_ns
    counts = flags(train=13, val=5, test=1, patch=8, reynolds=12, ranks=3)
    assert "Simulating 5 flows" in cli("generate", data, *counts)
    assert contents(data) == contents(tiny)
    assert (data / "train/shot000000.h5").stat().st_mtime_ns == untouched


def test_a_shot_has_the_published_layout(tiny):
    shot = xr.load_dataset(tiny / "train/shot000003.h5")
    for level in range(3):
        axes = tuple(f"{name}_lv{level}" for name in ("patch_y", "patch_x", "y", "x"))
        solid = shot[f"SDF_lv{level}"].values <= 0
        for name in ("u", "v", "p"):
            field = shot[f"{name}_lv{level}"]
            assert (field.dims, field.shape) == (axes, (2**level, 2**level, 8, 8))
            assert field.dtype == np.float32 and not field.values[solid].any()
    assert shot.x_starts_lv2[0].values.tolist() == [-2, -1, 0, 1]
    assert shot.y_starts_lv2[:, 0].values.tolist() == [-2, -1, 0, 1]
    assert shot.m == 3 and shot.residual < 1e-4
    assert shot.u_lv2[:, 0, :, 0].mean() == pytest.approx(1, abs=0.02)


def test_other_data_is_never_mixed_in(data, tmp_path):
    before = snapshot(data)
    with pytest.raises(InputError, match="seed 0 there, 1 now"):
        generate(data, {"train": 20}, Recipe(8, 3, 12.0, 1), SerialCommunicator())
    assert snapshot(data) == before
    with pytest.raises(InputError, match="did not make"):
        generate(plain_set(tmp_path / "own"), {"train": 1}, RECIPE, SerialCommunicator())


def test_an_unsteady_flow_is_drawn_again_and_never_written(tmp_path, monkeypatch):
    blocked = lbm.Geometry((lbm.Box(0, 0, 0.1, 1.8),))
    draws = iter([blocked, lbm.Geometry((lbm.Box(0, 0, 0.2, 0.2),))])
    monkeypatch.setattr(lbm, "random_obstacles", lambda random: next(draws, blocked))
    with pytest.raises(RunError, match="Lower --reynolds"):
        generate(tmp_path / "set", {"train": 2}, Recipe(16, 3, 20.0, 0), SerialCommunicator())
    (written,) = (tmp_path / "set/train").iterdir()
    assert xr.load_dataset(written).rejected_geometries == 1
