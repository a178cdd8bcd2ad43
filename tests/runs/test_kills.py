"""No kill, crash or full disk changes what a run learns."""

import random
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr
from support import (
    PROGRAM,
    assert_same_run,
    cli,
    family,
    flags,
    kill_all,
    launcher,
    needs_horovod,
    rank_process,
    run,
    scores,
    start,
    status,
    steps_done,
    train,
    train_on_ranks,
    wait_for,
)

from hpc_train import load_results

pytestmark = needs_horovod


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_sigkill_at_random_moments_changes_no_bit(tiny, tmp_path, kills):
    options = {"data_dir": tiny, "n_epochs": 8 * kills, "batch_size": 2, "dropout": 0.1}
    options |= {"checkpoint_every_steps": 3, "device": "cpu"}
    folder, dice, torn = tmp_path / "killed", random.Random(kills), 0

    def half_written():
        return set(folder.glob("checkpoints/.*.tmp"))

    def freeze_inside_a_save(writer, leftovers):
        while writer.is_running():
            if half_written() - leftovers:
                writer.suspend()
                time.sleep(0.05)
                if half_written() - leftovers:
                    return
                writer.resume()

    for kill in range(kills):
        before, leftovers = steps_done(folder), half_written()
        process = start(*PROGRAM, "train", *flags(run_dir=folder, ranks=2, **options))
        if kill % 10 == 9:
            time.sleep(dice.uniform(1, 4))  # Somewhere in the start-up.
        else:
            wait_for(lambda before=before: steps_done(folder) > before)
            time.sleep(dice.uniform(0, 0.2))
        members = family(process)
        if kill % 2 == 0:
            freeze_inside_a_save(rank_process(process, 0), leftovers)
        assert process.poll() is None
        kill_all(sorted(members, key=lambda p: p.pid))  # The ranks first.
        process.communicate()
        torn += bool(half_written() - leftovers)
        for path in folder.glob("flow_cnn_result_*"):
            assert xr.load_dataset(path).format_version == 1
    assert torn >= kills / 2
    assert "interrupted" in cli("status", folder)
    runs = [options | {"run_dir": name} for name in ("killed", "whole")]
    train_on_ranks(runs, launcher("mpirun", 2))
    assert_same_run(folder, tmp_path / "whole")
    assert load_results(folder).epochs.values.tolist() == list(range(8 * kills))


SIGNALLED = """
import os, signal, sys
from hpc_train.cli.main import main
from hpc_train.training.updates import Updater

update = Updater.update

def signalled(updater):
    state = updater.state
    if state.at.step + 1 == int(sys.argv[1]) and state.comm.rank == state.comm.size - 1:
        os.kill(os.getpid(), signal.SIGUSR1)
    update(updater)

Updater.update = signalled
main(sys.argv[2:])
"""


def train_until(step, ranks, tmp_path, **options):
    (tmp_path / "script.py").write_text(SIGNALLED)
    run(*launcher("mpirun", ranks), sys.executable, "script.py", step, "train", *flags(**options))


def test_from_two_ranks_to_one_to_three(tiny, tmp_path):
    options = {"data_dir": tiny, "max_steps": 20, "batch_size": 2, "device": "cpu"}
    for step, ranks in ((6, 2), (13, 1), (0, 3)):
        train_until(step, ranks, tmp_path, run_dir="moved", **options)
        assert status(tmp_path / "moved")["step"] == (step or 20)
    history = load_results("moved")
    train(run_dir="whole", lr=history.lr_scaled, **options | {"batch_size": 4})
    np.testing.assert_allclose(scores(tmp_path / "moved"), scores(tmp_path / "whole"), rtol=1e-4)
    assert history.seconds_optimizer.notnull().sum("rank").values.tolist() == [2, 1, 1, 3, 3]
    assert (history.global_batch, history.lr_scaled) == (4, history.lr * 2**0.5)


@pytest.mark.slow
def test_adasum_resumes_exactly(tiny, tmp_path):
    options = {"data_dir": tiny, "max_steps": 8, "batch_size": 2, "use_adasum": True}
    for step, folder in ((3, "parts"), (0, "parts"), (0, "whole")):
        train_until(step, 2, tmp_path, run_dir=folder, device="cpu", **options)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.slow
def test_a_full_disk_is_an_error_and_leaves_the_last_checkpoint(tiny, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs the right to mount a small file system")
    constant = {"data_dir": tiny, "scheduler": "constant", "warmup": 0, "device": "cpu"}
    words = [*launcher("mpirun", 1), *PROGRAM, "train", *flags(run_dir="disk/run", **constant)]
    command = shlex.join(map(str, words))
    script = f"""
        mkdir disk && mount -t tmpfs -o size=40m tmpfs disk && {command} --n_epochs 2 || exit 9
        cat /dev/zero >disk/ballast 2>/dev/null
        truncate -s -20K disk/ballast
        {command} --n_epochs 4; echo "no room for results: $?"
        truncate -s -1M disk/ballast
        {command} --n_epochs 4; echo "no room for a checkpoint: $?"
        cp disk/run/status.json .
        rm disk/ballast
        {command} --n_epochs 4 && cp -r disk/run .
    """
    output = run(*private, "sh", "-c", script)
    assert "no room for results: 1" in output and "no room for a checkpoint: 1" in output
    assert "Traceback" not in output
    assert status(tmp_path)["state"] == "failed"
    assert "step_00000012.pt: No space left on device" in status(tmp_path)["reason"]
    train(run_dir="whole", n_epochs=4, **constant)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
