"""The strategies of campaigns: the error on a fixed test set against the runs of the solver.

    python -m jobs.benchmarks.campaigns cylinders SCRATCH_FOLDER
    python -m jobs.benchmarks.campaigns airfoils SCRATCH_FOLDER

Run it from the checkout; the airfoils need OpenFOAM. For each seed, all strategies go on from the
same first round, with the same training in each round. The same command continues the benchmark.
It prints a table, and draws all families that the folder holds into campaigns.png there.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from hpc_train import load_predictions
from hpc_train.cli.campaign import read_request
from hpc_train.design.campaign.local import run_here
from hpc_train.design.campaign.ranges import parse_ranges, training_points
from hpc_train.design.solving import Case, Solver, solve_all
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runs.factory import build_trainer
from hpc_train.runs.infer import InferenceRequest
from hpc_train.runs.options import parse_options
from hpc_train.util.atomic import write_atomic
from jobs.benchmarks.campaign_curves import draw, table

JOBS = Path(__file__).parents[1]
TEST_SEED = 1_000_000


@dataclass(frozen=True)
class Family:
    job: Path
    first_round: int  # Solver runs, with those for validation.
    runs: Mapping[str, int]  # In all, by strategy.
    seeds: int
    # Each part of the test set: its number of Sobol points, and the ranges that it narrows.
    test: Sequence[tuple[int, Mapping[str, Any]]]
    flags: Mapping[str, Any] = field(default_factory=dict)  # They override the job file.


NEARLY_TOUCHING = {"stagger": {"low": -0.9, "high": 0.9}, "clearance": {"low": 0.05, "high": 0.35}}
FAMILIES = {
    "cylinders": Family(
        JOBS / "two_cylinders" / "campaign.yaml",
        first_round=16,
        runs={"adaptive": 40, "sobol": 64},
        seeds=5,
        test=[(128, {}), (64, NEARLY_TOUCHING)],
    ),
    "airfoils": Family(
        JOBS / "campaign_airfoil.yaml",
        first_round=24,
        runs={"adaptive": 48, "sobol": 48},
        seeds=2,
        test=[(32, {})],
        flags={"initial_cases": 18, "validation_cases": 6, "pool_size": 64, "max_steps": 600},
    ),
}


def run_campaign(family: Family, folder: Path, **flags: Any) -> Campaign:
    request = read_request(family.job, folder, {**family.flags, **flags})
    request.options.pop("time_budget", None)  # Steps repeat on any machine, and seconds do not.
    campaign = run_here(request, parallel=1, in_process=True)
    if not campaign.finished:
        sys.exit("Stopped. Repeat the command to go on.")
    return campaign


def solve_test_set(family: Family, folder: Path, inputs: Sequence[str] | None) -> Path:
    request = read_request(family.job, folder, {})
    solver, cases = Solver(request.solver), []
    for part, (count, narrowed) in enumerate(family.test):
        points = training_points(parse_ranges({**request.cases, **narrowed}), TEST_SEED + part, [])
        cases += [
            Case.create(folder / "cases" / f"part{part}_{name}", values)
            for name, values in islice(points, count)
        ]
    solve_all(solver, cases, 1)
    for case in cases:
        if case.state != "solved" or not solver.store(case, folder / "data", "test", inputs):
            sys.exit(f"The test case {case.folder} has failed. {case.record.reason}")
    return folder / "data"


def score(run: Path, test_set: Path) -> dict[str, list[float]]:
    """Each test case's errors, which are kept in the run's folder."""
    if not (kept := run / "test_errors.json").exists():
        out = run / "test"
        options = parse_options({"run_dir": run, "data_dir": test_set, "inference_mode": True})
        build_trainer(options, InferenceRequest(out, ("test",))).infer()
        found = load_predictions(out)
        errors = {n: found[n].values.tolist() for n in ("rel_error", "Cd_error") if n in found}
        write_atomic(kept, json.dumps(errors))
        shutil.rmtree(out)
    return json.loads(kept.read_text())


def measure(family: Family, folder: Path, seeds: Sequence[int]) -> list[dict[str, Any]]:
    """One row for each seed, strategy and round."""
    rows, test_set = [], None
    for seed in seeds:
        first = folder / f"first_{seed}"
        start = run_campaign(family, first, seed=seed, max_cases=family.first_round)
        test_set = test_set or solve_test_set(family, folder / "test", start.inputs)
        score(start.latest_run(), test_set)
        for strategy, runs in family.runs.items():
            if not (own := folder / f"{strategy}_{seed}").exists():
                shutil.copytree(first, own.with_suffix(".copy"), dirs_exist_ok=True).rename(own)
            campaign = run_campaign(family, own, seed=seed, strategy=strategy, max_cases=runs)
            rows += [
                {"strategy": strategy, "seed": seed, "runs": done.solver_runs}
                | score(own / done.run, test_set)
                for done in campaign.trained_rounds()
            ]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seeds", type=int, help="How many. By default 5, or for airfoils 2.")
    given = parser.parse_args()
    family, scratch = FAMILIES[given.family], given.scratch.absolute()
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):
        rows = measure(family, scratch / given.family, range(given.seeds or family.seeds))
    write_atomic(scratch / f"{given.family}.json", json.dumps(rows))
    files = {name: scratch / f"{name}.json" for name in FAMILIES}
    measured = {name: json.loads(path.read_text()) for name, path in files.items() if path.exists()}
    draw(measured, scratch / "campaigns.png")
    print(table(rows))


if __name__ == "__main__":
    main()
