"""Training on trajectories: the schedule, the windows, the splits, and resuming."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
import yaml
from support import (
    cli,
    command,
    infer,
    last_checkpoint,
    launcher,
    needs_horovod,
    status,
    train,
    train_on_ranks,
    weights,
    write_h5,
)
from waves import SMALL, STEP, wave_set, waves

from hpc_train import InputError, get_trainer, load_predictions, load_results
from hpc_train.problems.rollouts.unrolling import magnified_drift, unrolled_steps


def built_task(data, run="run", **options):
    trainer = get_trainer()(data_dir=data, run_dir=run, device="cpu", **SMALL | options)
    task = trainer._parts.state.objective.task
    trainer.initialize()
    trainer.finalize()
    return task


def test_the_unrolled_length_grows_from_one_step_to_the_most():
    lengths = [unrolled_steps(progress, 5) for progress in np.linspace(0, 1, 101)]
    assert lengths == sorted(lengths) and set(lengths) == {1, 2, 3, 4, 5}
    assert {unrolled_steps(progress, 1) for progress in (0, 0.7, 1)} == {1}


def test_a_run_follows_that_schedule(wave_run):
    lengths = load_results(wave_run).sel(rank=0).rollout_steps_train.values
    assert lengths[0] == 1 and lengths[-1] > 3


def test_each_frame_that_can_be_predicted_starts_one_window(wave_data):
    task = built_task(wave_data, history=2, time_stride=3, unroll=2, anchor=False, targets="u")
    windows, scaling = task.splits["train"], task.model.scaling
    expected = [
        flow.u.values[start - 6 :: 3][:4]
        for flow in map(xr.load_dataset, sorted((wave_data / "train").iterdir()))
        for start in range(6, flow.sizes["time"])
    ]
    assert len(windows) == len(expected) == 14 + 8 + 14 + 3
    for index, frames in enumerate(expected):
        own = windows[index]
        states = np.concatenate([own["given"], own["truth"][: own["steps"]]])
        np.testing.assert_allclose(scaling.restored(states, own["live"])[:, 0], frames, atol=1e-6)


def test_noise_is_on_the_given_fluid_cells_alone_and_new_in_each_epoch(wave_data):
    clean = built_task(wave_data, "clean", input_noise=0).splits["train"][3]
    task = built_task(wave_data, "noisy", input_noise=0.1)
    first, again, later = (task.splits["train"].draw(3, epoch) for epoch in (0, 0, 1))
    noise, fluid = first["given"] - clean["given"], clean["live"][0]
    assert noise[..., fluid].std() == pytest.approx(0.1 * task.model.scaling.changes[0], rel=0.15)
    assert not noise[..., ~fluid].any()
    np.testing.assert_array_equal(first["truth"], clean["truth"])
    np.testing.assert_array_equal(first["given"], again["given"])
    assert (first["given"] != later["given"]).any()


def test_a_mirrored_window_is_the_mirrored_flow(wave_data):
    task = built_task(wave_data, mirror="y", input_noise=0)
    flow, found = xr.load_dataset(wave_data / "train" / "flow0.nc").isel(time=0), set()
    for epoch in range(8):
        own = task.splits["train"].draw(0, epoch)
        u, v = task.model.scaling.restored(own["given"][0], own["live"])
        sign = 1 if np.allclose(own["inputs"][0], flow.SDF) else -1
        np.testing.assert_allclose(own["inputs"][0], flow.SDF[::sign], atol=1e-6)
        np.testing.assert_allclose([u, v], [flow.u[::sign], sign * flow.v[::sign]], atol=1e-6)
        found.add(sign)
    assert found == {1, -1}


def training_states(task, batch):
    prepared = task.model.train().prepare(batch)
    return [state for _, state in task.unrolling.scored_states(task.model, batch, prepared, 1)]


@pytest.mark.parametrize(
    ("steps", "reaches_start"), [(None, [1, 1, 1]), (2, [1, 1, 0]), (1, [1, 0, 0])]
)
def test_gradient_steps_cuts_the_gradient_through_time(wave_data, steps, reaches_start):
    task = built_task(wave_data, unroll=3, gradient_steps=steps, error_gain=0, anchor=False)
    batch = task.collate([task.splits["train"][0]])
    given = batch["given"].requires_grad_()
    gradients = (
        torch.autograd.grad(state.sum(), given, retain_graph=True, allow_unused=True)[0]
        for state in training_states(task, batch)
    )
    assert [own is not None for own in gradients] == reaches_start


def test_a_training_rollout_goes_on_from_a_multiple_of_its_first_error(wave_data):
    task = built_task(wave_data, unroll=3, error_gain=4, anchor=False)
    factors = [task.splits["train"].draw(0, epoch)["error_factor"] for epoch in range(50)]
    assert -4 <= min(factors) < -3 and 3 < max(factors) <= 4
    batch = task.collate([task.splits["train"][0]])
    first, second, third = training_states(task, batch)
    truth, prepared = batch["truth"][:, 0], task.model.prepare(batch)
    start = truth + batch["error_factor"] * (first - truth)
    torch.testing.assert_close(second, task.model([start], prepared))
    torch.testing.assert_close(third, task.model([second], prepared))


def test_the_anchor_is_any_frame_up_to_the_last_given_one(wave_data):
    task = built_task(wave_data, history=2, time_stride=2, targets="u")
    flow = xr.load_dataset(wave_data / "train" / "flow0.nc").u.values[:8]  # One period.
    found = set()
    for epoch in range(40):
        own = task.splits["train"].draw(2, epoch)  # It is given the frames 2 and 4.
        anchor = task.model.scaling.restored(own["anchor"], own["live"])
        (number,) = (n for n, frame in enumerate(flow) if np.allclose(anchor, frame, atol=1e-6))
        found.add(number)
    assert found == {0, 1, 2, 3, 4}


def test_late_in_a_run_an_anchored_rollout_drifts_and_is_scored_again(wave_data):
    task = built_task(wave_data, unroll=3)
    windows = task.splits["train"]
    batch = task.collate([windows[0]])
    prepared = task.model.train().with_anchor(task.model.prepare(batch), batch["anchor"])
    early, late = (
        dict(task.unrolling.scored_states(task.model, batch, prepared, at)) for at in (0.4, 0.5)
    )
    drift = windows.drift_steps
    assert drift > 2 and list(early) == [0, 1] and list(late) == [0, 1, drift, drift + 1, drift + 2]
    assert all(state.requires_grad for state in late.values())


def test_a_drift_is_magnified_without_its_lead_in_time_and_within_a_limit():
    x = torch.arange(64) * torch.pi / 32
    truth = torch.stack([(x - 0.3 * step).sin() for step in range(3)])[None]
    stronger_and_ahead = 1.05 * (x - 0.35).sin()[None]
    found = magnified_drift(stronger_and_ahead, truth, 1, 2.0)
    torch.testing.assert_close(found, 1.1 * truth[:, 1], atol=3e-3, rtol=0)
    far = magnified_drift(stronger_and_ahead, truth, 1, 100.0)
    assert (far - truth[:, 1]).square().mean().sqrt() == pytest.approx(0.2)


@pytest.mark.parametrize(("waves_across", "stride"), [(1, 8), (16, 4)])
def test_the_default_network_has_large_blocks_only_for_a_smooth_flow(
    waves_across, stride, tmp_path
):
    (tmp_path / "data/train").mkdir(parents=True)
    flow = waves(0, 4, (64, 64))
    flow["u"] = np.sin(2 * np.pi * (waves_across * flow.x - 0.3 * flow.time)) + 0 * flow.u
    flow.to_netcdf("data/train/flow.nc")
    task = built_task("data", targets="u", model_name=None, model_args=None)
    assert task.model.network.head.out_features == stride**2


def test_one_trajectory_is_split_in_time_with_gaps(capsys):
    wave_set("data", {"": [100]}, first_time=10.0)
    train(data_dir="data", run_dir="run", max_steps=2, history=2, **SMALL)
    assert (
        "split in time, with gaps: train has the frames 0 to 73, validation has the frames 77 to "
        "86, test has the frames 90 to 99" in capsys.readouterr().out
    )
    infer("run")
    test = load_predictions("run")
    np.testing.assert_allclose(test.time, 10 + STEP * np.arange(92, 100))
    np.testing.assert_allclose(test.u[0], xr.load_dataset("data/flow0.nc").u[92:], rtol=1e-6)
    assert "has trained on" not in capsys.readouterr().out


def test_many_trajectories_in_one_file_are_split_whole_and_found_again(tmp_path):
    (tmp_path / "data").mkdir()
    xr.concat([waves(seed, 8) for seed in range(10)], "sample").to_netcdf("data/all.nc")
    train(data_dir="data", run_dir="run", max_steps=2, inputs="size", **SMALL)
    parts = last_checkpoint(tmp_path / "run")["rollout_history"]["parts"]
    assert [len(own) for own in parts.values()] == [8, 1, 1]
    assert len({name for own in parts.values() for name, _, _ in own}) == 10

    shutil.copytree("data", "more")
    waves(10, 8).to_netcdf("more/all_new.nc")
    infer("run", data_dir="more")
    assert set(load_predictions("run").shot.values) == {parts["test"][0][0], "all_new"}


def test_a_held_out_copy_of_a_training_trajectory_is_named(capsys):
    wave_set("data")
    shutil.copy("data/train/flow1.nc", "data/test/flow9.nc")
    built_task("data")
    assert "has trained on 1 of the test trajectories (flow9)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("made", "options", "said"),
    [
        ({}, {}, "Spectral (the default: in small blocks, for a flow without walls"),
        (
            {"walls": True},
            {"gradient_steps": 1},
            "(the default: in small blocks, since the flow has walls)",
        ),
        ({"grid": (8, 8, 8)}, {"periodic": "x,y,z", "history": 1}, "8 x 8 x 8 cells, periodic"),
        ({"grid": (18, 21)}, {"model_name": "AMR_Net", "precision": "bf16"}, "Model: AMR_Net,"),
    ],
)
def test_the_network_follows_the_data_unless_it_is_named(made, options, said, capsys, tmp_path):
    wave_set("data", {"train": [8], "val": [6]}, **made)
    train(data_dir="data", run_dir="run", max_steps=4, **options)
    assert said in capsys.readouterr().out
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["model_name"]
    scores = infer("run")
    assert scores["rel_error_validation"] != scores["rel_error_persistence_validation"]


def test_history_says_that_an_unnamed_axis_is_time(tmp_path):
    for seed in range(3):
        write_h5(tmp_path / "data" / f"flow{seed}.h5", {"w": waves(seed, 9).u.values})
    command("check", "data", "--history", 1)
    train(data_dir="data", run_dir="run", history=1, inputs="none", max_steps=1)
    infer("run")
    np.testing.assert_array_equal(load_predictions("run").time, np.arange(1, 9))


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        (
            {"train": [9, 4]},
            {"time_stride": 2, "history": 2},
            r"flow1.nc has 4 frames, and one step needs 5",
        ),
        ({"": [12]}, {}, "too few to split in time"),
        ({"": [99]}, {"folds": 2, "fold": 0}, "draw whole trajectories"),
        ({"val": [9]}, {}, "no training trajectories"),
        ({"train": [9]}, {"loss_type": "mae_loss"}, "not an option of training on trajectories"),
        ({"train": [9]}, {"inputs": "p"}, "p changes in time"),
    ],
)
def test_what_cannot_work_is_refused(lengths, options, message):
    with pytest.raises(InputError, match=message):
        train(data_dir=wave_set("data", lengths), run_dir="run", **options)


def test_trajectories_with_different_time_steps_are_refused():
    wave_set("data", {"train": [9]})
    waves(1).isel(time=slice(None, None, 4)).to_netcdf("data/train/flow1.nc")
    with pytest.raises(InputError, match=r"flow1.nc are 1 apart.*--time_step"):
        command("check", "data")


def test_check_names_each_bad_trajectory(capsys):
    wave_set("data")
    command("check", "data")
    assert "Every trajectory is sound" in capsys.readouterr().out
    for path in ("data/train/flow1.nc", "data/test/flow7.nc"):
        flow = xr.load_dataset(path)
        flow.v[11, 2, 3] = np.nan
        flow.to_netcdf(path)
    with pytest.raises(InputError, match=r"(?s)in .*: 2\n.*flow1.*11.*flow7"):
        command("check", "data")


def test_a_run_resumes_bit_for_bit_while_its_rollouts_grow(wave_data, tmp_path):
    options = SMALL | {"data_dir": wave_data, "n_epochs": 8, "mirror": "y", "device": "cpu"}
    train(run_dir="whole", **options)
    trainer = get_trainer()(run_dir="parts", **options)
    for epoch in range(4):
        trainer.step(epoch)
    trainer.finalize()
    assert 1 < load_results("parts").rollout_steps_train.values[0, -1] < 3
    train(run_dir="parts", loading="stream", workers=0, **options)
    assert status(tmp_path / "parts")["step"] == status(tmp_path / "whole")["step"]
    torch.testing.assert_close(weights("parts"), weights("whole"), rtol=0, atol=0)


def test_changed_data_are_refused_on_resume():
    wave_set("data")
    train(data_dir="data", run_dir="run", max_steps=1, **SMALL)
    waves(99, 20).to_netcdf("data/train/flow0.nc")
    with pytest.raises(InputError, match="1 changed: train/flow0"):
        train(data_dir="data", run_dir="run", max_steps=2)


def test_init_from_keeps_the_answers_on_other_data(wave_data, wave_run):
    shutil.copytree(wave_data, "data", ignore=shutil.ignore_patterns("flow0.nc", "flow1.nc"))
    options = SMALL | {"targets": "u,v,p", "history": 2, "lr": 1e-12, "max_steps": 1}
    train(data_dir="data", run_dir="run", init_from=wave_run, **options)
    infer("run")
    np.testing.assert_allclose(
        load_predictions("run").u_hat, load_predictions(wave_run).u_hat, atol=1e-5
    )


@needs_horovod
def test_the_scores_are_those_of_one_rank(wave_data, wave_run):
    common = SMALL | {"data_dir": wave_data, "lr_scaling": "none", "max_steps": 12, "device": "cpu"}
    train(run_dir="one", batch_size=6, **common)
    train_on_ranks([common | {"run_dir": "many", "batch_size": 2}], launcher("mpirun", 3))
    one, many = (load_results(name).sel(rank=0) for name in ("one", "many"))
    assert one.rollout_steps_train[-1] > 2
    for name in ("loss_train", "rollout_steps_train", "rel_error_validation", "rel_l2_test"):
        np.testing.assert_allclose(many[name], one[name], rtol=1e-3)

    shutil.copytree(wave_run, "out", ignore=shutil.ignore_patterns("calibration", "inference"))
    cli("infer", "out", under=launcher("mpirun", 3))  # One rank has none.
    assert load_predictions("out").equals(load_predictions(wave_run))
    (found,), (expected,) = (Path(run, "calibration").iterdir() for run in ("out", wave_run))
    assert found.read_text() == expected.read_text()


@pytest.mark.slow
def test_worker_processes_stream_the_same_windows(wave_data):
    options = SMALL | {"data_dir": wave_data, "max_steps": 12}
    train(run_dir="held", **options)
    train(run_dir="streamed", loading="stream", workers=2, **options)
    torch.testing.assert_close(weights("streamed"), weights("held"), rtol=0, atol=0)
