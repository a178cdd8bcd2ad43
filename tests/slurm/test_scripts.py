"""What `submit` renders and refuses, without a cluster."""

from pathlib import Path

import pytest
import yaml
from support import ROOT, command, run

from hpc_train import InputError
from hpc_train.distributed.slurm_client import job_seconds_left
from hpc_train.slurm.queue import clusters_in
from hpc_train.slurm.srun import show_all_gpus
from hpc_train.training.callbacks.timers import Deadline
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule


@pytest.fixture
def dry_run(capsys):
    def printed(job, *arguments):
        Path("job.yaml").write_text(job if isinstance(job, str) else yaml.safe_dump(job))
        command("submit", "job.yaml", "--dry_run", *arguments)
        return capsys.readouterr().out

    return printed


def test_the_job_file_overrides_the_site(dry_run, tmp_path):
    job = "slurm:\n  nodes: 2\n  time: 1:30:00\n  account: 0123\n  extra-flags: --qos long\n"
    script = dry_run(job, "--site", ROOT / "slurm/sites/gpu.yaml")
    wanted = "--ntasks=8 --ntasks-per-node=4 --gpus-per-node=4 --time=1:30:00 --account=0123"
    for directive in [*wanted.split(), "--no-requeue", "--exclusive", "--qos long"]:
        assert f"\n#SBATCH {directive}\n" in script
    assert "module load cuda" in script and "export OMP_NUM_THREADS=8" in script
    assert script.endswith("--chain\n") and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("launcher", ["srun", "mpirun", "horovodrun"])
def test_the_scripts_are_valid_shell(dry_run, tmp_path, monkeypatch, launcher):
    job = yaml.safe_load((ROOT / "jobs/cluster.yaml").read_text())
    job["slurm"] |= {"launcher": launcher, "time": "10"}
    job["run_dir"] = "it's $(odd) `one`"
    monkeypatch.setenv("HPC_TRAIN_SITE", str(ROOT / "slurm/sites/cpu.yaml"))
    scripts = dry_run(job)
    assert scripts.count("#!/bin/bash -l") == 3
    (tmp_path / "all.sh").write_text(scripts)
    run("bash", "-n", "all.sh")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"slurm": {"node": 2}}, "unknown option 'node'. Did you mean 'nodes'?"),
        ({"slurm": {"time": "an hour"}}, "give minutes, HH:MM:SS"),
        ({"slurm": {"nodes": 3, "ntasks": 2}}, "2 tasks cannot occupy 3 nodes"),
        ({"slurm": {"gpus_per_node": 2, "ntasks": 4}}, "need a GPU each"),
        (
            {
                "slurm": {
                    "nodes": 2,
                    "ntasks": 8,
                    "launcher": "mpirun",
                    "extra_flags": ["--gpus-per-task=1"],
                }
            },
            "Ask for the GPUs with gpus_per_node",
        ),
        ({"slurm": {"account": "a\nrm x"}}, "account contains a newline (U+000A)"),
        ({"slurm": {"extra_flags": ["--comment=\x1b[2J"]}}, "extra_flags contains a"),
        ({"slurm": {"extra_flags": ["qos=long"]}}, "give a flag"),
        ({"run_dir": "a\rb"}, "run_dir contains a carriage return"),
        ({"run_dir": "a\\b"}, "has a backslash"),
        ({"slurm": "yes please"}, "must hold lines"),
    ],
)
def test_faults_are_named(dry_run, job, message):
    with pytest.raises(InputError) as refusal:
        dry_run(job)
    assert message in str(refusal.value) and len(str(refusal.value).splitlines()) == 1


@pytest.mark.parametrize(
    ("line", "clusters"),
    [
        ("#SBATCH --clusters=a,b", "a,b"),
        ("#SBATCH --cluster a", "a"),
        ("#SBATCH -n 2 -M a", "a"),
        ("#SBATCH -Ma", "a"),
        ('#SBATCH --comment="a -M b" --cluster-constraint=c # -M d', ""),
        ("##SBATCH -M a", ""),
    ],
)
def test_the_clusters_that_a_script_names(line, clusters):
    assert clusters_in(f"#!/bin/bash\n{line}\n") == clusters


@pytest.mark.parametrize(("binding", "is_kept"), [("per_task:1", False), ("closest", True)])
def test_only_a_later_slurms_implied_gpu_binding_is_dropped(binding, is_kept):
    chosen = {"SLURM_TRES_BIND": f"gres/gpu:{binding}"}
    environment = chosen | {"SLURM_TRES_PER_TASK": "cpu=4,gres/gpu=1"}
    show_all_gpus(environment)
    assert environment == (chosen if is_kept else {})


def test_status_and_stop_need_a_run():
    for name in ("status", "stop"):
        with pytest.raises(InputError, match="holds no run"):
            command(name, ".")


def test_a_later_slurms_end_time_is_used(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1000.0)
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_JOB_END_TIME", "1600")
    assert job_seconds_left() == 600


@pytest.mark.parametrize(
    ("step", "closing", "stops"), [(1, 10, False), (1, 70, True), (35, 1, True), (10, None, True)]
)
def test_the_margin_follows_the_measured_times(monkeypatch, step, closing, stops):
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    schedule = Schedule({"n_epochs": 1}, [], batches_per_epoch=1, evaluation_batches=20)
    at = Position(step_seconds=step, closing_seconds=closing)
    assert (Deadline(100, "time", schedule).wants_stop(at) == "time") == stops


def test_an_inference_job_belongs_to_the_run_that_it_loads(dry_run, tmp_path):
    script = dry_run({"inference_mode": True, "state_file_dir": "old/checkpoints"})
    assert f"train {tmp_path}/old/slurm/job.yaml" in script and "requeue " not in script
