"""A user's own code in jobs on a real Slurm."""

import json
from pathlib import Path

import pytest
import yaml
from support import (
    ENVIRONMENT,
    PROGRAM,
    cli,
    finish,
    job_file,
    needs_horovod,
    needs_slurm,
    run,
    start,
    status,
    wait_for,
)

from hpc_train import load_predictions

pytestmark = [needs_horovod, needs_slurm, pytest.mark.usefixtures("cluster")]

FACTORY = """
from toys import Normalised

def make(in_channels, out_channels):
    return Normalised(in_channels, out_channels)
"""


@pytest.mark.slow
def test_a_run_with_a_factory_function_is_requeued_and_inferred(tiny):
    """The jobs inherit no variables, so only their scripts can tell them what the user named."""
    Path("mine.py").write_text(FACTORY)
    needed = {k: v for k, v in ENVIRONMENT.items() if k.startswith(("PYTHONPATH", "OMPI_"))}
    Path("site.yaml").write_text(yaml.safe_dump({"environment": needed}))
    options = {"model_name": "mine:make", "max_steps": 2, "max_wall_time": 1}
    job = job_file(tiny, run_dir="run$$HOME", slurm={"ntasks": 2, "infer": True}, **options)
    folder, record = Path("run$HOME"), Path("run$HOME/slurm/jobs.json")
    waiting = start(
        *PROGRAM, "submit", job, "--site", "site.yaml", "--wait", env={"SBATCH_EXPORT": "NONE"}
    )
    wait_for(lambda: record.exists() and "infer" in json.loads(record.read_text())["jobs"])
    # Slurm drops this job after a pre-emption. The training job then submits the stored script.
    dropped = json.loads(record.read_text())["jobs"]["infer"]
    run("scancel", dropped)
    finish(waiting, timeout=600)

    jobs = json.loads(record.read_text())
    assert jobs["requeues"] >= 1 and jobs["jobs"]["infer"] != dropped
    assert (status(folder)["state"], status(folder)["step"]) == ("finished", 2)
    assert load_predictions(folder, "validation").sizes["sample"] == 5
    assert "--trust_code" in cli("infer", folder, status=2)  # The folder has not gained the trust.
