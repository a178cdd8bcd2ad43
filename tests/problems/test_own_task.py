"""A user's own task gets prediction files, `predict`, `export`, `load_surrogate` and studies."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from support import (
    ENVIRONMENT,
    cli,
    command,
    infer,
    job_file,
    launcher,
    needs_horovod,
    status,
    table,
    train,
)

from hpc_train import InputError, load_predictions, load_surrogate

TASKS = Path(__file__).parent / "outside"
POINTS = np.float32([[0.1, 0.9], [0.5, 0.25], [0.7, 0.3]])


@pytest.fixture(autouse=True)
def _tasks_are_importable(monkeypatch):
    monkeypatch.syspath_prepend(TASKS)
    monkeypatch.setitem(
        ENVIRONMENT, "PYTHONPATH", f"{ENVIRONMENT['PYTHONPATH']}{os.pathsep}{TASKS}"
    )


def trained(name):
    train(task=f"own_tasks:{name}", run_dir="run", n_epochs=2)
    return network("run")


def network(run):
    """The run's best weights, loaded without the code under test."""
    from own_tasks import Plain

    (best,) = Path(run).glob(f"checkpoints/best_epoch_{status(Path(run))['best_epoch']:03}_*.pt")
    model = Plain().model
    model.load_state_dict(torch.load(best)["model"])
    return lambda x: model(torch.as_tensor(x)).detach().numpy()


def samples(split, name):
    from own_tasks import Plain

    return np.stack([row[name] for row in Plain().splits[split]])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=needs_horovod)])
def test_prediction_files_hold_each_samples_truth_prediction_and_loss(ranks):
    model = trained("Plain")
    if ranks == 1:
        infer("run")
    else:
        cli("infer", "run", under=launcher("mpirun", ranks))
    found = load_predictions("run")
    assert list(found.shot.values) == [f"test_{n:06}" for n in range(5)]
    np.testing.assert_array_equal(found.y, samples("test", "y"))
    assert_close(found.y_hat, model(samples("test", "x")))
    assert_close(found.loss, np.square(found.y_hat - found.y).values.mean(1))


def test_a_task_that_leaves_its_prediction_in_doubt_is_only_scored(capfd):
    trained("Scaled")
    scores, found = infer("run"), load_predictions("run")
    assert "no predictions" in capfd.readouterr().out and "y_hat" not in found
    assert found.loss.mean().item() == pytest.approx(scores["loss_test"])
    with pytest.raises(InputError, match=r"Scaled does not say what it predicts.*predict_targets"):
        load_surrogate("run")


def test_a_surrogate_takes_named_inputs_and_carries_gradients():
    model, state = trained("Stated"), torch.get_rng_state()
    surrogate = load_surrogate("run")
    assert torch.equal(torch.get_rng_state(), state)
    assert (surrogate.inputs, surrogate.targets) == (("x", "count"), ("y", "total"))
    assert_close(surrogate(x=POINTS, count=3)["total"], 300 * model(POINTS).sum(1))
    point = torch.tensor(POINTS[0], requires_grad=True)
    surrogate(x=point, count=1)["y"][0].backward()
    slopes = 100 * (model(POINTS[0] + 0.01 * np.eye(2, dtype="f4")) - model(POINTS[0]))[:, 0] / 0.01
    np.testing.assert_allclose(point.grad, slopes, atol=0.2)
    for inputs, message in (
        ({"x": POINTS}, "No value was given for count"),
        ({"x": POINTS, "count": 1.5}, "count must hold whole numbers"),
        ({"x": POINTS.T, "count": 1}, r"x has the shape \(2, 3\)"),
        ({"x": POINTS, "count": [1, 2]}, r"have \[2, 3\] samples"),
    ):
        with pytest.raises(InputError, match=message):
            surrogate(**inputs)


def test_predict_reads_npz_netcdf_and_csv():
    totals = 200 * trained("Stated")(POINTS).sum(1)
    np.savez("new.npz", x=POINTS, name=list("abc"))
    transposed = {"x": (("axis", "sample"), POINTS.T), "shot": ("sample", list("abc"))}
    xr.Dataset(transposed).to_netcdf("new.nc")
    rows = "".join(f"{x[1]},{name},{x[0]}\n" for name, x in zip("abc", POINTS, strict=True))
    Path("new.csv").write_text(f"x_1,case,x_0\n{rows}")
    for source in ("new.npz", "new.nc", "new.csv"):
        command("predict", "run", source, "--set", "count=2", "--out", "out.nc")
        found = xr.load_dataset("out.nc")
        assert list(found.shot.values) == list("abc")
        assert_close(found.total_hat, totals)
    command("predict", "run", "new.npz", "--set", "count=2", "--out", "out.csv")
    assert_close([float(row["total_hat"]) for row in table("out.csv")], totals)
    for words, message in (
        (["--out", "bad.nc"], "needs count, which new.csv does not give"),
        (["--set", "count=2", "--out", "bad.vti"], "must name a file that ends in .nc"),
        (["--set", "count=2", "--out", "new.csv"], "would overwrite the input"),
        (["--reynolds", 20, "--out", "bad.nc"], "--reynolds does not apply to Stated"),
    ):
        with pytest.raises(InputError, match=message):
            command("predict", "run", "new.csv", *words)
    assert not list(Path().glob("bad*"))


def test_an_exported_task_has_a_tensor_for_each_input_and_target():
    onnxruntime = pytest.importorskip("onnxruntime")
    expected, counts = 100 * trained("Stated")(POINTS), np.array([1, 2, 3])
    command("export", "run", "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    y, total = session.run(["y_hat", "total_hat"], {"x": POINTS, "count": counts})
    assert_close(y, expected)
    assert_close(total, expected.sum(1) * counts)


def test_an_ensemble_gives_the_same_mean_and_calibrated_spread_everywhere():
    job = job_file(".", task="own_tasks:Plain", n_epochs=2)
    cli("study", "ensemble", job, "--members", 2, "--study_dir", "study")
    x = samples("validation", "x")
    members = [network(f"study/member_00{n}")(x) for n in range(2)]
    found = load_predictions("study", "validation")
    assert_close(found.y_hat, np.mean(members, 0))
    scales = found.y_std.values / np.std(members, 0, ddof=1)
    np.testing.assert_allclose(scales, scales.mean(), rtol=1e-3)
    assert (abs(found.y_hat - found.y) <= 1.645 * found.y_std).mean() == pytest.approx(
        0.9, abs=0.04
    )

    answer = load_surrogate("study")(x)
    command("export", "study", "--out", "model.pt2")
    exported = torch.export.load("model.pt2").module()(torch.tensor(x))
    for mean, deviation in ((answer["y"], answer["y_std"]), exported):
        assert_close(mean, found.y_hat)
        assert_close(deviation, found.y_std)


def test_a_cross_validation_scores_each_sample_with_the_fold_that_held_it_out():
    job = job_file(".", task="own_tasks:Plain", n_epochs=1)
    cli("study", "cv", job, "--folds", 2, "--study_dir", "cv")
    rows = table("cv/out_of_fold.csv")
    x, y = (np.vstack([samples("train", name), samples("validation", name)]) for name in "xy")
    models = [network(f"cv/fold_00{n}") for n in range(2)]
    found = [models[int(row["fold"])](own) for row, own in zip(rows, x, strict=True)]
    assert_close([float(row["loss"]) for row in rows], np.square(found - y).mean(1))
