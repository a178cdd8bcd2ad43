"""Lists of terms, and shots that have geometry alone."""

import h5py
import numpy as np
import pytest
import torch
from support import assert_same_run, command, events, infer, last_checkpoint, train

from hpc_train import InputError, load_results

SMALL = {"model_name": "UNet", "n_epochs": 1}


def test_the_loss_is_the_weighted_sum_of_its_logged_terms(tiny):
    terms = {"mse": 2, "mae": 0.5, "rmse": 1, "huber": 3, "rel_l2": 1, "hinged": 1, "wall": 0.1}
    train(**SMALL, data_dir=tiny, run_dir="run", losses=terms, loss_args={"huber_delta": 99})
    row = load_results("run").sel(rank=0, epochs=0)
    for split in ("train", "test"):
        total = sum(weight * row[f"loss_{split}_{name}"] for name, weight in terms.items())
        assert row[f"loss_{split}"] == pytest.approx(total.item(), rel=1e-5)
    assert row.loss_test_mse == row.log_loss_test_mse_loss_Lv2
    assert row.loss_test_rmse**2 == pytest.approx(row.loss_test_mse.item(), rel=1e-5)
    assert 2 * row.loss_test_huber == pytest.approx(row.loss_test_mse.item(), rel=1e-5)
    assert row.loss_test_hinged == row.loss_test_mse  # So early, the label is the better flow.


def strip_flows(folder):
    for path in sorted(folder.iterdir())[4:]:
        with h5py.File(path, "a") as file:
            for name in [name for name in file if name[:2] in ("u_", "v_", "p_")]:
                del file[name]


def test_shots_without_a_flow_train_on_the_equations_alone(tiny, data, tmp_path):
    strip_flows(data / "train")
    with pytest.raises(InputError, match=r"shot000004.h5: it has no field u or v.*--losses"):
        train(**SMALL, data_dir=data, run_dir="refused")
    physics = SMALL | {"losses": "continuity,momentum", "batch_size": 17, "n_epochs": 2}
    train(**physics, data_dir=data, run_dir="stripped")
    train(**physics, data_dir=tiny, run_dir="hidden", max_labelled=4)
    command("check", data, "--unlabelled")
    command("pack", data, "packed", "--unlabelled")
    train(**physics, data_dir="packed", run_dir="from_pack")
    for other in ("hidden", "from_pack"):
        assert_same_run(tmp_path / "stripped", tmp_path / other)

    train(**physics | {"losses": None}, data_dir=tiny, run_dir="four", max_labelled=4)
    mixed, four = (last_checkpoint(tmp_path / name) for name in ("stripped", "four"))
    assert mixed["statistics"]["fields"]["u"] == four["statistics"]["fields"]["u"]
    assert not torch.equal(*(run["model"]["network.net.head.mix.weight"] for run in (mixed, four)))
    # The first prediction is a constant, which leaves no residual: the labels count in full.
    first = [events(name, "step")[0]["loss"] for name in ("stripped", "four")]
    assert first[0] == pytest.approx(first[1], rel=1e-5)
    assert load_results("stripped").loss_train_rel_l2[0, 0] == pytest.approx(first[1], rel=1e-5)
    assert np.isfinite(infer("stripped")["rel_l2_test"])


def test_a_flat_folder_holds_out_labelled_shots_only(data):
    strip_flows(data / "train")
    train(**SMALL, data_dir=data / "train", run_dir="run", losses="wall")
    history = load_results("run")
    assert (history.samples_train, history.samples_test) == (9 + 4 * 2, 1)  # Labelled: 2, repeated.
    assert np.isfinite(infer("run")["rel_l2_test"])


def test_the_monotonicity_penalty_steers_the_response(tiny):
    """The true flows break this rule: a smaller body disturbs them less, not more."""
    own = {"data_dir": tiny, "model_name": "UNet", "n_epochs": 5, "optimizer": "adamw"}
    for name, weight in (("free", 1e-9), ("held", 30)):
        train(**own, run_dir=name, losses={"monotonicity": weight}, loss_args="monotone_sign=1")
    free, held = (load_results(n).loss_validation_monotonicity[0, -1] for n in ("free", "held"))
    assert held < 0.2 * free
