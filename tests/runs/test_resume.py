import re
import shutil

import h5py
import pytest
import torch
import xarray as xr
from support import assert_same_run, infer, snapshot, status, train

from hpc_train import InputError, get_trainer, load_results
from hpc_train.datasets import load as scan
from hpc_train.problems.steady.task import FlowTask
from hpc_train.training.checkpoint_files import CheckpointFolder

SETTINGS = {"n_epochs": 4, "dropout": 0.2, "checkpoint_every_steps": 3}


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    train(data_dir=tiny, run_dir=folder, **SETTINGS)
    return folder


@pytest.fixture
def copied(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


def crash(after_steps, **options):
    steps = iter(range(after_steps))
    augment = FlowTask.augment
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(FlowTask, "augment", lambda *given: (next(steps), augment(*given))[1])
        train(**options)


def test_crashes_leave_no_trace_in_the_result(tiny, whole, tmp_path):
    for steps in (2, 7, 3):
        crash(steps, data_dir=tiny, run_dir="run", **SETTINGS)
    train(data_dir=tiny, run_dir="run", **SETTINGS)
    assert_same_run(tmp_path / "run", whole)
    assert load_results("run").segment.values.tolist() == [[1, 2, 3, 3]]


def test_finalizing_early_stops_resumably(tiny, whole, tmp_path):
    trainer = get_trainer("AMR_Net")(data_dir=tiny, run_dir="run", device="cpu", **SETTINGS)
    trainer.step(0)
    trainer.finalize()
    assert status(tmp_path / "run")["state"] == "stopped"
    train(run_dir="run", n_epochs=1)
    assert status(tmp_path / "run")["state"] == "stopped"
    with pytest.raises(InputError, match="n_epochs 4, and 3 is less"):
        train(run_dir="run", n_epochs=3)
    train(run_dir="run")  # The run knows its own options.
    assert_same_run(tmp_path / "run", whole)


def test_a_finished_run_is_left_alone_until_its_budget_grows(copied, data):
    before = snapshot(copied)
    train(run_dir=copied, n_epochs=4)
    train(run_dir=copied, n_epochs=2)
    assert snapshot(copied) == before
    train(run_dir=copied, n_epochs=6, data_dir=data)
    history = load_results(copied)
    assert history.epochs.values.tolist() == list(range(6))
    assert history.learning_rate[0, 4] > history.learning_rate[0, 3]


def test_max_steps_continues_within_the_epoch(tiny, tmp_path):
    constant = {"data_dir": tiny, "scheduler": "constant", "warmup": 0}
    for steps in (6, 12):
        train(run_dir="parts", max_steps=steps, **constant)
    train(run_dir="once", max_steps=12, **constant)
    assert_same_run(tmp_path / "parts", tmp_path / "once")


def test_other_options_or_data_are_refused_with_the_difference(copied, data):
    before = snapshot(copied)
    with pytest.raises(InputError, match=r"batch_size: 4 in the run, 2 now\n  seed: 0 in the run"):
        train(run_dir=copied, n_epochs=9, batch_size=2, seed=1)
    (data / "test/shot900000.h5").rename(data / "test/other.h5")
    with h5py.File(data / "train/shot000004.h5", "r+") as shot:
        shot["u_lv2"][0, 0, 0, 0] += 0.001
    message = "1 added: test/other\n  1 missing: test/shot900000\n  1 changed: train/shot000004"
    with pytest.raises(InputError, match=message):
        train(run_dir=copied, n_epochs=9, data_dir=data)
    assert snapshot(copied) == before


@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_a_damaged_checkpoint_is_reported_and_passed_over(copied, whole, capsys, damage):
    for path in (copied / "checkpoints").glob("*step_00000016.pt"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content[:999] if damage == "truncate" else content)
    (copied / "checkpoints/.step_00000017.pt.0123abcd.tmp").write_bytes(b"half")
    train(run_dir=copied)
    output = capsys.readouterr().out
    assert "step_00000016.pt is damaged" in output and ".tmp" not in output
    assert_same_run(copied, whole)
    assert not list(copied.glob("checkpoints/.*"))


def test_a_run_without_a_whole_checkpoint_never_starts_afresh(copied, tiny):
    for path in (copied / "checkpoints").iterdir():
        path.write_bytes(b"")
    with pytest.raises(InputError, match=r"No checkpoint in .* is intact"):
        train(data_dir=tiny, run_dir=copied)
    shutil.rmtree(copied / "checkpoints")
    with pytest.raises(InputError, match="checkpoints are gone"):
        train(data_dir=tiny, run_dir=copied)


def test_a_users_own_files_are_not_overwritten(tiny, tmp_path):
    (tmp_path / "config.yaml").write_text("lr: 0.1\n")
    with pytest.raises(InputError, match="would overwrite your"):
        train(data_dir=tiny, run_dir=tmp_path)
    (tmp_path / "config.yaml").rename(tmp_path / "flow_cnn_result_rank0_rst000.h5")
    with pytest.raises(InputError, match="no run that this program can continue"):
        train(data_dir=tiny, run_dir=tmp_path, run_number=0)


def test_chained_segments(tiny, tmp_path):
    folder, chained = tmp_path / "torch_model_MPI1/AMR_Net", {"data_dir": tiny, "n_epochs": 3}
    with pytest.raises(InputError, match="Start with --run_number 0"):
        train(run_number=1, **chained)
    train(run_number=0, **chained)
    crash(1, run_number=1, **chained)
    train(run_number=0, **chained)
    crash(6, run_number=1, **chained)
    for number in (1, 1, 0, 2):
        train(run_number=number, **chained)
    files = [xr.load_dataset(path) for path in sorted(folder.glob("flow_cnn_result_*"))]
    assert [file.epochs.values.tolist() for file in files] == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    expected = files[0].rel_l2_test[-1].item()
    assert infer(folder, load_nth_state_file=2)["rel_l2_test"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("interval", "steps"),
    [
        ({"checkpoint_every_epochs": 2}, [4, 8, 16, 20]),
        ({"checkpoint_every_steps": 7}, [4, 7, 14, 20]),
        ({"checkpoint_every_seconds": 1e-9}, "nearly all"),
    ],
)
def test_checkpoint_intervals(tiny, monkeypatch, interval, steps):
    saved, write = [], CheckpointFolder.write

    def note(folder, content, at, role):
        if role != "best":
            saved.append(at.step)
        return write(folder, content, at, role)

    monkeypatch.setattr(CheckpointFolder, "write", note)
    # At this rate the weights stay as they are, so only the first epoch is a best one.
    train(data_dir=tiny, n_epochs=5, lr=1e-30, **{"checkpoint_every_epochs": 99} | interval)
    assert len(saved) >= 10 if steps == "nearly all" else saved == steps


def test_a_time_budget_resumes_from_the_time_used(tiny, tmp_path):
    trainer = get_trainer("AMR_Net")(data_dir=tiny, run_dir="run", time_budget=1000, warmup=0)
    trainer.step(0)
    trainer.finalize()
    path = tmp_path / "run/checkpoints" / status(tmp_path / "run")["checkpoint"]
    state = torch.load(path, weights_only=True)
    state["position"]["seconds"] = 997.0
    torch.save(state, path)
    train(run_dir="run")
    history = load_results("run")
    assert status(tmp_path / "run")["reason"] == "reached time_budget"
    assert history.learning_rate[0, -1] < 0.01 * history.lr


def test_a_streamed_set_is_checked_once_and_then_only_where_it_changed(data, monkeypatch):
    checked, read_all = [], scan.read_all

    def noting(shots, **settings):
        checked.extend(shot.path for shot in shots)
        return read_all(shots, **settings)

    monkeypatch.setattr(scan, "read_all", noting)
    train(data_dir=data, n_epochs=1, loading="stream", workers=0)
    (data / "val/shot800000.h5").touch()
    train(n_epochs=2)
    assert checked[19:] == [data / "val/shot800000.h5"]
    with h5py.File(data / "train/shot000004.h5", "r+") as shot:
        shot["u_lv2"][0, 0, 0, 0] += 0.001
    with pytest.raises(InputError, match="1 changed: train/shot000004"):
        train(n_epochs=3)


def test_staged_data_is_copied_once_and_used(data, whole, tmp_path, monkeypatch, capsys):
    options = {"data_dir": data, "run_dir": "run", "loading": "stream", "workers": 0} | SETTINGS
    with pytest.raises(InputError, match=r"\$NODE_DISK is not set"):
        train(stage_to="$NODE_DISK", **options)
    monkeypatch.setenv("NODE_DISK", str(tmp_path / "local"))
    crash(6, stage_to="$NODE_DISK", **options)
    trainer = get_trainer("AMR_Net")(stage_to="${NODE_DISK}", device="cpu", **options)
    shutil.rmtree(data)
    trainer.fit()
    trainer.finalize()
    assert re.findall(r"all hosts: (\d+)", capsys.readouterr().out) == ["19", "0"]
    assert_same_run(tmp_path / "run", whole)


def test_a_checkpoint_travels_in_pieces(tiny, monkeypatch):
    train(data_dir=tiny, run_dir="run", max_steps=1)
    whole = infer("run")
    monkeypatch.setattr("hpc_train.training.checkpoint._MESSAGE_BYTES", 100_001)
    assert infer("run") == whole


def test_a_checkpoint_without_a_revision_goes_on_with_the_first(tiny, tmp_path):
    first = {"data_dir": tiny, "network_revision": 1, "optimizer": "adamw", "n_epochs": 1}
    for name in ("old", "new"):
        train(run_dir=name, **first)
    for path in (tmp_path / "old/checkpoints").iterdir():
        saved = torch.load(path)
        del saved["config"]["network_revision"], saved["frame"], saved["statistics"]["solids"]
        torch.save(saved, path)
    assert infer("old") == infer("new")
    with pytest.raises(InputError, match="needs --network_revision 1"):
        train(data_dir=tiny, run_dir="tuned", init_from="old", network_revision=3)
    for name in ("old", "new"):
        train(run_dir=name, n_epochs=2)
    assert_same_run(tmp_path / "old", tmp_path / "new")


def test_a_memory_limit_splits_the_batch_and_keeps_the_gradient(tiny, tmp_path, monkeypatch):
    sizes, score = set(), FlowTask.score

    def noting(task, batch):
        sizes.update([len(batch["index"])] * task.model.training)
        return score(task, batch)

    monkeypatch.setattr(FlowTask, "score", noting)
    train(data_dir=tiny, run_dir="parts", max_steps=3, chunk_memory=1e-4)
    assert sizes == {1}
    train(data_dir=tiny, run_dir="whole", max_steps=3)
    assert sizes == {1, 4}
    assert infer("parts")["rel_l2_test"] == pytest.approx(infer("whole")["rel_l2_test"], rel=1e-4)
