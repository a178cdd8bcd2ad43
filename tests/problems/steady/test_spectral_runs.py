from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from support import assert_same_run, command, infer, plain_set, scores, status, train, weights

from hpc_train import load_results

slow = pytest.mark.slow
SMALL = {"model_name": "spectral", "model_args": "width=16,depth=2", "batch_size": 4}


@pytest.mark.parametrize("grid", [(17, 18), pytest.param((8, 9, 10), marks=slow)])
def test_it_learns_and_predicts(grid):
    train(**SMALL, data_dir=plain_set(Path("data"), 20, grid), run_dir="run", n_epochs=12, lr=0.02)
    errors = load_results("run").rel_error_validation[0]
    assert errors.min() < 0.5 * errors[0]
    infer("run")
    inferred = xr.load_dataset(next(Path("run").rglob("predictions_test*")))
    shot = f"data/{Path(str(inferred.shot.values[0])).stem}.h5"
    command("predict", "run", shot, "--out", "one.nc")
    np.testing.assert_allclose(xr.load_dataset("one.nc").u_hat[0], inferred.u_hat[0], atol=1e-5)


def test_it_resumes_exactly_and_trains_in_stages():
    options = SMALL | {"data_dir": plain_set(Path("data")), "scheduler": "constant", "warmup": 0}
    train(**options, run_dir="whole", n_epochs=2, dropout=0.1)
    for epochs in (1, 2):
        train(**options, run_dir="parts", n_epochs=epochs, dropout=0.1)
    assert_same_run(Path("whole"), Path("parts"))
    stages = [{"blocks": "decoder", "n_epochs": 1}]
    train(**options, run_dir="staged", init_from="whole", stages=stages)
    before, after = weights(Path("whole")), weights(Path("staged"))
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    assert "network.trunk.1.out.weight" in moved and "network.stem.weight" not in moved


@slow
@pytest.mark.parametrize("grid", [(17, 18), (8, 9, 10)])
@pytest.mark.parametrize(
    ("faster", "tolerance"), [({"compile": True}, 1e-3), ({"precision": "bf16"}, 0.05)]
)
def test_compiled_or_in_bf16_it_learns_alike(grid, faster, tolerance):
    options = SMALL | {"data_dir": plain_set(Path("data"), 10, grid), "n_epochs": 3, "lr": 0.02}
    train(**options, run_dir="plain")
    train(**options, **faster, run_dir="faster")
    np.testing.assert_allclose(scores(Path("faster")), scores(Path("plain")), atol=tolerance)


@slow
@pytest.mark.parametrize("grid", [(17, 18), (8, 9, 10)])
def test_embed_reads_its_last_features(grid):
    train(**SMALL, data_dir=plain_set(Path("data"), 10, grid), run_dir="run", max_steps=1)
    command("embed", "run", "--out", "map.nc")
    latents = xr.load_dataset("map.nc").features.values
    assert latents.shape[1] == 16 * 4 ** len(grid) and len(np.unique(latents, axis=0)) > 1


@slow
def test_it_grows_with_second_derivatives():
    data = plain_set(Path("data"))
    train(**SMALL, data_dir=data, run_dir="run", stages="grow", optimizer="adahessian", n_epochs=3)
    assert np.isfinite(scores(Path("run"))).all() and status(Path("run"))["state"] == "finished"
