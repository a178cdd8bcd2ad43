"""A run's loss, weights and score depend on no unit and no offset of its targets."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
from support import command, infer, last_checkpoint, status, train, weights, write_h5

from hpc_train import load_predictions, load_results, load_surrogate
from hpc_train.util.errors import InputError
from hpc_train.util.quantities import quantities, relative_errors

SPLITS = ["train"] * 8 + ["val"] * 2 + ["test"] * 2
SMALL = {"targets": "u,v,p", "model_name": "UNet", "n_epochs": 2}
X = (np.arange(16) + 0.5) / 4 - 2


def cylinder(seed):
    """Potential flow, with values in the solid too."""
    x, y, radius = np.random.default_rng(seed).uniform((-0.4, -0.4, 0.4), (0.4, 0.4, 0.7))
    z = X - x + 1j * (X[:, None] - y)
    w = 1 - (radius / z) ** 2
    return {"SDF": abs(z) - radius, "u": w.real, "v": -w.imag, "p": (1 - abs(w) ** 2) / 2}


def flows(name, change=lambda fields, seed: {}, axes=("y", "x")):
    for seed, split in enumerate(SPLITS):
        fields = cylinder(seed)
        fields |= change(fields, seed)
        fluid = fields["SDF"] > 0
        stored = {
            name: (("y", "x"), field if name == "SDF" else field * fluid) if field.ndim else field
            for name, field in fields.items()
        }
        Path(name, split).mkdir(parents=True, exist_ok=True)
        shot = xr.Dataset(stored, {"x": X, "y": X}).transpose(*axes)
        shot.to_netcdf(Path(name, split, f"shot{seed:02}.nc"))
    return Path(name).absolute()


def scored(data, run=None, **options):
    run = Path(run or f"{data.name}_run")
    train(data_dir=data, run_dir=run, **SMALL | options)
    return run, infer(run)


def pressure(unit, offset, dtype=float):
    return lambda fields, seed: {"p": (unit * fields["p"] + offset).astype(dtype)}


def test_usual_spellings_of_vectors_are_one_quantity():
    for targets, expected in {
        "u v w p": {"velocity": (0, 1, 2), "p": (3,)},
        "p Ux Uy nut": {"p": (0,), "velocity": (1, 2), "nut": (3,)},
        "x-velocity y-velocity": {"velocity": (0, 1)},
        "U:0 U:1 Y_0 Y_1": {"velocity": (0, 1), "Y_0": (2,), "Y_1": (3,)},
        "rho rhoU rhoV rhoE": {"rho": (0,), "momentum": (1, 2), "rhoE": (3,)},
        "Bx By density vorticity": {"B": (0, 1), "density": (2,), "vorticity": (3,)},
        "u v velocity": {"u_v": (0, 1), "velocity": (2,)},
    }.items():
        assert {q.name: q.columns for q in quantities(targets.split())} == expected


@pytest.mark.parametrize(
    ("seed", "options"),
    list(
        enumerate(
            [
                {},
                {"loss_type": "mae_loss", "preprocess_type": "standardization"},
                {"losses": "mse,rmse,huber", "mirror": "y"},
                {"losses": "hinged,continuity,wall,monotonicity"},
            ]
        )
    ),
)
def test_units_offsets_and_axis_order_change_nothing(seed, options):
    random = np.random.default_rng(seed)
    speed, unit = 10 ** random.uniform(-22, 19, 2)
    offset = unit * random.choice([-1, 1]) * 10 ** random.uniform(0, 8)

    def change(f, _):
        return {"u": speed * f["u"], "v": speed * f["v"], "p": unit * f["p"] + offset}

    one, plain = scored(flows("plain"), **options)
    other, changed = scored(flows("changed", change, ("x", "y")), **options)
    assert status(one)["best_epoch"] == status(other)["best_epoch"]
    for name in plain:
        if not name.startswith("rel_l2"):
            assert changed[name] == pytest.approx(plain[name], rel=1e-3), name
    losses = (load_results(run)["loss_train"] for run in (one, other))
    np.testing.assert_allclose(*losses, rtol=1e-3)
    expected, found = load_predictions(one), load_predictions(other)
    fluid = expected["SDF"] > 0
    for name, factor, zero in (("u", speed, 0), ("v", speed, 0), ("p", unit, offset)):
        back = (found[f"{name}_hat"].astype(float) - zero * fluid) / factor
        assert abs(back - expected[f"{name}_hat"]).max() < 1e-3 * expected[name].std()


def test_an_untrained_model_of_absolute_pressure_is_no_better_than_the_mean_field():
    run, found = scored(flows("absolute", pressure(1, 101325)), max_steps=1, lr=1e-12)
    assert found["rel_error_test_p"] == pytest.approx(1, abs=0.05)
    assert found["rel_error_test"] > found["rel_error_mean_field_test"]
    shots = [cylinder(seed) for seed in range(len(SPLITS))]
    p = np.ma.array([s["p"] for s in shots], mask=[s["SDF"] <= 0 for s in shots])
    mean = p[:8].mean(0).filled(p[:8].mean())
    expected = np.mean([np.sqrt(((mean - own) ** 2).mean()) / own.std() for own in p[10:]])
    assert found["rel_error_mean_field_test_p"] == pytest.approx(expected, rel=1e-4)
    assert load_results(run).attrs["rel_error_mean_field_test_p"] == pytest.approx(expected, 1e-4)

    test = load_predictions(run)
    typical = json.loads(test.attrs["typical_sizes"])
    shot = test.isel(sample=0)
    hat, truth = (np.array([shot[n + kind] for n in "uvp"]) for kind in ("_hat", ""))
    errors = relative_errors("uvp", hat, truth, shot["SDF"].values > 0, typical)
    errors["rel_l2"] = np.linalg.norm(hat - truth) / np.linalg.norm(truth)
    assert errors == pytest.approx({name: shot[name].item() for name in errors}, rel=1e-4)


def test_a_faint_variation_survives_a_resume_and_every_way_out():
    def faint(f, seed):
        return {"p": 101325 + 1e-3 * f["p"], "T": np.array(300 + 1e-6 * seed)}

    data, options = flows("faint", faint), {"inputs": "SDF,T", "targets": "p"}
    train(data_dir=data, run_dir="run", **SMALL | options | {"n_epochs": 1})
    run, found = scored(data, "run", **options)
    assert 0.5 < found["rel_error_test"] < 1
    assert last_checkpoint(run)["statistics"]["fields"]["T"]["std"] == pytest.approx(2.29e-6, 0.01)
    shot, true = load_predictions(run).isel(sample=0), cylinder(10)
    fluid = true["SDF"] > 0
    np.testing.assert_allclose(
        (shot["p"].values - 101325)[fluid], 1e-3 * true["p"][fluid], atol=1e-9
    )

    model = load_surrogate(run)
    hat = model(true["SDF"], T=300 + 1e-5)["p"]
    np.testing.assert_allclose(hat, shot["p_hat"], rtol=0, atol=1e-8)
    assert abs(model(true["SDF"], T=300.0)["p"] - hat).max() > 1e-8
    command("predict", run, data / "test/shot10.nc", "--out", "one.nc")
    with xr.open_dataset("one.nc") as answer:
        np.testing.assert_allclose(answer["p_hat"][0], hat, rtol=0, atol=1e-8)
        assert answer["rel_error"].item() == pytest.approx(shot["rel_error"].item(), rel=1e-3)
    with pytest.raises(InputError, match="float32 of an exported model rounds it"):
        command("export", run, "--out", "model.pt2")


@pytest.mark.slow
def test_an_export_gives_absolute_pressure_and_says_what_it_rounds(capsys):
    run, _ = scored(flows("absolute", pressure(1, 101325)))
    command("export", run, "--out", "model.pt2")
    assert "Warning: p lies near 10132" in capsys.readouterr().out
    sdf = torch.tensor(cylinder(10)["SDF"]).float()
    found = torch.export.load("model.pt2").module()(sdf[None, None])[0, 2]
    np.testing.assert_allclose(found, load_surrogate(run)(sdf)["p"], rtol=0, atol=0.005)


def test_weights_keep_their_meaning_in_a_run_with_another_offset():
    first, _ = scored(flows("first", pressure(1, 101325)))
    data = flows("second", pressure(1, 101325.5))
    second, _ = scored(data, init_from=str(first), max_steps=1, lr=1e-12)
    one, other = (load_predictions(run)["p_hat"] for run in (first, second))
    np.testing.assert_allclose(one, other, rtol=0, atol=1e-4)


def test_a_variation_that_the_files_have_lost_is_named(capsys):
    lost = flows("lost", pressure(1e-3, 101325, np.float32))
    with pytest.raises(InputError, match=r"p is 101325 in every fluid cell.*store it as float64"):
        scored(lost, targets="p")
    _, found = scored(lost, "beside", n_epochs=1)
    assert "Warning: p is 101325 in every fluid cell" in capsys.readouterr().out
    assert found["rel_error_test"] == found["rel_error_test_velocity"]
    scored(flows("coarse", pressure(0.05, 101325, np.float32)), n_epochs=1)
    assert "Warning: p is stored as float32 near 101325" in capsys.readouterr().out


def test_a_scalar_under_a_velocitys_name_is_pointed_out(capsys):
    data = flows("heat", lambda f, seed: {"u": 300 + f["p"]})
    scored(data, targets="u", max_steps=1)
    assert "If it is a scalar, pass --rename u=NAME" in capsys.readouterr().out
    _, found = scored(data, "renamed", targets="T", rename="u=T", max_steps=1)
    assert found["rel_error_test"] == pytest.approx(1, abs=0.05)


def test_velocity_alone_trains_and_scores_as_under_revision_1():
    data = flows("data")
    new, found = scored(data, "new", targets="u,v")
    old, before = scored(data, "old", targets="u,v", score_revision=1)
    torch.testing.assert_close(weights(new), weights(old), rtol=0, atol=0)
    assert "rel_error_test" not in load_results(old)
    for name in before.keys() - {f"rel_l2_mean_field_{split}" for split in ("validation", "test")}:
        assert found[name] == before[name], name
    assert found["rel_error_test"] == pytest.approx(found["rel_l2_test"], rel=1e-6)


def test_an_older_checkpoint_gets_the_honest_figures_too():
    data = flows("absolute", pressure(1, 101325))
    run, expected = scored(data, max_steps=1, score_revision=1)
    for path in (run / "checkpoints").glob("*.pt"):
        saved = torch.load(path, weights_only=True)
        for name in ("sizes", "fluid_mean", "resting"):
            del saved["statistics"][name]
        torch.save(saved, path)
    assert infer(run) == pytest.approx(expected)
    assert expected["rel_l2_test"] < 1e-4 < 0.5 < expected["rel_error_test_p"]
    without_training_shots = infer(run, data_dir=data / "test")
    assert without_training_shots["rel_error_mean_field_test_p"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("losses", ["rel_l2", "rel_l2,continuity"])
def test_samples_at_or_near_rest_neither_stop_nor_swamp_a_sweep(losses, capsys):
    def sweep(f, seed):
        speed = {0: 0, 1: 1e-6, 10: 0, 11: 1e-4}.get(seed, 1 + seed / 10)
        flow = {"u": speed * f["u"], "v": speed * f["v"], "p": speed**2 * f["p"]}
        return flow | {"u_inf": np.array(speed, float)}

    run, found = scored(flows("sweep", sweep), inputs="SDF,u_inf", losses=losses)
    assert "velocity is at or near rest in shot00, shot01." in capsys.readouterr().out
    assert 0 < found["rel_error_test"] < 1
    assert load_results(run)["loss_train"].max() < 2
    test = load_predictions(run)
    assert np.isfinite(test["rel_error"]).all()
    assert np.isnan(test["rel_l2"][0])


def test_a_set_without_any_flow_is_refused():
    for seed in range(6):
        sdf = cylinder(seed)["SDF"]
        write_h5(Path(f"still/shot{seed}.h5"), {"SDF": sdf, "u": 0 * sdf, "v": 0 * sdf})
    with pytest.raises(InputError, match="holds no flow"):
        train(data_dir="still", n_epochs=1)


def test_the_momentum_term_takes_pressure_in_any_unit(tiny, data):
    """`data` is `tiny` in water, in centimetres a second and absolute pascals."""
    for path in data.rglob("*.h5"):
        with h5py.File(path, "r+") as file:
            for name in [name for name in file if name.startswith(("u_lv", "v_lv", "p_lv"))]:
                values = file[name][...].astype(float)
                del file[name]
                file[name] = 1000 * values + 1e7 if name[0] == "p" else 100 * values
    options = SMALL | {"losses": "momentum", "max_steps": 3}
    train(data_dir=tiny, run_dir="plain", **options)
    train(data_dir=data, run_dir="water", **options)
    one, other = (load_results(run)["loss_train_momentum"] for run in ("plain", "water"))
    np.testing.assert_allclose(one, other, rtol=1e-3)
