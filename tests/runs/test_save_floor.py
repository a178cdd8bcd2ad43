"""Short epochs write to the disk only once in a while, and nothing is lost by it."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from support import PROGRAM, flags, infer, launcher, needs_horovod, run, status, train

from hpc_train import get_trainer, load_results
from hpc_train.training.callbacks import result_files as records
from hpc_train.training.callbacks.curves import Curves
from hpc_train.training.notifier import StopAndSaveSync

# An epoch is 3 steps. The best ones are 0, 1, 2, 5 and 8, and those kept for good 3, 7 and 11.
SCORES = [9, 8, 7, 7.5, 7.5, 6, 6.5, 6.5, 5, *[5.5] * 7]
TOY = {"task": "toys:Regression", "device": "cpu", "run_dir": "run"}
SCRIPTED = TOY | {
    "n_epochs": len(SCORES),
    "keep_every_epochs": 4,
    "monitors": [{"name": "toys:Scripted", "values": SCORES}],
    "early_stop_metric": "scripted",
    "patience": 99,
    "hooks": "toys:Interrupt",
}


@pytest.fixture
def step_takes(monkeypatch):
    """Sets the run's clock, which otherwise nearly stands still, to so many seconds per step."""

    def set_clock(seconds):
        monkeypatch.setattr(StopAndSaveSync, "elapsed", lambda sync: 1e-6 + seconds * sync._at.step)

    set_clock(1e-6)
    monkeypatch.setattr(Curves, "_draw", lambda curves: None)  # Drawing would only be slow.
    return set_clock


@pytest.fixture
def written(monkeypatch):
    """The names of the files that were replaced, in order."""
    names, replace = [], os.replace

    def noting(source, target):
        replace(source, target)
        names.append(Path(target).name)

    monkeypatch.setattr(os, "replace", noting)
    return names


def checkpoints(folder):
    """The weights in each checkpoint file."""
    paths = Path(folder, "checkpoints").glob("*.pt")
    return {path.name: torch.load(path)["model"] for path in paths}


def assert_same_checkpoints_and_history(one, other):
    torch.testing.assert_close(checkpoints(one), checkpoints(other), rtol=0, atol=0)
    np.testing.assert_array_equal(load_results(one).loss_train, load_results(other).loss_train)


def epochs_in(path):
    return xr.load_dataset(path).epochs.values.tolist()


@pytest.mark.parametrize("by_step", [False, True])
def test_more_short_epochs_make_no_more_fsyncs(step_takes, monkeypatch, by_step):
    synced, counts = [], []
    monkeypatch.setattr(os, "fsync", synced.append)
    for epochs in (8, 32):
        synced.clear()
        own = {"run_dir": f"run{epochs}", "n_epochs": epochs, "keep_every_epochs": 99}
        # Without progress only the first epoch is a best one, so both runs end alike.
        trainer = get_trainer()(**TOY | own, lr=1e-30)
        for epoch in range(epochs if by_step else 0):
            trainer.step(epoch)
        trainer.fit()
        trainer.finalize()
        counts.append(len(synced))
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize(
    ("seconds", "options", "epochs"),
    [
        (1, {}, [0, 4, 8, 12, 13, 14, 15]),
        (4, {}, list(range(16))),
        (1e-6, {"checkpoint_every_epochs": 1}, list(range(16))),
        (1e-6, {"checkpoint_every_epochs": 7}, [0, 6, 13, 15]),
    ],
)
def test_the_floor_gives_way_to_long_epochs_and_stated_intervals(
    step_takes, written, seconds, options, epochs
):
    step_takes(seconds)
    train(**TOY, **options, n_epochs=16, keep_every_epochs=99, lr=1e-30)
    assert [int(name.split("_")[1]) for name in written if name.startswith("epoch_")] == epochs
    # One more of each comes at the start, and one at the end.
    assert written.count("flow_cnn_result_rank0_rst000.h5") == len(epochs) + 2


def test_the_rows_rewritten_grow_no_faster_than_the_epochs(step_takes, monkeypatch):
    from hpc_train.training import saving

    # A history of 10 rows then counts as long, as one of 2,000 normally does.
    monkeypatch.setattr(saving, "ROWS_PER_SECOND", 1)
    rewritten = []
    monkeypatch.setattr(records, "write_rows", lambda _, __, rows, ___: rewritten.append(len(rows)))
    step_takes(1)
    train(**TOY, n_epochs=150, checkpoint_every_seconds=999)
    routine = [rows for rows in rewritten if rows < 148]
    assert len(routine) > 5 and sum(routine) < 2 * 3 * 150  # Each 10 s, it would be over 2,700.


def test_the_floor_leaves_the_same_files_and_a_kill_at_any_write_changes_no_bit(
    step_takes, monkeypatch, capsys
):
    train(**SCRIPTED | {"run_dir": "each"}, checkpoint_every_epochs=1)
    kills, replace = [], os.replace

    def copying(source, target):
        """The copy is what a SIGKILL at this moment would leave."""
        if str(target).endswith(".pt") and "epoch_000" not in str(target):
            kills.append(shutil.copytree("run", f"killed{len(kills)}"))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        train(**SCRIPTED)
    assert_same_checkpoints_and_history("run", "each")
    assert {"best_epoch_008_step_00000027.pt", "kept_epoch_003_step_00000012.pt"} <= set(
        checkpoints("run")
    )
    assert len(kills) == 9
    for folder in kills:
        newest = max(int(name.split("epoch_")[1][:3]) for name in checkpoints(folder))
        assert newest in epochs_in(f"{folder}/flow_cnn_result_rank0_rst000.h5")
        train(run_dir=folder)
        assert_same_checkpoints_and_history(folder, "each")
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize("validate_every", ["1 epochs", "2 steps"])
@pytest.mark.parametrize("ending", ["STOP_AT", "FAIL_AT"])
def test_a_stop_or_a_failure_writes_what_was_held(step_takes, monkeypatch, ending, validate_every):
    options = SCRIPTED | {"validate_every": validate_every}
    for folder, interval in (("each", 1), ("run", None)):
        own = options | {"run_dir": folder, "checkpoint_every_epochs": interval}
        with monkeypatch.context() as patch:
            patch.setenv(ending, "32")
            if ending == "STOP_AT":
                train(**own)
            else:
                with pytest.raises(RuntimeError, match="interrupted"):
                    train(**own)
    found, expected = checkpoints("run"), checkpoints("each")
    lasting = [name for name in expected if name.startswith(("best", "kept"))]
    assert len(lasting) == 3
    for name in lasting:
        torch.testing.assert_close(found[name], expected[name], rtol=0, atol=0)
    for key in ("state", "best_step", "checkpoint"):
        assert status(Path("run"))[key] == status(Path("each"))[key]
    assert epochs_in("run/flow_cnn_result_rank0_rst000.h5") == list(range(10))
    for folder in ("run", "each"):
        train(run_dir=folder)
    assert_same_checkpoints_and_history("run", "each")
    assert not list(Path("run").glob(".*"))


def test_a_script_gets_current_answers_between_its_steps(step_takes, written):
    trainer = get_trainer()(**TOY, n_epochs=99)
    for epoch in range(9):
        trainer.step(epoch)
        history = load_results("run").sel(rank=0)
        assert history.epochs.values.tolist() == list(range(epoch + 1))
        assert history.epoch_end == epoch and history.seconds_optimizer.notnull().all()
        if epoch in (3, 6):
            assert status(Path("run"))["best_epoch"] < epoch  # It names the best on the disk.
            scores = trainer.infer() if epoch == 3 else infer("run")
            assert history.loss_validation.argmin("epochs") == epoch
            assert scores["loss_validation"] == pytest.approx(history.loss_validation[-1].item())
    assert written.count("flow_cnn_result_rank0_rst000.h5") == 3
    train(**TOY, n_epochs=99)  # As when a notebook's cell is run again.
    assert load_results("run").segment.values[0, 8:10].tolist() == [0, 1]
    assert epochs_in("run/flow_cnn_result_rank0_rst000.h5") == list(range(9))


def test_checkpoints_to_keep_do_not_fill_the_memory(step_takes, monkeypatch):
    monkeypatch.setattr("hpc_train.training.held_checkpoints.MOST_BYTES", 1)
    trainer = get_trainer()(**SCRIPTED)
    for epoch in range(5):
        trainer.step(epoch)
    assert "kept_epoch_003_step_00000012.pt" in checkpoints("run")
    trainer.finalize()


def test_a_line_that_a_kill_has_cut_is_passed_over(step_takes):
    trainer = get_trainer()(**TOY, n_epochs=9)
    for epoch in range(4):
        trainer.step(epoch)
    (journal,) = Path(shutil.copytree("run", "killed")).glob(".*.jsonl")
    trainer.fit()
    trainer.finalize()
    journal.write_bytes(journal.read_bytes()[:-9])
    assert load_results("killed").epochs.values.tolist() == [0, 1, 2]
    train(run_dir="killed")
    assert_same_checkpoints_and_history("killed", "run")


UNFINISHED = """
from hpc_train import get_trainer, load_results

trainer = get_trainer()(task="toys:Regression", run_dir="run", n_epochs=99, device="cpu")
for epoch in range(6):
    trainer.step(epoch)
    assert load_results("run").seconds_optimizer.sel(epochs=epoch).count() == 2
"""


@needs_horovod
def test_two_ranks_see_each_others_rows_and_lose_none_without_finalize():
    Path("script.py").write_text(UNFINISHED)
    run(*launcher("mpirun", 2), sys.executable, "script.py")
    assert {"epoch_005_step_00000012.pt", "best_epoch_005_step_00000012.pt"} <= set(
        checkpoints("run")
    )
    for rank in range(2):
        assert epochs_in(f"run/flow_cnn_result_rank{rank}_rst000.h5") == list(range(6))


@needs_horovod
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["KILL_AT", "FAIL_AT"])
def test_two_ranks_that_are_interrupted_between_two_writes_resume_exactly(ending):
    words = flags(task="toys:Regression", n_epochs=40, hooks="toys:Interrupt", device="cpu")
    command = [*launcher("mpirun", 2), *PROGRAM, "train", *words, "--run_dir"]
    run(*command, "run", env={ending: "51"}, status=None)
    for folder in ("run", "whole"):
        run(*command, folder)
    assert_same_checkpoints_and_history("run", "whole")
    assert load_results("run").seconds_optimizer.notnull().all()
