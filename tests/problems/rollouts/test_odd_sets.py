"""Sets whose scores would mislead, if nothing were said or done."""

import numpy as np
import pytest
from support import command, infer, train
from waves import SMALL, STEP, wave_set, waves

from hpc_train import InputError, load_predictions, load_surrogate


def written(tmp_path, flows):
    for name, flow in flows.items():
        (path := tmp_path / "data" / f"{name}.nc").parent.mkdir(parents=True, exist_ok=True)
        flow.to_netcdf(path)
    return {"data_dir": "data", "run_dir": "run", "max_steps": 1} | SMALL


def in_units(flow, step, units):
    return flow.assign_coords(time=("time", step * np.arange(flow.sizes["time"]), {"units": units}))


def test_a_constant_target_is_refused(tmp_path):
    flow = waves(0, 6, (18, 22))
    options = written(tmp_path, {"train/a": flow.assign(rho=1.1 + 0 * flow.u)})
    with pytest.raises(InputError, match=r"rho has one value.*--targets u,v\."):
        train(targets="u,v,rho", **options)


def test_a_tiny_wave_on_a_large_offset_is_scaled_as_any_other(tmp_path):
    flow = waves(0, 6)
    flow["p"] = 101325.003 + 1e-3 * (flow.u - 1)
    train(targets="u,p", **written(tmp_path, {"train/a": flow}))
    scores = infer("run")
    assert scores["rel_error_train_p"] < 2


def test_time_steps_are_compared_in_their_units(tmp_path):
    flows = {"train/a": in_units(waves(0, 6), 1, "s"), "test/b": in_units(waves(1, 6), 1000, "ms")}
    train(**written(tmp_path, flows))
    written(tmp_path, {"test/b": in_units(waves(1, 6), 1, "days since 2020-01-01")})
    with pytest.raises(InputError, match=r"are 1 days apart.*that are 1 s apart"):
        infer("run")
    with pytest.raises(InputError, match="A model learns one time step"):
        command("check", "data")


def test_differing_first_times_are_kept_as_offsets(tmp_path):
    flows = {f"test/{n}": waves(n, 6, first_time=10.0 * n) for n in (1, 2)}
    train(**written(tmp_path, flows | {"train/a": waves(0, 6)}))
    infer("run")
    test = load_predictions("run")
    np.testing.assert_allclose((test.time_offset + test.time)[:, 0], [10 + STEP, 20 + STEP])


def test_a_longer_run_of_a_trained_simulation_is_named(tmp_path, capsys):
    train(**written(tmp_path, {"train/a": waves(0, 60)}))
    assert "split in time, with gaps: train has the frames 0 to 43" in capsys.readouterr().out
    infer("run")
    assert load_predictions("run").frame_count.item() == 5
    wave_set("longer", {"test": [80]})
    infer("run", data_dir="longer", start=44)
    assert "has trained on" not in capsys.readouterr().out
    infer("run", data_dir="longer", start=43)
    assert "has trained on 1 of the test trajectories" in capsys.readouterr().out


@pytest.mark.parametrize(("second", "is_piece"), [(5, True), (6, True), (0, False), (9, False)])
def test_pieces_of_one_simulation_in_two_splits_are_named(tmp_path, capsys, second, is_piece):
    flows = {"train/a": waves(0, 6), "test/b": waves(1, 6, first_time=second * STEP)}
    train(**written(tmp_path, flows))
    assert ("pieces of one simulation" in capsys.readouterr().out) == is_piece


def test_names_that_a_prediction_file_uses_lose_nothing(tmp_path):
    flows = {f"train/{n}": waves(n, 6).assign(frequency=14.0 + n) for n in (0, 1)}
    options = written(tmp_path, {n: flow.assign(u_mean=flow.v) for n, flow in flows.items()})
    with pytest.raises(InputError, match="--rename u_mean=NEW"):
        train(targets="u,u_mean", **options)
    train(inputs="frequency", **options)
    infer("run")
    assert list(load_predictions("run", "train").frequency_input) == [14, 15]


def test_a_frame_at_rest_has_no_rel_l2(tmp_path):
    flow = waves(0, 6)
    flow[["u", "v"]] = flow[["u", "v"]].where(flow.time > 2.5 * STEP, 0)
    train(**written(tmp_path, {"train/a": flow}))
    infer("run")
    own = load_predictions("run", "train").isel(sample=0)
    assert own.rel_l2_by_step.isnull().values.tolist() == [True, True, False, False, False]
    assert own.rel_error_by_step.max() < 2


def test_trajectories_that_are_saved_again_keep_their_splits(tmp_path, capsys):
    train(**written(tmp_path, {f"flow{n}": waves(n, 6) for n in range(4)}))
    infer("run")
    before = load_predictions("run")
    written(tmp_path, {f"flow{n}": waves(n, 9) for n in range(4)})
    infer("run")
    after = load_predictions("run")
    assert list(after.shot) == list(before.shot) and after.sizes["time"] == 8
    assert "has changed since training. It stays in the train split" in capsys.readouterr().out


def test_a_crashed_case_is_named_and_does_not_make_the_set_steady(tmp_path):
    with pytest.raises(InputError, match=r"flow1\.nc"):
        train(
            **written(tmp_path, {f"train/flow{n}": waves(n, 1 if n == 1 else 6) for n in range(3)})
        )


def test_infer_warns_of_a_parameter_outside_the_training_range(tmp_path, capsys):
    train(inputs="size", **written(tmp_path, {f"train/{n}": waves(n, 4) for n in (0, 1)}))
    (tmp_path / "other").mkdir()
    waves(2, 4).assign(size=9.0).to_netcdf("other/big.nc")
    infer("run", data_dir="other")
    assert "big.nc: size is 9, and in training it was" in capsys.readouterr().out


def test_the_surrogate_follows_the_axes_of_an_xarray_field(wave_run):
    model, flow = load_surrogate(wave_run), waves(3, 2, walls=True)
    turned = flow.transpose("x", "time", "y").isel(y=slice(None, None, -1))
    plain, named = (model(**{n: own[n] for n in model.inputs}, steps=2) for own in (flow, turned))
    np.testing.assert_array_equal(named["u"], plain["u"])
