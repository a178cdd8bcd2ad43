"""Running out of memory or disk, and a damaged best checkpoint."""

import errno
import os
import shutil
import signal
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from types import FunctionType

import pytest
import torch
from support import PROGRAM, command, infer, plain_set, run, snapshot, status, train

from hpc_train import InputError, RunError
from hpc_train.cli import training
from hpc_train.cli.main import main
from hpc_train.distributed.spawn import run_ranks
from hpc_train.training.objective import Objective
from hpc_train.util import atomic, out_of_resources

SMALL = {"model_name": "toys:Normalised", "run_dir": "run"}
VAST = 2**60  # More than any address space, so the request fails without taking any memory.


def raising(error):
    def fail():
        raise error

    return fail


@pytest.fixture
def last_words(capsys, monkeypatch):
    monkeypatch.setattr(training, "catch_signals", lambda for_good: None)

    def say(*words):
        with pytest.raises(SystemExit) as end:
            main([str(word) for word in words])
        assert end.value.code == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return say


def test_a_run_that_runs_out_of_memory_says_so_and_resumes(tmp_path, monkeypatch, last_words):
    train(data_dir=plain_set(tmp_path / "data"), max_steps=1, **SMALL)
    score = Objective.__call__

    def fail_later(self, batch, split):
        if torch.is_grad_enabled() and status(tmp_path / "run")["state"] == "running":
            torch.empty(VAST, dtype=torch.uint8)
        return score(self, batch, split)

    with monkeypatch.context() as patch:
        patch.setattr(Objective, "__call__", fail_later)
        line = last_words("train", "--run_dir", "run", "--max_steps", 2)
    assert line.startswith("Error: Out of memory (DefaultCPUAllocator")
    assert "--batch_size" in line and "--loading stream" in line and "--grid" not in line
    assert status(tmp_path / "run")["reason"].startswith("Out of memory")
    train(run_dir="run", max_steps=2)
    assert status(tmp_path / "run")["state"] == "finished"


def test_each_command_names_its_own_options(monkeypatch, last_words):
    monkeypatch.setattr("hpc_train.importers.import_data", lambda *_, **__: bytearray(VAST))
    line = last_words("import", ".", "data", "--format", "vtk")
    assert "Out of memory" in line and "--grid" in line and "--batch_size" not in line


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (lambda: torch.empty(1).numpy().repeat(VAST), "Out of memory (MemoryError: Unable to"),
        (raising(OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))), "Out of memory"),
        (raising(RuntimeError("std::bad_alloc")), "Out of memory"),
        (raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")), "Out of GPU"),
        (raising(RuntimeError("CUDA error: out of memory\nCUDA kernel errors")), "Out of GPU"),
        (raising(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when")), "Out of GPU"),
        (
            raising(RuntimeError("unable to write to file </torch_1_2>: No space left on device")),
            "Out of shared memory",
        ),
        (
            raising(RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed. ")),
            "A process was killed",
        ),
        (raising(BrokenProcessPool("A child was terminated abruptly")), "A process was killed"),
        (raising(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))), "Out of disk"),
        (lambda: Path("/dev/full").write_text("full"), "Out of disk"),
        (
            raising(RuntimeError("write failed, errno = 28, message = 'No space left on device'")),
            "Out of disk",
        ),
    ],
)
def test_each_librarys_words_are_recognised(fail, cause):
    with pytest.raises((MemoryError, OSError, RuntimeError)) as caught:
        fail()
    line = out_of_resources.explain(caught.value)
    assert line.startswith(cause) and "\n" not in line and "Try " in line
    assert out_of_resources.explain(RunError(line)) is None


def test_a_full_dev_shm_is_not_taken_for_a_full_disk():
    def create_semaphore(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    # Python raises it from C, so the innermost frame is that of its own module.
    scope = {"__name__": "multiprocessing.synchronize", "os": os, "errno": errno}
    with pytest.raises(OSError, match="No space") as caught:
        FunctionType(create_semaphore.__code__, scope)()
    assert out_of_resources.explain(caught.value).startswith("Out of shared memory")


def test_other_errors_are_left_alone():
    for error in (RuntimeError("shape mismatch"), OSError(errno.EACCES, "Permission denied")):
        assert out_of_resources.explain(error) is None


def test_a_killed_rank_points_to_memory():
    with pytest.raises(RunError) as caught:
        run_ranks(["-c", f"import os; os.kill(os.getpid(), {signal.SIGKILL:d})"], 1)
    assert "most likely because memory ran out" in out_of_resources.explain(caught.value)


@pytest.mark.parametrize("error", [PermissionError(13, "denied"), RuntimeError("write failed")])
def test_the_disk_is_asked_where_a_library_hides_the_cause(monkeypatch, error):
    Path("kept").write_text("old")
    full = raising(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)))
    monkeypatch.setattr(os, "fsync", lambda descriptor: full())
    with pytest.raises(RunError, match="quota exceeded"), atomic.atomic_path(Path("kept")):
        raise error
    assert os.listdir() == ["kept"] and Path("kept").read_text() == "old"


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["infer run --out_dir small", "export run --out small/m.pt2", "pack data small/set"]
)
def test_a_really_full_disk(tmp_path, words):
    if not shutil.which("unshare") or os.system("unshare -rm true"):
        pytest.skip("needs user namespaces, for a small disk of its own")
    train(data_dir=plain_set(tmp_path / "data"), max_steps=1, **SMALL)
    Path("small").mkdir()
    before = snapshot(tmp_path / "run/checkpoints")
    script = 'mount -t tmpfs -o size=8k none small && exec "$@"'
    said = run("unshare", "-rm", "sh", "-c", script, "sh", *PROGRAM, *words.split(), status=1)
    assert said.splitlines()[-1].startswith("Error: Out of disk") and "Traceback" not in said
    assert snapshot(tmp_path / "run/checkpoints") == before


def test_a_damaged_best_checkpoint_points_to_the_whole_ones(tmp_path):
    monitors = [{"name": "toys:Scripted", "values": [1, 2, 3]}]
    options = {"monitors": monitors, "early_stop_metric": "scripted", "checkpoint_every_epochs": 1}
    train(task="toys:Regression", run_dir="run", n_epochs=3, **options)
    for path in Path("run/checkpoints").glob("*epoch_00[01]_*"):
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"epoch_002_\S+: add --load_nth_state_file 2$") as caught:
        command("infer", "run")
    assert "epoch_001" not in str(caught.value)
    assert infer("run", load_nth_state_file=2)["loss_test"] > 0
