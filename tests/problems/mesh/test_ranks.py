"""A mesh run is the same on any number of ranks, and after a kill."""

import numpy as np
import pytest
import torch
from support import (
    PROGRAM,
    cli,
    family,
    flags,
    kill_all,
    launcher,
    needs_horovod,
    start,
    status,
    train,
    train_on_ranks,
    wait_for_training,
    weights,
)

from hpc_train import load_predictions, load_results
from hpc_train.runfiles.calibration import Calibration

pytestmark = needs_horovod
SMALL = {"sample_points": 48, "model_args": "width=16,depth=2", "device": "cpu"}


@pytest.mark.parametrize(
    ("ranks", "loading"), [pytest.param(2, "memory", marks=pytest.mark.slow), (3, "stream")]
)
def test_the_scores_are_those_of_one_rank(balls, ball_run, tmp_path, ranks, loading):
    common = SMALL | {"data_dir": balls, "lr_scaling": "none", "max_steps": 12}
    train(run_dir="one", batch_size=6, **common)
    own = {"run_dir": "many", "batch_size": 6 // ranks, "loading": loading, "workers": 0}
    train_on_ranks([common | own], launcher("mpirun", ranks))
    one, many = (load_results(name).sel(rank=0) for name in ("one", "many"))
    for name in ("loss_train", "rel_error_validation", "Cd_error_test"):
        np.testing.assert_allclose(many[name], one[name], rtol=1e-3)
    made = [Calibration.read(*tmp_path.glob(f"{name}/calibration/*")) for name in ("one", "many")]
    np.testing.assert_allclose(*([case.error for case in own.cases] for own in made), rtol=1e-2)

    # With 3 ranks, one has none of the 2 test shots.
    cli("infer", ball_run, "--out_dir", "out", under=launcher("mpirun", ranks))
    for split in ("validation", "test"):
        assert load_predictions("out", split).equals(load_predictions(ball_run, split))


@pytest.mark.slow
@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(balls, tmp_path):
    options = SMALL | {"data_dir": balls, "max_steps": 400, "checkpoint_every_steps": 7}
    command = [*launcher("mpirun", 2), *PROGRAM, "train", *flags(run_dir="killed", **options)]
    process = start(*command)
    wait_for_training(tmp_path / "killed", beyond=20)
    kill_all(family(process))
    assert status(tmp_path / "killed")["step"] < 400
    runs = [options | {"run_dir": name} for name in ("whole", "killed")]
    train_on_ranks(runs, launcher("mpirun", 2))
    torch.testing.assert_close(*(weights(name) for name in ("killed", "whole")), rtol=0, atol=0)
