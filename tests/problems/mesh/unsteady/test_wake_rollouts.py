"""Training on trajectories on meshes, and what `infer` makes of them."""

import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from gpu.pretend import PretendGpu
from mesh_flows import surface_only
from mesh_wakes import (
    SMALL,
    SPEEDS,
    STEP,
    lift_amplitude,
    mean_drag,
    strouhal,
    wake_frame,
    wake_set,
)
from support import (
    cli,
    command,
    infer,
    launcher,
    needs_horovod,
    train,
    train_on_ranks,
    weights,
)

from hpc_train import get_trainer, load_predictions, load_results
from hpc_train.geometry.loads import Reference
from hpc_train.geometry.wall import Wall
from hpc_train.util.errors import InputError

FEW = {"train": (1.0, 1.5), "test": (1.2,)}
QUICK = SMALL | {"max_steps": 3, "run_dir": "run"}


@pytest.mark.parametrize(
    ("own_meshes", "steps"), [(False, 300), pytest.param(True, 1000, marks=pytest.mark.slow)]
)
def test_a_rollout_at_a_new_speed_keeps_the_true_loads(tmp_path, own_meshes, steps):
    data = wake_set(tmp_path / "data", own_meshes=own_meshes)
    train(data_dir=data, run_dir="run", max_steps=steps, unroll=2, model_args="width=32,depth=2")
    command("infer", "run", "--splits", "test", "--steps", 120)
    found, speeds = load_predictions("run"), np.array(SPEEDS["test"])
    late = found.isel(time=slice(60, None))  # The truth ends at 39.
    np.testing.assert_allclose(found.strouhal_hat, strouhal(speeds), rtol=0.02)
    np.testing.assert_allclose(late.Cd_hat.mean("time"), mean_drag(speeds), rtol=0.01)
    amplitudes = np.sqrt(2) * late.Cl_hat.std("time")
    np.testing.assert_allclose(amplitudes, lift_amplitude(speeds), rtol=0.05)
    for name, limit in (("strouhal", 0.02), ("Cd_mean", 0.01), ("Cl_amplitude", 0.05)):
        assert (found[f"{name}_error"] < limit).all()


def test_the_file_has_each_frame_on_its_own_mesh_with_its_loads(wake_run):
    found = load_predictions(wake_run)
    assert found.u_hat.dims == ("time", "point") and found.Cd_hat.dims == ("sample", "time")
    assert found.point_count.values.tolist() == [30 * 8, 42 * 10]
    second = found.isel(sample=1, time=4, point=slice(240, None), face=slice(30, None))
    truth = wake_frame(5 * STEP, 1.7, faces=42, layers=10)
    assert second.time == 5 * STEP
    for name in ("v", "p_wall"):
        np.testing.assert_allclose(second[name], truth.value(name), atol=1e-6)
    np.testing.assert_array_equal(second.x, truth.points[:, 0])
    stresses = {name: second[f"{name}_hat"].values for name in truth.face_fields}
    for kind, shot in (("", truth), ("_hat", replace(truth, face_fields=stresses))):
        for name, value in shot.loads().items():
            assert second[name + kind] == pytest.approx(value, abs=1e-5)
    assert found.Cl[:, 39:].isnull().all() and found.Cl_hat.notnull().all()


def test_the_frames_after_the_start_change_no_prediction(wakes, wake_run):
    shutil.copytree(wakes / "test", "data/test")
    for path in Path("data/test").iterdir():
        with h5py.File(path, "r+") as file:
            for name in ("u", "v", "p", "p_wall", "tau_x", "tau_y"):
                file[name][1:] *= 3
    command("infer", wake_run, "--data_dir", "data", "--out_dir", "out", "--steps", 45)
    changed, found = load_predictions("out"), load_predictions(wake_run)
    assert not changed.v.equals(found.v)
    assert changed[["v_hat", "Cl_hat"]].equals(found[["v_hat", "Cl_hat"]])


def without_wall(shot, frame):
    none = np.zeros((0, shot.dim))
    return replace(shot, wall=Wall(none, none, none[:, 0]), face_fields={})


@pytest.mark.parametrize(
    ("settings", "present", "absent"),
    [
        ({"dim": 3, "own_meshes": True}, "force_z_hat", "force_x_mean_error"),
        ({"change": without_wall}, "u_hat", "force_x_hat"),
        ({"change": lambda shot, _: surface_only(shot)}, "Cd_mean_error", "u_hat"),
        (
            {"change": lambda shot, _: replace(shot, reference=Reference())},
            "force_x_mean_error",
            "Cd_hat",
        ),
    ],
)
def test_other_kinds_of_mesh_train_and_roll_out(tmp_path, settings, present, absent):
    train(data_dir=wake_set(tmp_path / "data", FEW, frames=8, **settings), history=2, **QUICK)
    infer("run")
    found = load_predictions("run")
    assert found[present].notnull().any() and absent not in found
    assert found.rel_error.item() < 1.5 * found.rel_error_persistence.item()


def test_a_field_without_time_is_an_input_that_steers_the_rollout(tmp_path):
    def porosity(shot):
        return {"porosity": shot.parameters["speed"] * shot.points[:, 0]}

    data = wake_set(tmp_path / "data", FEW, frames=8, static=porosity)
    train(data_dir=data, inputs="porosity", **QUICK)
    infer("run")
    with h5py.File(data / "test/speed120.nc", "r+") as file:
        file["porosity"][:] *= 1.1
    command("infer", "run", "--out_dir", "other")
    first, second = (load_predictions(name).Cl_hat for name in ("run", "other"))
    assert 0 < abs(first - second).max() < 0.1


def test_check_describes_and_draws_the_set(tmp_path, capsys):
    data = wake_set(tmp_path / "data", {"train": (1.0,)}, frames=4)
    command("check", data, "--plot", "set.png")
    said = capsys.readouterr().out
    assert "given the geometry, speed, on 2-D meshes of 192 points and 24 wall faces" in said
    assert "Every trajectory is sound." in said and Path("set.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "p", "targets": "u,v"}, "the input p changes in time"),
        ({"targets": "u,speed"}, "The target speed is one number"),
        ({"model_name": "UNet"}, "train only with ModeNet"),
        ({"model_args": "widht=8"}, "Did you mean 'width'"),
    ],
)
def test_what_a_rollout_cannot_do_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(data_dir=wake_set(tmp_path / "data", FEW, frames=4), **QUICK | options)


def test_cases_that_no_input_tells_apart_draw_a_warning(tmp_path, capsys):
    train(data_dir=wake_set(tmp_path / "data", FEW, frames=24), inputs="none", **QUICK)
    assert "oscillate at different frequencies, but no input tells" in capsys.readouterr().out


def test_a_flow_that_the_modes_do_not_describe_draws_a_warning(tmp_path, capsys):
    random = np.random.default_rng(0)

    def noisy(shot, frame):
        return replace(
            shot, point_fields={"c": random.normal(size=len(shot.points))}, face_fields={}
        )

    train(data_dir=wake_set(tmp_path / "data", FEW, frames=6, change=noisy), **QUICK)
    assert "of the held-out frames' variance" in capsys.readouterr().out


def test_a_run_resumes_bit_for_bit_while_its_rollouts_grow(tmp_path):
    data = wake_set(tmp_path / "data", FEW, frames=16, own_meshes=True)
    options = SMALL | {"data_dir": data, "n_epochs": 2}
    train(run_dir="whole", **options)
    trainer = get_trainer()(run_dir="parts", **options)
    trainer.step(0)
    trainer.finalize()
    assert 1 < load_results("parts").rollout_steps_train.values[0, -1] < 3
    train(run_dir="parts", **options)
    torch.testing.assert_close(weights("parts"), weights("whole"), rtol=0, atol=0)


def test_it_trains_and_rolls_out_on_a_gpu(wakes):
    with PretendGpu():
        train(data_dir=wakes, **QUICK | {"device": "cuda"})
        infer("run", device="cuda", steps=3)
    assert load_predictions("run").Cd_hat.notnull().all()


@needs_horovod
@pytest.mark.parametrize(
    ("ranks", "loading"),
    [(2, {}), pytest.param(3, {"loading": "stream", "workers": 1}, marks=pytest.mark.slow)],
)
def test_training_on_several_ranks_gives_the_scores_of_one(wakes, ranks, loading):
    common = SMALL | {"data_dir": wakes, "max_steps": 8}
    train(run_dir="one", batch_size=6, **common)
    own = {"run_dir": "many", "batch_size": 6 // ranks, **loading}
    train_on_ranks([common | own], launcher("mpirun", ranks))
    one, many = (load_results(name).sel(rank=0) for name in ("one", "many"))
    for name in ("loss_train", "rel_error_validation", "loss_test_force"):
        np.testing.assert_allclose(many[name], one[name], rtol=1e-3)


@needs_horovod
@pytest.mark.slow
def test_inference_on_two_ranks_writes_what_one_does(wake_run):
    cli("infer", wake_run, "--out_dir", "out", "--steps", 45, under=launcher("mpirun", 2))
    for split in ("validation", "test"):  # One rank has no validation case.
        assert load_predictions("out", split).equals(load_predictions(wake_run, split))
