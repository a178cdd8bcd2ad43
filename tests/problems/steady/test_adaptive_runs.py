"""Runs of the adaptive network, on flows of the real solver."""

from pathlib import Path

import numpy as np
import pytest
import torch
from ball_flows import write_flows
from support import (
    assert_same_run,
    command,
    infer,
    last_checkpoint,
    launcher,
    needs_horovod,
    train,
    train_on_ranks,
    weights,
)

from hpc_train import load_predictions, load_results, load_surrogate
from hpc_train.serving.export.formats import FORMATS
from hpc_train.training.updates import Updater

SMALL_FLOWS = ("--patch", 16, "--reynolds", 12)
STEPS = {"max_steps": 6, "batch_size": 2}


@pytest.fixture(scope="module")
def flows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adaptive") / "data"
    command(
        "generate",
        folder,
        *["--train", "6", "--val", "2", "--test", "2", "--patch", "16", "--reynolds", "12"],
    )
    return folder


@pytest.fixture(scope="module")
def run(flows):
    train(data_dir=flows, run_dir=flows.parent / "run", checkpoint_every_steps=2, **STEPS)
    infer(flows.parent / "run")
    return flows.parent / "run"


def test_the_fitted_guess_has_the_solvers_stream_and_viscosity(run):
    guess = last_checkpoint(run)["statistics"]["first_guess"]
    assert (guess["axis"], guess["sign"], guess["wraps"]) == (1, 1, True)
    assert guess["speed"] == pytest.approx(1, abs=0.01)
    assert guess["viscosity"] == pytest.approx(8 / 12, rel=0.25)  # A length of 8 cells, at Re 12.
    assert load_predictions(run).rel_error.max() < 0.06


def test_a_flow_that_it_does_not_fit_gets_no_guess(tmp_path, capsys):
    data = write_flows(tmp_path / "set", range(5), 64)
    train(data_dir=data, run_dir="run", max_steps=1, first_guess=True)
    assert last_checkpoint(Path("run"))["statistics"]["first_guess"] is None
    assert "there is no first guess" in "".join(capsys.readouterr())


def test_predict_equals_infer_and_the_file_has_the_patches(run):
    files, model = load_predictions(run), load_surrogate(run)
    found = model(files.SDF.values)
    np.testing.assert_allclose(found["u"], files.u_hat, rtol=0, atol=1e-5)
    levels = files.refined_patches.values.repeat(4, 1).repeat(4, 2)
    assert levels[np.abs(files.SDF.values) < 0.03].mean() > 0.95
    assert levels.mean() < 0.4


def test_the_gradient_by_the_geometry_is_that_of_the_prediction(run):
    model, sdf = load_surrogate(run), torch.from_numpy(load_predictions(run).SDF.values[0])

    def wake(growth):
        return model(sdf - growth)["u"][:, -8].double().square().mean()

    growth, step = torch.zeros((), requires_grad=True), 2e-3
    wake(growth).backward()
    difference = (wake(step) - wake(-step)).item() / (2 * step)
    assert growth.grad.item() == pytest.approx(difference, rel=0.15)


def test_it_resumes_exactly(flows, run, monkeypatch):
    update = Updater.update

    def failing(self):
        if self.state.at.step == 5:
            raise OSError("The node has failed.")
        update(self)

    options = {"data_dir": flows, "run_dir": "broken", "checkpoint_every_steps": 2, **STEPS}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="has failed"):
        patch.setattr(Updater, "update", failing)
        train(**options)
    train(**options)
    assert_same_run(Path("broken"), run)


def test_a_run_starts_from_any_other_with_its_network(flows, run, capsys):
    train(data_dir=flows, run_dir="old", network_revision=3, max_steps=1)
    train(data_dir=flows, run_dir="from_old", init_from="old", max_steps=1)
    assert weights("from_old").keys() == weights("old").keys() != weights(run).keys()
    train(data_dir=flows, run_dir="plain", init_from=run, symmetries="none", max_steps=1)
    assert "Left as initialised" not in "".join(capsys.readouterr())


@pytest.mark.slow
def test_the_guess_keeps_its_size_in_the_units_of_inherited_weights(flows, run):
    train(data_dir=flows, run_dir="tuned", init_from=run, max_labelled=1, max_steps=1, lr=1e-9)
    saved = last_checkpoint(Path("tuned"))
    assert torch.equal(saved["model"]["output_unit"], weights(run)["output_unit"])
    model = load_surrogate("tuned")._predictor.surrogate
    speeds = model.network.guess_to_outputs.sum(1) * model.output_unit.flatten()
    assert speeds.tolist() == pytest.approx([saved["statistics"]["first_guess"]["speed"]] * 2)


@pytest.mark.slow
@needs_horovod
def test_two_ranks_train_as_one(flows, run):
    options = {"data_dir": flows, "run_dir": "two", "lr_scaling": "none", **STEPS, "batch_size": 1}
    train_on_ranks([options], launcher("mpirun", 2))
    one, two = (load_results(own).sel(rank=0) for own in (run, "two"))
    np.testing.assert_allclose(two.rel_error_validation, one.rel_error_validation, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"precision": "bf16"},
        {"optimizer": "adahessian", "lr": 0.01},
        {"optimizer": "lbfgs", "optimizer_args": "samples=2"},
        {"stages": "grow"},
        {"compile": True, "max_steps": 3},
        {"losses": "rel_l2,continuity=0.1", "aggregator": "gradnorm"},
        {"targets": "u,v,p,drag_coefficient", "refine_share": 1, "dropout": 0.1},
    ],
    ids=str,
)
def test_other_ways_to_train(flows, options):
    train(**{"data_dir": flows, "run_dir": "run", **STEPS, **options})
    assert infer("run")["rel_error_test_velocity"] < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_the_exported_model_equals_infer(run, suffix):
    command("export", run, "--out", path := Path(f"model{suffix}"))
    files = load_predictions(run)
    found = FORMATS[suffix].read(path)(torch.from_numpy(files.SDF.values[:, None]))
    np.testing.assert_allclose(np.squeeze(found)[:, 0], files.u_hat, rtol=0, atol=2e-5)


@pytest.mark.slow
def test_in_three_dimensions_it_is_trained_reported_and_exported():
    data = write_flows(Path("set"), range(5), 32, dim=3)
    train(data_dir=data, run_dir="run", max_steps=2, batch_size=1)
    infer("run")
    assert 0 < load_predictions("run").refined_patches.mean() < 0.6
    command("report", "run")
    assert "Refined patches" in Path("run/report.html").read_text()
    command("export", "run", "--out", "model.onnx")  # It compares the file with the model.
