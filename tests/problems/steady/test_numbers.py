"""Targets of one number per shot, such as a Nusselt number, on grids."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
import yaml
from support import (
    cli,
    command,
    infer,
    job_file,
    plain_fields,
    read_all,
    surveyed,
    train,
    weights,
    write_h5,
)

from hpc_train import load_predictions, load_results, load_surrogate, plots
from hpc_train.datasets.reader import read_shot
from hpc_train.problems.steady.mirror import Mirror
from hpc_train.util.errors import InputError


def nusselt(sdf):
    """It follows from where the ball is."""
    return 40 + 30 * np.argwhere(sdf <= 0)[:, -1].mean() / sdf.shape[-1]


def numbered_set(folder, count=10, grid=(16, 16)):
    """Nu is a variable, and Fx and Fy are attributes."""
    for seed in range(count):
        fields = plain_fields(seed, grid)
        path = write_h5(folder / f"shot{seed}.h5", fields | {"Nu": nusselt(fields["SDF"])})
        with h5py.File(path, "a") as file:
            file.attrs.update(Fx=1e5 + 1e-3 * seed, Fy=fields["v"].mean(), nu=1e-5)
    return folder


def stored(folder, name, shots):
    found = []
    for shot in shots:
        with h5py.File(folder / f"{shot}.h5") as file:
            found.append(file[name][()] if name in file else file.attrs[name])
    return np.array(found)


@pytest.fixture(scope="module")
def shots(tmp_path_factory):
    return numbered_set(tmp_path_factory.mktemp("numbered"))


@pytest.fixture(scope="module", params=["Nu,u,v,Fx,Fy", "Nu"])
def run(request, shots, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(data_dir=shots, run_dir=folder, targets=request.param, max_steps=6)
    command("infer", folder, "--splits", "train,validation,test")
    return folder


def test_a_numbers_error_is_relative_to_its_deviation_in_training(run, shots):
    found, training = load_predictions(run, "test"), load_predictions(run, "train")
    for name in {"Nu", "Fx", "Fy"} & set(found):
        assert found[name].dims == found[f"{name}_hat"].dims == ("sample",)
        truth, known = (stored(shots, name, own.shot.values) for own in (found, training))
        np.testing.assert_allclose(found[name], truth, atol=1e-5 * known.std(), rtol=0)
        error = np.abs(found[f"{name}_hat"] - truth) / known.std()
        np.testing.assert_allclose(found[f"rel_error_{name}"], error, rtol=1e-3, atol=1e-4)
        baseline = load_results(run).attrs[f"rel_error_mean_field_test_{name}"]
        assert baseline == pytest.approx(np.abs(truth - known.mean()).mean() / known.std(), 1e-3)
    assert "rel_error_validation_Nu" in load_results(run)


def test_predict_and_load_surrogate_give_one_number_per_case(run, shots, capsys):
    expected = load_predictions(run, "test").isel(sample=0)
    surrogate, nu = load_surrogate(run), pytest.approx(expected.Nu_hat.item(), 1e-5)
    assert surrogate(expected.SDF.values)["Nu"].shape == ()
    assert surrogate(np.stack([expected.SDF.values] * 3))["Nu"].tolist() == [nu] * 3
    shot = shots / f"{expected.shot.item()}.h5"
    command("predict", run, shot, "--out", "one.nc")
    found = xr.load_dataset("one.nc")
    assert found.Nu_hat.dims == ("sample",) and found.Nu_hat.item() == nu
    assert f"Nu {found.Nu_hat.item():.6g}" in capsys.readouterr().out
    for name in ("Nu", "rel_error", "rel_error_Nu", "rel_l2"):
        assert found[name].item() == pytest.approx(expected[name].item(), 1e-3)
    write_h5(Path("new/shape.h5"), {"SDF": expected.SDF.values})
    command("predict", run, "new", "--out", "new.vti")
    assert b'Name="Nu_hat"' in Path("new.vti").read_bytes()


def test_the_report_shows_predicted_against_true(run):
    command("report", run)
    page = next(run.rglob("*.html")).read_text()
    assert "Targets of one number" in page and "uniform field" not in page
    found = load_predictions(run, "test")
    assert ("Flow fields" in page) == ("u" in found)
    point = plots.forces(run).axes[0].lines[0].get_xydata()[0]
    assert point.tolist() in np.stack([found.Nu, found.Nu_hat], 1).tolist()


@pytest.mark.slow
def test_an_ensemble_and_its_export(shots):
    job = job_file(shots, targets="u,v,Nu", max_steps=4)
    cli("study", "ensemble", job, "--study_dir", "both", "--members", 2, timeout=600)
    found = load_predictions("both", "test")
    members = [load_predictions(own.parent, "test") for own in Path("both").glob("*/**/inference")]
    assert len(members) == 2 and found.Nu_std.dims == ("sample",)
    np.testing.assert_allclose(found.Nu_hat, np.mean([own.Nu_hat for own in members], 0))
    deviation = json.loads(found.typical_sizes)["Nu"]
    np.testing.assert_allclose(found.rel_error_Nu, abs(found.Nu_hat - found.Nu) / deviation)
    command("export", "both", "--out", "both.pt2")
    extra = {"metadata.json": ""}
    model = torch.export.load("both.pt2", extra_files=extra).module()
    about = json.loads(extra["metadata.json"])
    tensors = model(torch.tensor(found.SDF.values)[:, None])
    outputs = dict(zip(about["outputs"], tensors, strict=True))
    assert (about["output_fields"], about["output_numbers"]) == (["u", "v"], ["Nu"])
    np.testing.assert_allclose(outputs["numbers"][:, 0], found.Nu_hat, rtol=1e-5)
    np.testing.assert_allclose(outputs["numbers_deviation"][:, 0], found.Nu_std, rtol=0.05)


@pytest.mark.parametrize("targets", ["u,v,Nu,Fx", "Fx"])
def test_a_packed_and_streamed_set_trains_the_same_weights(shots, targets):
    command("pack", shots, "packed", "--targets", targets)
    train(data_dir=shots, run_dir="a", targets=targets, max_steps=2)
    train(data_dir="packed", run_dir="b", loading="stream", workers=0, max_steps=2)
    torch.testing.assert_close(weights("a"), weights("b"), rtol=0, atol=0)


def test_a_users_network_learns_a_number_in_3d():
    numbered_set(Path("data"), 24, (8, 8, 8))
    Path("small.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Sequential):\n"
        "    def __init__(self, in_channels, out_channels):\n"
        "        first = nn.Conv3d(in_channels, 8, 3, padding=1)\n"
        "        super().__init__(first, nn.SiLU(), nn.Conv3d(8, out_channels, 1))\n"
    )
    options = {"model_name": "small:Net", "targets": "Nu", "lr": 0.02}
    train(data_dir="data", run_dir="run", max_steps=150, **options)
    assert load_results("run").rel_error_validation_Nu.min() < 0.3


def test_chunks_do_not_change_a_number(tiny):
    options = {"targets": "u,v,lift_coefficient", "mirror_negate": "v,lift_coefficient"}
    train(data_dir=tiny, run_dir="run", max_steps=4, **options)
    infer("run")
    whole = load_predictions("run", "validation")
    infer("run", chunk_memory=1e-6)
    chunks = load_predictions("run", "validation")
    assert whole.lift_coefficient_hat.std() > 0
    np.testing.assert_allclose(chunks.lift_coefficient_hat, whole.lift_coefficient_hat, atol=1e-6)


def test_the_mirror_needs_to_be_told_of_a_numbers_sign(data, capsys):
    options = {"data_dir": data, "targets": "u,v,drag_coefficient,lift_coefficient"}
    with pytest.raises(InputError, match="--mirror_negate v,lift_coefficient if"):
        train(run_dir="a", **options)
    manifest = yaml.safe_load((data / "dataset.yaml").read_text())
    (data / "dataset.yaml").write_text(yaml.safe_dump(manifest | {"mirror_negate": "v"}))
    with pytest.raises(InputError, match="--mirror_negate v,lift_coefficient if"):
        train(run_dir="a", **options)
    train(run_dir="b", mirror_negate="v", max_steps=1, **options)
    assert "does not name lift_coefficient" in capsys.readouterr().out
    found = surveyed(data, targets=options["targets"])
    sample = read_shot(found.all_shots[0], found.layout) | {"index": np.array(0)}
    batch = {name: torch.from_numpy(values)[None] for name, values in sample.items()}
    mirror = Mirror("y", ("v", "lift_coefficient"), found.layout, samples=1, seed=0)
    sums = sum(mirror(batch, epoch)["targets2"].sum((0, 2, 3)) for epoch in (0, 1))
    drag, lift = batch["targets2"].sum((0, 2, 3))[2:].tolist()
    assert lift and sums[2:].tolist() == pytest.approx([2 * drag, 0], abs=1e-4 * drag)


def test_the_viscosity_is_not_taken_for_a_nusselt_number():
    for seed in range(3):
        write_h5(Path(f"data/shot{seed}.h5"), plain_fields(seed) | {"nu": 0.1})
    with pytest.raises(InputError, match="no Nu, only the number nu"):
        surveyed("data", targets="u,v,Nu")
    for seed in range(3):
        with h5py.File(f"data/shot{seed}.h5", "a") as file:
            file.attrs["Nu"] = 7
    assert read_all("data", targets="Nu")[0]["targets0"].max() == 7


@pytest.mark.parametrize(
    ("value", "message"),
    [(None, "it has no number Nu"), (np.nan, "Nu is NaN"), (np.ones(16), "one value per sample")],
)
def test_a_shot_with_a_faulty_number_is_named(value, message):
    numbered_set(Path("data"))
    write_h5(Path("data/shot8.h5"), plain_fields(8) | ({} if value is None else {"Nu": value}))
    with pytest.raises(InputError, match=f"shot8.h5.*{message}"):
        command("check", "data", "--targets", "u,v,Nu")


@pytest.mark.parametrize("targets", ["u,v,Nu", "Nu"])
def test_check_takes_a_number_for_no_constant_field(shots, targets, capsys):
    command("check", shots, "--targets", targets, "--plot", "set.png")
    assert "Every shot is sound." in capsys.readouterr().out
