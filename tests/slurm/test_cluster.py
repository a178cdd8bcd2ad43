"""Jobs on a real Slurm."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import xarray as xr
import yaml
from mesh_flows import mesh_set
from support import (
    ENVIRONMENT,
    PROGRAM,
    ROOT,
    assert_same_run,
    cli,
    finish,
    flags,
    last_checkpoint,
    needs_horovod,
    needs_slurm,
    queue,
    run,
    start,
    status,
    steps_done,
    wait_for,
    wait_for_training,
)

from hpc_train import load_predictions, load_results

ENDLESS = {"n_epochs": 10**6, "scheduler": "constant", "warmup": 0, "device": "cpu"}
pytestmark = [needs_horovod, needs_slurm, pytest.mark.usefixtures("cluster")]


def jobs(folder):
    return json.loads((folder / "slurm/jobs.json").read_text())


def submit(tiny, slurm=None, **options):
    job = {"data_dir": str(tiny), "run_dir": "run", **options}
    Path("job.yaml").write_text(yaml.safe_dump(job | {"slurm": {"ntasks": 2} | (slurm or {})}))
    return start(*PROGRAM, "submit", "job.yaml", "--wait")


def assert_equals_an_uninterrupted_run(folder):
    cli("train", folder / "config.yaml", "--run_dir", "whole", timeout=900)
    assert_same_run(folder, Path("whole"))


def test_generate_train_and_infer_with_odd_names(tmp_path, monkeypatch):
    odd = "a b'c\"d $HOME %j #e `false`"
    written = odd.replace("$", "$$")
    (tmp_path / odd).mkdir()
    monkeypatch.chdir(tmp_path / odd)
    monkeypatch.setitem(ENVIRONMENT, "SBATCH_PARTITION", "must-not-override")
    slurm = {"partition": "main", "infer": True, "extra_flags": [f"--comment={odd}"]}
    slurm["generate"] = {"train": 4, "val": 1, "test": 1, "patch": 8}
    output = finish(submit(f"set {written}", slurm, run_dir=written, n_epochs=2))
    assert re.search("(?s)Simulating 6 flows.*Horovod .MPI.*Finished.*test: rel_error", output)
    job = jobs(Path(odd))["jobs"]["train"]
    assert "Epoch 1" in Path(odd, f"slurm/train-{job}.out").read_text()
    assert run("squeue", "-h", "-t", "all", "-j", job, "-o", "%j|%k").strip() == f"{odd}|{odd}"
    assert load_results(odd).slurm_job_id == job
    assert re.search(
        r"finished.*best score.*samples/s.*restarts: +0", cli("status", odd), re.DOTALL
    )


@pytest.mark.slow
def test_a_staged_mesh_set_is_trained_and_inferred(tmp_path):
    options = {"max_steps": 200, "sample_points": 48, "stage_to": str(tmp_path / "node")}
    finish(submit(mesh_set(tmp_path / "meshes"), {"infer": True}, **options))
    assert load_results("run").sizes["rank"] == 2 and list((tmp_path / "node").rglob("*.nc"))
    assert load_predictions("run").Cd_error.max() < 0.05


@pytest.mark.parametrize(
    ("requeue", "launcher"),
    [(True, "mpirun"), pytest.param(False, "horovodrun", marks=pytest.mark.slow)],
)
def test_an_unfinished_run_queues_itself_a_bounded_number_of_times(tiny, requeue, launcher):
    slurm = {"requeue": requeue, "launcher": launcher, "max_requeues": 1, "infer": True}
    output = finish(submit(tiny, slurm, max_wall_time=1, **ENDLESS))
    assert "unfinished after 1 requeues" in output and "rel_l2 " not in output.split("requeues")[-1]
    ids = [xr.load_dataset(p).slurm_job_id for p in Path("run").glob("flow_cnn_result_rank1*")]
    assert len(ids) == 2 and len(set(ids)) == (1 if requeue else 2)
    if len(os.sched_getaffinity(0)) == 2:  # Then the job has just these cores, as under cgroups.
        bound = [xr.load_dataset(p).cores for p in Path("run").glob("flow_cnn_*rst000.h5")]
        assert sorted(map(int, bound)) == sorted(os.sched_getaffinity(0))
    assert steps_done(Path("run")) == 2 and not queue() and not Path("run/inference").exists()


@pytest.mark.parametrize("way", ["stop", pytest.param("scancel", marks=pytest.mark.slow)])
def test_stop_and_scancel_save_and_do_not_requeue(tiny, way):
    folder = Path("run")
    waiting = submit(tiny, {"infer": True}, checkpoint_every_epochs=10**6, **ENDLESS)
    wait_for_training(folder)
    assert re.search(r"train job: +\d+, RUNNING.*PENDING", cli("status", folder), re.DOTALL)
    assert "already queued" in cli("submit", "job.yaml", status=2)
    cli("stop", folder) if way == "stop" else run("scancel", jobs(folder)["jobs"]["train"])
    finish(waiting)
    assert status(folder)["reason"] == ("hpc-train stop" if way == "stop" else "SIGTERM")
    assert last_checkpoint(folder)["position"]["step"] == steps_done(folder)
    assert not queue() and jobs(folder)["requeues"] == 0


def test_stop_takes_a_waiting_job_out_of_the_queue(tiny):
    waiting = submit(tiny, {"extra_flags": ["--hold"]})
    wait_for(Path("run/slurm/jobs.json").exists)
    assert "not started" in cli("status", "run")
    cli("stop", "run")
    assert "stopped before its start" in finish(waiting) and not queue()


def test_a_stop_inside_an_allocation_does_not_outlast_its_run(tiny):
    command = shlex.join(map(str, [*PROGRAM, "train", *flags(data_dir=tiny, run_dir="run")]))
    shell = start(
        "salloc",
        "sh",
        "-c",
        f"{command} --n_epochs 999999; {command} --max_steps 1000000 --max_wall_time 1",
    )
    wait_for_training(Path("run"))
    cli("stop", "run")
    assert re.search(r"Stopped \(hpc-train stop.*Stopped \(max_wall", finish(shell), re.DOTALL)


@pytest.mark.slow
def test_a_refused_duplicate_leaves_the_live_job_alone(tiny):
    script = ["--parsable", "-n", 1, ROOT / "slurm/train.sbatch", "run", *flags(data_dir=tiny)]
    live = run("sbatch", *script, *flags(**ENDLESS)).strip()
    wait_for_training(Path("run"))
    run("sbatch", "--wait", *script, status=2)
    run("scancel", "--batch", "--signal=USR1", live)
    wait_for(lambda: status(Path("run"))["segment"] == 1)


@pytest.mark.slow
def test_wait_returns_refusals_and_failures(tiny, data):
    assert "Invalid partition" in finish(submit(tiny, {"partition": "none"}), 2)
    assert "does not exist" in finish(submit("nowhere"), 2)
    assert not Path("run").exists()
    (data / "val/shot800003.h5").write_bytes(b"")
    assert "shot800003.h5 cannot be read" in finish(submit(data, {"infer": True}), 2)
    assert "has diverged" in finish(submit(tiny, lr=1e30, optimizer="sgd", n_epochs=5), 1)
    assert status(Path("run"))["state"] == "failed" and not queue()


@pytest.mark.slow
def test_a_one_minute_job_finishes_three_minutes_of_epochs(tiny):
    cli("train", *flags(data_dir=tiny, run_dir="pace", time_budget=10, ranks=2))
    epochs = math.ceil(18 * status(Path("pace"))["epochs_done"])
    finish(submit(tiny, {"time": 1, "infer": True}, n_epochs=epochs, dropout=0.1), timeout=1200)
    segments = [xr.load_dataset(p) for p in sorted(Path("run").glob("flow_cnn_result_rank0*"))]
    print("Seconds of training in each job:", [round(s.seconds) for s in segments])
    assert status(Path("run"))["state"] == "finished" and len(segments) >= 3
    assert all(segment.seconds >= 30 for segment in segments[:-1])
    assert list(Path("run/inference").glob("inference_*.h5"))
    assert_equals_an_uninterrupted_run(Path("run"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "partition", "requeue"),
    [
        ("srun", "main", True),
        ("mpirun", "main", True),
        ("horovodrun", "main", True),
        ("srun", "scavenger", True),
        ("srun", "scavenger", False),
    ],
)
def test_a_preempted_run_finishes_by_itself(tiny, launcher, partition, requeue):
    slurm = {"launcher": launcher, "partition": partition, "requeue": requeue, "infer": True}
    waiting = submit(tiny, slurm, n_epochs=100)
    wait_for_training(Path("run"))
    run("sbatch", "--wait", "-p", "urgent", "-n", 2, "--wrap", "true")
    assert "resuming from" in finish(waiting, timeout=300)
    assert status(Path("run"))["state"] == "finished" and Path("run/inference").exists()
    assert_equals_an_uninterrupted_run(Path("run"))


@pytest.mark.slow
def test_a_job_that_overruns_its_limit_is_requeued_and_can_still_be_cancelled(tiny):
    folder = Path("run")
    waiting = submit(tiny, {"time": 30}, **ENDLESS)
    wait_for_training(folder)
    job = jobs(folder)["jobs"]["train"]
    run("scontrol", "update", f"jobid={job}", "timelimit=1")  # The ranks do not learn of this.
    wait_for(lambda: status(folder)["segment"] == 1, 180)
    run("sbatch", "--wait", "-p", "urgent", "-n", 2, "--wrap", "true")
    wait_for(lambda: status(folder)["segment"] == 2)
    run("scancel", job)
    assert "The job was cancelled" in finish(waiting) and not queue()


@pytest.mark.slow
def test_a_warning_signal_to_the_batch_shell_requeues(tiny):
    waiting = submit(tiny, n_epochs=100)
    folder = Path("run")
    wait_for_training(folder)
    run("scancel", "--batch", "--signal=USR1", jobs(folder)["jobs"]["train"])
    assert "Stopped (SIGUSR1)" in finish(waiting)
    assert (status(folder)["state"], status(folder)["segment"]) == ("finished", 1)


@pytest.mark.slow
def test_a_job_without_progress_is_not_requeued(tiny):
    early = 'echo SIGUSR1 >"$HPC_TRAIN_MAILBOX.stop"'
    Path("site.yaml").write_text(yaml.safe_dump({"setup": early}))
    Path("job.yaml").write_text(f"data_dir: {tiny}")
    assert "no progress" in cli("submit", "job.yaml", "--site", "site.yaml", "--wait", status=1)


@pytest.mark.slow
def test_srun_without_mpi_uses_torch_distributed(tiny):
    assert "srun gave the ranks no MPI" in finish(submit(tiny, {"srun_mpi": "none"}, n_epochs=1))
    assert load_results("run").sizes["rank"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("permission", ["--requeue", "--no-requeue"])
def test_the_plain_scripts(permission):
    def sbatch(name, *arguments):
        run("sbatch", permission, "--time=9", ROOT / f"slurm/{name}.sbatch", *arguments)
        wait_for(lambda: not queue(), 300)

    sbatch("generate", "my set", *flags(train=9, val=1, test=1, patch=8))
    sbatch("train", "my run", *flags(data_dir="my set", max_steps=2, max_wall_time=1))
    assert (status(Path("my run"))["state"], status(Path("my run"))["segment"]) == ("finished", 2)
    sbatch("infer", "my run")
    assert len(list(Path("my run/inference").glob("predictions_test_rank*"))) == 2


@pytest.mark.slow
def test_two_hosts(tiny):
    private = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("ip") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("needs root and iproute2, for network namespaces")
    job = {"data_dir": str(tiny), "run_dir": "run", "n_epochs": 3, "stage_to": "$NODE_DISK"}
    Path("job.yaml").write_text(yaml.safe_dump(job | {"slurm": {"nodes": 2, "infer": True}}))
    output = run(
        *private, "--kill-child", "bash", Path(__file__).with_name("two_hosts.sh"), timeout=300
    )
    assert "files copied, over all hosts: 38" in output
    for folder, backend in (("run", "Horovod (MPI)"), ("fallback", "torch.distributed")):
        history = load_results(folder)
        assert (history.hosts, history.communicator) == ("hosta,hostb", backend)
    assert_equals_an_uninterrupted_run(Path("run"))
