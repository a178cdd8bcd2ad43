"""One process, from options to files."""

import sys

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
import yaml
from support import (
    ROOT,
    assert_same_run,
    infer,
    last_checkpoint,
    launcher,
    needs_gpu,
    needs_horovod,
    plain_fields,
    plain_set,
    run,
    scores,
    status,
    train,
    write_h5,
)

from hpc_train import InputError, RunError, get_trainer, load_results
from hpc_train.datasets import load as scan
from hpc_train.datasets.reader import Reader
from hpc_train.problems.steady.task import FlowTask

EXAMPLE = """
from hpc_train import get_trainer, load_results

trainer = get_trainer("AMR_Net")(data_dir="data", run_dir="runs/a", n_epochs=3)
trainer.initialize()
for epoch in range(3):
    trainer.step(epoch)
trainer.finalize(seconds=12.0)

history = load_results("runs/a")
print(f"{dict(history.sizes)} {history.seconds}\\n", end="")
"""


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        (None, 1),
        pytest.param("mpirun", 2, marks=needs_horovod),
        pytest.param("horovod-mpi", 2, marks=[needs_horovod, pytest.mark.slow]),
    ],
)
def test_the_python_example(data, tmp_path, name, ranks):
    (tmp_path / "example.py").write_text(EXAMPLE)
    under = launcher(name, ranks) if name else []
    for _ in range(2):  # The second time, it finds the run done.
        output = run(*under, sys.executable, "example.py")
        assert output.count(f"{{'rank': {ranks}, 'epochs': 3}} 12.0") == ranks
    assert "Nothing to do" in output


@pytest.mark.slow
def test_streaming_works_from_a_script_without_a_main_guard(data, tmp_path):
    (tmp_path / "example.py").write_text(
        EXAMPLE.replace("n_epochs=3", "n_epochs=3, loading='stream'")
    )
    assert run(sys.executable, "example.py").count("streamed from disk") == 1
    train(data_dir=data, run_dir="held", n_epochs=3)
    assert_same_run(tmp_path / "runs/a", tmp_path / "held")


def test_a_streaming_script_that_raises_still_exits(data):
    script = "from hpc_train import get_trainer\n"
    script += (
        "trainer = get_trainer('AMR_Net')(loading='stream', workers=1); trainer.step(0); 1 / 0"
    )
    plain = {"PYTHONPATH": str(ROOT)}  # Without tests/sitecustomize.py, which shortens the exit.
    assert "ZeroDivisionError" in run(sys.executable, "-c", script, env=plain, status=1, timeout=60)


def test_the_run_folder_is_current_after_every_saved_epoch(tiny, tmp_path):
    folder = tmp_path / "run"
    intervals = {"checkpoint_every_epochs": 1, "keep_every_epochs": 2}
    trainer = get_trainer("amr_net")(data_dir=tiny, run_dir=folder, n_epochs=7, **intervals)
    for epoch in range(7):
        trainer.step(epoch)
        result = xr.load_dataset(folder / "flow_cnn_result_rank0_rst000.h5")
        assert result.epochs.values.tolist() == list(range(epoch + 1))
        assert (result.epoch_start, result.epoch_end) == (0, epoch)
        assert (status(folder)["state"], status(folder)["epoch"]) == ("running", epoch)
    with pytest.raises(InputError, match="out of order"):
        trainer.step(9)
    trainer.finalize()
    assert (status(folder)["state"], status(folder)["step"]) == ("finished", 28)

    result = xr.load_dataset(folder / "flow_cnn_result_rank0_rst000.h5")
    names = ["seconds_allreduce", "seconds_optimizer", "seconds_checkpoint"]
    for split in ("train", "validation", "test"):
        names += [f"seconds_MemcpyH2D_{split}", f"seconds_data_wait_{split}"]
        for level in range(3):
            names += [f"log_loss_{split}_rel_l2_loss_Lv{level}", f"seconds_{split}_Lv{level}"]
    assert all((result[name] > 0).all() for name in names)
    assert sum(result[name].sum() for name in names if "seconds" in name) < result.seconds
    assert 0.1 < result.memory_alloc <= result.memory_reserved
    wanted = "rank size device loss_type scale lr beta_1 beta_2 dropout preprocess_type"
    wanted += " format_version versions hosts slurm_job_id data_fingerprint"
    assert set(wanted.split()) <= result.attrs.keys()

    saved = {p.name: torch.load(p, weights_only=True) for p in (folder / "checkpoints").iterdir()}
    epochs = sorted(s["position"]["scored_epoch"] for n, s in saved.items() if "best" not in n)
    assert epochs == [1, 3, 4, 5, 6] and sum("best" in name for name in saved) == 1
    assert "Epoch 6" in (folder / "log_rst000.txt").read_text()

    config = yaml.safe_load((folder / "config.yaml").read_text())
    del config["format_version"]
    train(**config | {"run_dir": "again"})
    assert_same_run(folder, tmp_path / "again")


def test_only_validation_picks_the_best(tmp_path):
    for number in range(4):
        fields = plain_fields(number)
        for split in ("train", "test"):
            write_h5(tmp_path / f"set/{split}/{number}.h5", fields)
        # The better the training flows are learnt, the worse these are predicted.
        write_h5(tmp_path / f"set/val/{number}.h5", fields | {"v": -fields["v"]})
    train(data_dir="set", run_dir="run", n_epochs=15, batch_size=2)
    history = load_results("run").sel(rank=0)
    best = history.rel_l2_validation.values.argmin()
    assert status(tmp_path / "run")["best_epoch"] == best != history.rel_l2_test.values.argmin()
    assert infer("run")["rel_l2_test"] == pytest.approx(history.rel_l2_test[best].item(), rel=1e-6)


def test_without_validation_the_last_weights_are_the_best(tmp_path, capsys):
    train(data_dir=plain_set(tmp_path / "set"), run_dir="run", n_epochs=3, validation_ratio=0)
    assert "last weights count as the best" in capsys.readouterr().out
    assert status(tmp_path / "run")["best_epoch"] == 2


@pytest.mark.parametrize(
    ("grid", "levels", "options"),
    [
        ((16, 16), 1, {"loss_type": "mae_loss", "optimizer": "adam", "padding_mode": "reflect"}),
        ((79, 43), 2, {"preprocess_type": "standardization", "mirror": "y"}),
        ((64, 64), 3, {"loss_type": "rmse_loss", "optimizer": "rmsprop", "lr": 3e-4}),
        ((16, 16, 16), 1, {"preprocess_type": "none", "optimizer": "sgd", "lr": 0.2, "dim": 3}),
    ],
)
def test_plain_grids_are_learnt(tmp_path, grid, levels, options):
    train(
        data_dir=plain_set(tmp_path / "set", 6, grid),
        run_dir="run",
        n_epochs=12,
        batch_size=2,
        **options,
    )
    history = load_results("run").sel(rank=0)
    assert sum(name.startswith("log_loss_train") for name in history) == levels
    assert history.rel_l2_train[-1] < 0.85 * history.rel_l2_train[0]
    infer("run")
    (predictions,) = map(xr.load_dataset, (tmp_path / "run/inference").glob("predictions_test*"))
    assert predictions.u_hat.shape == (1, *grid)


def test_any_names_and_no_mask(tmp_path):
    for number in range(4):
        fields = plain_fields(number)
        write_h5(tmp_path / f"set/case {number}.H5", {"k": fields["SDF"], "head": fields["u"]})
    train(data_dir="set", run_dir="run", inputs="k", targets="head", n_epochs=1)
    assert infer("run")["rel_l2_test_head"] > 0
    (predictions,) = map(xr.load_dataset, (tmp_path / "run/inference").glob("predictions_test*"))
    assert "SDF" not in predictions and predictions.head_hat.all()


def test_accumulation_equals_the_large_batch(tiny, tmp_path):
    train(data_dir=tiny, run_dir="large", batch_size=6, max_steps=9)
    train(data_dir=tiny, run_dir="small", batch_size=2, grad_accum=3, max_steps=9)
    np.testing.assert_allclose(scores(tmp_path / "small"), scores(tmp_path / "large"), rtol=1e-4)


@pytest.mark.parametrize(("room", "reads"), [(10**10, 1), (10**5, 6)])
def test_a_set_that_fits_is_read_once(tiny, monkeypatch, room, reads):
    """Otherwise: for its statistics, its seam, its body, each epoch and the calibration."""
    opened, read = [], Reader.sample
    monkeypatch.setattr(Reader, "sample", lambda *given: opened.append(given[2]) or read(*given))
    monkeypatch.setattr(scan, "available_bytes", lambda: room)
    train(data_dir=tiny, n_epochs=2, workers=0)
    assert [shot.name for shot in opened].count("shot000012") == reads


def test_a_time_budget_ends_the_run_with_a_decayed_rate(tiny, tmp_path):
    train(data_dir=tiny, run_dir="run", time_budget="00:00:03")
    assert status(tmp_path / "run")["reason"] == "reached time_budget"
    before = status(tmp_path / "run")
    train(data_dir=tiny, run_dir="run", time_budget=3)
    assert status(tmp_path / "run") == before
    assert last_checkpoint(tmp_path / "run")["position"]["step"] == before["step"]


def test_one_bad_update_is_skipped_and_divergence_fails(tiny, tmp_path, monkeypatch, capsys):
    spoilt = iter([1, torch.nan, 1, 1])
    monkeypatch.setattr(
        FlowTask, "augment", lambda _, b, e: b | {"given": b["given"] * next(spoilt, torch.nan)}
    )
    with pytest.raises(RunError, match=r"not finite at step 8 \(4 in a row\)"):
        train(data_dir=tiny, run_dir="run", n_epochs=3)
    assert "step 2; that update is skipped" in capsys.readouterr().out
    assert status(tmp_path / "run")["state"] == "failed"
    assert np.isfinite(scores(tmp_path / "run")).all()
    assert all(w.isfinite().all() for w in last_checkpoint(tmp_path / "run")["model"].values())


def spoil_nan(data):
    with h5py.File(data / "val/shot800002.h5", "r+") as file:
        file["u_lv1"][0, 0, 0, 0] = np.nan


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (None, {"data_dir": "nowhere"}, "nowhere does not exist"),
        (lambda d: [p.unlink() for p in d.glob("train/*")], {}, "no training samples"),
        (spoil_nan, {}, "shot800002.h5: u_lv1 is NaN"),
        (
            lambda d: write_h5(d / "train/a.h5", plain_fields(0)),
            {},
            "a.h5: it has 16 x 16 cells, where the set has 32 x 32, and its domain has another",
        ),
        (lambda d: plain_set(d / "two", 2), {"data_dir": "data/two"}, "take all 2"),
        (None, {"targets": "u,w"}, "no field w_lv2; its fields are SDF, p, u, v"),
        (None, {"inputs": "u"}, "both an input and a target"),
        (None, {"dim": 3}, "are 2-D"),
        (None, {"ranks": 2}, "ranks is 2, but 1 were started"),
        (None, {"device": "cuda:99"}, "device cuda:99"),
        (None, {"run_dir": "data/dataset.yaml/run"}, "Cannot create the folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(data, tmp_path, spoil, options, message):
    if spoil:
        spoil(data)
    with pytest.raises(InputError, match=message):
        train(**options)
    assert not (tmp_path / "runs").exists()


@pytest.mark.gpu
@needs_gpu
def test_cuda_trains_as_the_cpu_does(tiny, tmp_path):
    for device in ("cpu", "cuda"):
        train(data_dir=tiny, run_dir=device, n_epochs=2, device=device, tf32=False)
    np.testing.assert_allclose(scores(tmp_path / "cuda"), scores(tmp_path / "cpu"), rtol=2e-2)
    on_gpu, on_cpu = (infer("cuda", device=device)["rel_l2_test"] for device in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)
