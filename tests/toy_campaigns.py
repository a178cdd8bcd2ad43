"""Campaigns with the toy solver, in the current folder."""

import sys
from pathlib import Path

import yaml
from support import ROOT

from hpc_train.cli.campaign import read_request
from hpc_train.design.campaign.local import run_here

SCRIPT = ROOT / "tests" / "design" / "campaign" / "toy_solver.py"
RANGES = {"radius": {"low": 0.5, "high": 1}, "speed": {"low": 1, "high": 4, "log": True}}


def toy_solver(**changes):
    words = [sys.executable, "-S", str(SCRIPT)]
    steps = {step: [*words, step, str(Path.cwd())] for step in ("prepare", "run")}
    return {**steps, "format": "points", **changes}


def toy_job(**changes):
    """Its first round has 2 training cases and 1 for validation, and each later one adds 2."""
    job = {
        "cases": RANGES,
        "solver": toy_solver(),
        "max_cases": 5,
        "pool_size": 4,
        "max_steps": 2,
        "device": "cpu",
        "model_args": "width=8,depth=1",
    }
    stated = {name: value for name, value in (job | changes).items() if value is not None}
    Path("job.yaml").write_text(yaml.safe_dump(stated, sort_keys=False))
    return Path("job.yaml")


def run_toy(folder="study", parallel=2, **changes):
    return run_here(read_request(toy_job(**changes), Path(folder), {}), parallel, in_process=True)


def solver_runs():
    """The case of each start of the solver."""
    return Path("runs.txt").read_text().split() if Path("runs.txt").exists() else []
