import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from support import (
    SHARED,
    cli,
    command,
    infer,
    needs_shared,
    plain_fields,
    plain_set,
    snapshot,
    train,
    write_h5,
)

from hpc_train import InputError, get_trainer, load_results
from hpc_train.geometry.grids import join_patches


@pytest.fixture
def trained(tiny, tmp_path):
    train(data_dir=tiny, run_dir="run", n_epochs=5, keep_every_epochs=9)
    return tmp_path / "run"


def test_inference_mode_loads_the_named_epoch(trained, tiny):
    before = snapshot(trained)
    spelling = ["-state_file_dir", trained / "checkpoints", "--load-nth-state-file", 3]
    command("train", "--inference_mode", *spelling, "-data_dir", tiny, "--n_epochs", 1)
    after = snapshot(trained)
    assert sorted(path.name for path in after.keys() - before.keys()) == [
        "inference_003.h5",
        "log_inference_003.txt",
        "predictions_test_rank0_003.h5",
        "predictions_validation_rank0_003.h5",
        "step_00000016.json",  # The calibration of that epoch's weights.
    ]
    assert before.items() <= after.items()
    summary = xr.load_dataset(trained / "inference/inference_003.h5")
    assert summary.sizes["epochs"] == 1 and summary.seconds > summary.seconds_test_Lv2 > 0
    expected = load_results(trained).rel_l2_validation[0, 3].item()
    assert summary.rel_l2_validation.item() == pytest.approx(expected, rel=1e-6)
    with pytest.raises(InputError, match=r"for epoch 0\. The epochs kept are: 2, 3, 4"):
        infer(trained, load_nth_state_file=0)


def test_predictions_hold_the_truth_in_physical_units(trained, tiny):
    command("infer", trained, "--all_levels", "--out_dir", "out", "--splits", "val")
    (found,) = map(xr.load_dataset, (trained.parent / "out").glob("predictions_*"))
    assert found.u_hat.dims == ("sample", "y", "x") and found.v_hat_lv0.shape == (5, 8, 8)
    with h5py.File(tiny / f"val/{found.shot.values[2]}.h5") as shot:
        for ours, stored in (("u", "u_lv2"), ("v_lv1", "v_lv1"), ("SDF", "SDF_lv2")):
            np.testing.assert_array_equal(found[ours][2], join_patches(shot[stored][()]))


def test_the_baseline_is_the_mean_training_field(tiny, trained):
    def fields(path):
        with h5py.File(path) as shot:
            return np.stack([shot[f"{name}_lv2"][()] for name in ("SDF", "u", "v")])

    shots = np.array([fields(path) for path in tiny.glob("train/*")])
    flows = np.ma.array(shots[:, 1:], mask=(shots[:, :1] <= 0).repeat(2, 1))
    mean = flows.mean(0).filled(flows.mean((0, 2, 3, 4, 5)).reshape(2, 1, 1, 1, 1))
    test = fields(tiny / "test/shot900000.h5")
    expected = np.linalg.norm((mean - test[1:]) * (test[0] > 0)) / np.linalg.norm(test[1:])
    assert infer(trained)["rel_l2_mean_field_test"] == pytest.approx(expected, rel=1e-5)


def test_new_shots_in_another_layout_are_test_samples(tiny, trained, tmp_path):
    with h5py.File(tiny / "test/shot900000.h5") as shot:
        plain = {name: join_patches(shot[f"{name}_lv2"][()]) for name in ("SDF", "u", "v")}
    write_h5(tmp_path / "new/shot000000.h5", plain)  # A training shot's namesake.
    shutil.copytree(tiny / "val", tmp_path / "own")
    assert infer(trained, data_dir="own")["samples_validation"] == 5
    assert infer(trained, data_dir="new")["rel_l2_test"] == infer(trained)["rel_l2_test"]
    with pytest.raises(InputError, match=r"grid of \(16, 16\), and the run was trained on"):
        infer(trained, data_dir=plain_set(tmp_path / "coarse"))


def test_a_moved_run_infers_and_a_missing_one_is_refused(trained, tmp_path):
    expected = infer(trained)
    shutil.move(trained, tmp_path / "moved")
    trainer = get_trainer("AMR_Net")(run_dir="moved", inference_mode=True, device="cpu")
    trainer.initialize()
    assert trainer.infer() == expected
    trainer.finalize(seconds=3.5)
    assert [xr.load_dataset(p).seconds for p in tmp_path.glob("moved/*/inference_*.h5")] == [3.5]
    with pytest.raises(InputError, match="inference mode"):
        trainer.fit()
    with pytest.raises(InputError, match="does not exist"):
        infer(trained)


@needs_shared
def test_shots_from_another_solver_train_and_infer_as_they_are(capsys):
    train(data_dir=SHARED / "shots", n_epochs=15, batch_size=1)
    command("infer", "runs/AMR_Net")
    assert "test: rel_error" in capsys.readouterr().out
    errors = load_results("runs/AMR_Net").rel_l2_validation[0]
    assert errors[-1] < 0.5 * errors[0]


@needs_shared
@pytest.mark.slow
def test_the_airfoils_import_and_are_learnt():
    cli("import", SHARED / "airfoil", "air", "--format", "deep-flow-prediction")
    cli("train", "--data_dir", "air", timeout=900)
    assert load_results("runs/AMR_Net").rel_l2_train[0, -1] < 0.1


def test_predictions_carry_coordinates_units_and_names(tiny, tmp_path):
    train(data_dir=tiny, run_dir="made", max_steps=1)
    command("infer", "made", "--all_levels")
    made = xr.load_dataset("made/inference/predictions_test_rank0_000.h5")
    baseline = xr.load_dataset("made/inference/inference_000.h5").rel_l2_mean_field_validation
    assert load_results("made").rel_l2_mean_field_validation == pytest.approx(baseline.item())
    np.testing.assert_allclose(made.x, np.linspace(-2, 2, 65)[1::2])
    np.testing.assert_allclose(made.y_lv0, np.linspace(-2, 2, 17)[1::2])
    assert made.u_hat.attrs == {"long_name": "predicted velocity along x", "units": "1"}
    for path in Path("made").rglob("*.h5"):
        variables = xr.load_dataset(path).drop_vars("shot", errors="ignore").variables.values()
        assert all(own.attrs["long_name"] and own.attrs["units"] != "unknown" for own in variables)

    axes = {"y": ("y", np.arange(16.0)[::-1] / 2), "x": ("x", 3 + np.arange(24.0), {"units": "mm"})}
    (tmp_path / "own").mkdir()
    for number in range(3):
        fields = plain_fields(number, (16, 24))
        shot = xr.Dataset({name: (("y", "x"), values) for name, values in fields.items()}, axes)
        shot.u.attrs = {"units": "m/s", "long_name": "streamwise speed"}
        shot.to_netcdf(tmp_path / f"own/shot{number}.nc")
    train(data_dir="own", run_dir="run", max_steps=1).infer()
    own = xr.load_dataset("run/inference/predictions_test_rank0_000.h5")
    assert (own.x[0], own.y[0], own.y[-1]) == (3, 0, 7.5)
    assert (own.u_hat.units, own.v.units, own.y.units) == ("m/s", "unknown", "mm")
    assert own.SDF.units == "unknown"  # Its steps are not those of the coordinates.
    assert own.u_hat.long_name == "predicted streamwise speed"
