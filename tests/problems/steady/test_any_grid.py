"""Runs that answer on another grid, and runs on sets that mix resolutions."""

import shutil

import numpy as np
import pytest
import torch
import xarray as xr
from ball_flows import ball_flow, write_flows
from support import assert_same_run, command, infer, status, train, write_h5
from torch import nn

from hpc_train import load_surrogate
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.status import best_weights
from hpc_train.util.errors import InputError

FIELDS = {"inputs": "SDF,Re", "targets": "u,v,p,Cd"}


class Exact(nn.Module):
    """It gives `u` and `v` of `ball_flow` exactly, so any error is that of the change of grid."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))
        self.register_buffer("scaling", torch.tensor([[0.0, 1.0]] * 2))

    def forward(self, features):
        sdf = features[:, 0]
        wall = torch.tanh(2 * sdf.clip(0))
        y = torch.gradient((sdf + 0.45) ** 2 / 2, spacing=2 / 32, dim=1, edge_order=2)[0]
        mean, std = self.scaling.T[..., None, None]
        return (torch.stack([wall, wall * y / 2], 1) - mean) / std + 0 * self.unused


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    root = tmp_path_factory.mktemp("exact")
    options = {"model_name": f"{__name__}:Exact", "preprocess_type": "none", "n_epochs": 1}
    train(data_dir=write_flows(root / "data", range(12), 32), run_dir=root / "run", **options)
    for path in (root / "run/checkpoints").glob("*.pt"):
        saved = torch.load(path, weights_only=False)
        weights = saved["model"]
        pair = [weights[f"output_{name}"].flatten() for name in ("offset", "unit")]
        weights[next(key for key in weights if key.endswith("scaling"))] = torch.stack(pair, 1)
        torch.save(saved, path)
    return root / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The first of an ensemble's two members, with a parameter, an offset and a number."""
    root = tmp_path_factory.mktemp("any_grid")
    write_flows(root / "data", range(14), 16)
    options = FIELDS | {"n_epochs": 1, "validation_ratio": 0.2}  # An estimate needs 2 such cases.
    for seed in range(2):
        train(data_dir=root / "data", run_dir=root / f"m{seed}", seed=seed, **options)
    weights = {name: best_weights(status(root / name)) for name in ("m0", "m1")}
    Ensemble(weights, dict.fromkeys(("u", "v", "p", "Cd"), 2.0), {}).write(root)
    return root / "m0"


def predictions(folder):
    return xr.load_dataset(next(folder.glob("predictions_test_*.h5")))


def in_cells(fields):
    return fields | {"SDF": fields["SDF"] / (fields["y"][1] - fields["y"][0])}


def without_coordinates(fields):
    return {name: own for name, own in fields.items() if name not in "xy"}


@pytest.mark.parametrize(
    ("cells", "change"), [(64, dict), (50, in_cells), (20, dict), (96, without_coordinates)]
)
def test_infer_and_predict_answer_and_score_on_the_shots_grid(exact, tmp_path, cells, change):
    data, truth = write_flows(tmp_path / "other", [40], cells, change), ball_flow(40, cells)
    command("infer", exact, "--data_dir", data, "--out_dir", "out")
    command("predict", exact, data, "--out", "out.nc")
    for found in predictions(tmp_path / "out"), xr.load_dataset("out.nc"):
        assert np.abs(found.u_hat[0] - truth["u"]).max() < 0.006
        assert (found.u_hat[0].values[truth["SDF"] <= 0] == 0).all()
        error = [found[f"{name}_hat"][0] - truth[name] for name in "uv"]
        by_hand = np.linalg.norm(error) / np.linalg.norm([truth["u"], truth["v"]])
        assert found.rel_l2.item() == pytest.approx(by_hand, rel=0.01)
        assert by_hand < 5e-4
    np.testing.assert_allclose(found.x, truth["x"], atol=1e-5)


def test_a_shape_is_drawn_on_the_asked_grid(exact, tmp_path):
    corners = 0.45 * np.exp(2j * np.pi * np.arange(400) / 400)
    np.savetxt("ball.csv", np.c_[corners.real, corners.imag], delimiter=",")
    command("predict", exact, "ball.csv", "--out", "own.nc")
    assert xr.load_dataset("own.nc").u_hat.shape == (1, 32, 48)
    command("predict", exact, "ball.csv", "--grid", "120x80", "--out", "fine.nc")
    found = xr.load_dataset("fine.nc").isel(sample=0)
    sdf = np.hypot(found.y, found.x) - 0.45
    assert np.abs(found.SDF - sdf).max() < 1e-4
    assert np.abs(found.u_hat - np.tanh(2 * sdf.clip(0))).max() < 0.006
    for grid, cause in {
        "64x96": "axes seem to be exchanged.*such as 96x64",
        "96x96": "other proportions",
        "96x64x64": "the run is 2-D",
        "6x4": "at least 8 cells",
        "fine": "the cells along x, y",
    }.items():
        with pytest.raises(InputError, match=cause):
            command("predict", exact, "ball.csv", "--grid", grid, "--out", "bad.nc")


def test_another_domain_is_refused_or_warned_of(exact, tmp_path, capsys):
    def doubled(fields):
        return fields | {name: 2 * fields[name] for name in ("x", "y", "SDF")}

    for name, change, cause in (
        ("located", doubled, "another domain: its y runs from -1.96875"),
        ("bare", lambda own: without_coordinates(doubled(own)), "domain has another size"),
    ):
        with pytest.raises(InputError, match=cause):
            infer(exact, data_dir=write_flows(tmp_path / name, [40], 64, change))
    unknown = write_flows(tmp_path / "cells", [40], 64, lambda f: without_coordinates(in_cells(f)))
    assert infer(exact, data_dir=unknown)["rel_l2_test"] < 5e-4
    assert "taken to cover the run's whole domain" in " ".join(capsys.readouterr().out.split())


def test_the_python_model_takes_another_grid(exact):
    flow, model = ball_flow(40, 64), load_surrogate(exact, trust_code=True)
    sdf = torch.tensor(flow["SDF"], requires_grad=True)
    found = model(sdf)["u"]
    assert np.abs(found.detach().numpy() - flow["u"]).max() < 0.006
    assert torch.autograd.grad(found.sum(), sdf)[0].isfinite().all()
    with pytest.raises(InputError, match="domain has another size"):
        model(flow["SDF"][:40, :60])
    with pytest.raises(InputError, match=r"pass grid=\(64, 96\)"):
        model(flow["SDF"] * 32)
    fine = load_surrogate(exact, trust_code=True, grid=(64, 96))
    np.testing.assert_allclose(fine.coordinates["x"], flow["x"])
    np.testing.assert_allclose(fine(flow["SDF"] * 32)["u"], found.detach(), atol=1e-4)


@pytest.mark.slow
def test_offsets_numbers_and_spreads_are_carried(run, tmp_path):
    """With three times the cells, every third centre is one of the run's."""
    for cells in 16, 48:
        data = write_flows(tmp_path / str(cells), [40], cells)
        command("predict", run.parent, data, "--out", f"{cells}.nc")
    own, fine = (xr.load_dataset(f"{cells}.nc").isel(sample=0) for cells in (16, 48))
    shared, clear = fine.isel(y=slice(1, None, 3), x=slice(1, None, 3)), own.SDF.values > 0.1
    for name in "u_hat", "p_hat", "u_std", "p_std":
        np.testing.assert_allclose(shared[name].values[clear], own[name].values[clear], 0, 1e-3)
    assert np.abs(fine.p_hat.values[fine.SDF > 0] - 1e5).max() < 3
    for name in "Cd_hat", "continuity_residual":
        assert fine[name].item() == pytest.approx(own[name].item(), rel=1e-3)
    command("infer", run, "--data_dir", data, "--out_dir", "out")
    called = load_surrogate(run)(ball_flow(40, 48)["SDF"], Re=15.0)
    for name in "u", "p", "Cd":
        np.testing.assert_allclose(
            predictions(tmp_path / "out")[f"{name}_hat"][0], called[name], 0, 1e-4
        )
    usual = load_surrogate(run)(ball_flow(40, 16)["SDF"], Re=15.0)["estimated_error"]
    assert called["estimated_error"] == pytest.approx(usual, rel=1e-3)


@pytest.mark.slow
def test_export_report_and_embed_on_another_grid(run, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    data, own = write_flows(tmp_path / "fine", range(40, 46), 42), tmp_path / "run"
    command("infer", shutil.copytree(run, own), "--data_dir", data)
    command("report", own)
    assert "shot42_4" in (own / "report.html").read_text()
    command("embed", own, "--data_dir", data, "--out", "map.nc")
    errors = predictions(own / "inference").rel_error
    np.testing.assert_allclose(xr.load_dataset("map.nc").rel_error, errors, 1e-3)
    train(data_dir=run.parent / "data", run_dir="uv", n_epochs=1)
    command("export", "uv", "--grid", "63x42", "--out", "fine.onnx")
    session, sdf = onnxruntime.InferenceSession("fine.onnx"), ball_flow(40, 42)["SDF"].astype("f4")
    (found,) = session.run(None, {session.get_inputs()[0].name: sdf[None, None]})
    np.testing.assert_allclose(found[0, 0], load_surrogate("uv")(sdf)["u"], atol=1e-4)


@pytest.mark.slow
def test_a_run_on_masks_gets_the_distance_that_it_knows(tmp_path):
    def as_mask(fields):
        return {"solid": fields.pop("SDF") <= 0} | fields

    train(data_dir=write_flows(tmp_path / "data", range(6), 16, as_mask), run_dir="run", n_epochs=1)
    for cells in 16, 80:  # The circle is centred on a cell of both grids.
        flow = ball_flow(40, cells)
        solid = np.hypot(flow["y"][:, None] - 1 / 16, flow["x"] - 1 / 16) < 0.45
        fields = {name: (flow[name] + 1) * ~solid for name in "uv"} | {"solid": solid}
        write_h5(tmp_path / f"{cells}/shot.h5", fields | {"x": flow["x"], "y": flow["y"]})
        command("infer", "run", "--data_dir", cells, "--out_dir", f"out{cells}")
    own, fine = (predictions(tmp_path / f"out{cells}").isel(sample=0) for cells in (16, 80))
    clear = own.SDF.values > 0.1
    np.testing.assert_allclose(
        fine.u_hat.values[2::5, 2::5][clear], own.u_hat.values[clear], 0, 1e-4
    )


@pytest.mark.slow
def test_refine_solves_on_the_asked_grid(tiny):
    train(data_dir=tiny, run_dir="run", n_epochs=1)
    np.savetxt("box.csv", [[-0.3, -0.2], [0.3, -0.2], [0.3, 0.3], [-0.3, 0.3]], delimiter=",")
    command("predict", "run", "box.csv", "--grid", "64x64", "--refine", "--out", "out.nc")
    found = xr.load_dataset("out.nc").isel(sample=0)
    assert found.u.shape == (64, 64)
    assert ((found.u == 0) == (found.SDF <= 0)).all()
    assert found.u.mean("y").values == pytest.approx(1, abs=0.03)


@pytest.mark.slow
def test_three_dimensions_with_a_periodic_axis(tmp_path):
    options = {"dim": 3, "periodic": "x", "n_epochs": 1}
    train(data_dir=write_flows(tmp_path / "data", range(3), 8, dim=3), run_dir="run", **options)
    for cells in 8, 24:
        data = write_flows(tmp_path / str(cells), [40], cells, dim=3)
        command("infer", "run", "--data_dir", data, "--out_dir", f"out{cells}")
    own, fine = (predictions(tmp_path / f"out{cells}").isel(sample=0) for cells in (8, 24))
    shared, clear = fine.u_hat.values[1::3, 1::3], own.SDF.values > 0.2
    np.testing.assert_allclose(shared[..., 1::3][clear], own.u_hat.values[clear], 0, 1e-4)
    # The first cell lies a third of the way back to the last one, across the seam.
    across = own.u_hat.values[0, 0, [-2, -1, 0, 1]] @ [-4 / 81, 30 / 81, 60 / 81, -5 / 81]
    assert shared[0, 0, 0] == pytest.approx(across, abs=2e-3)


@pytest.fixture
def biased(tmp_path):
    """The coarse flows are 30% too fast."""
    write_flows(tmp_path / "mixed/train", range(24), 16, lambda own: own | {"u": 1.3 * own["u"]})
    write_flows(tmp_path / "mixed/train", range(24, 28), 24)
    return write_flows(tmp_path / "mixed/val", range(40, 43), 24).parent


@pytest.mark.slow
def test_coarse_flows_do_not_teach_their_error(biased):
    train(data_dir=biased, run_dir="run", n_epochs=15, batch_size=4)
    assert (
        "train 4 on 24 x 36 and 24 on 16 x 24" in (biased.parent / "run/log_rst000.txt").read_text()
    )
    assert infer("run")["rel_l2_validation"] < 0.05
    shutil.rmtree(biased / "train")
    write_flows(biased / "train", range(24, 28), 24)
    train(data_dir=biased, run_dir="tuned", n_epochs=1, init_from="run", lr=1e-6)
    assert infer("tuned")["rel_l2_validation"] < 0.05


@pytest.mark.slow
def test_a_mixed_set_is_streamed_staged_and_resumed_alike(biased, tmp_path):
    options = {"data_dir": biased, "n_epochs": 2, "mirror": "y"}
    train(run_dir=tmp_path / "held", **options)
    options |= {
        "run_dir": tmp_path / "streamed",
        "loading": "stream",
        "workers": 0,
        "stage_to": "local",
    }
    train(max_wall_time=1e-3, **options)
    assert status(tmp_path / "streamed")["state"] == "stopped"
    train(**options)
    assert_same_run(tmp_path / "held", tmp_path / "streamed")
    write_flows(biased / "train", [3], 16)
    with pytest.raises(InputError, match="shot16_3"):
        train(**options | {"n_epochs": 3})
