import math
from pathlib import Path

import pytest
import xarray as xr
import yaml
from support import (
    PROGRAM,
    assert_same_run,
    cli,
    finish,
    job_file,
    snapshot,
    start,
    status,
    table,
    wait_for,
)

from hpc_train.runfiles.status import write_status
from hpc_train.studies.conclusion import conclude
from hpc_train.studies.member import members
from hpc_train.studies.space import parse_space
from hpc_train.studies.study import Study
from hpc_train.studies.training import PRUNED

search = pytest.importorskip("hpc_train.studies.search", reason="needs the extra `search`")


def simulate(root, trials, section, cost):
    """A search whose trials are a formula. The test score rewards the opposite of validation."""
    options = {"score_revision": 1}  # Every stored study has one. This one scores by rel_l2.
    study = Study(Path(root).absolute(), "search", trials, options, space=parse_space(section, {}))
    for member in members(study):
        if member.notes().values is None:
            member.paths.root.mkdir(parents=True)
            member.amend(values=search.draw(member))
            final = cost(member.options())
            pruned = any(
                search.report_progress(member, n / 5, final + 1 - n / 5) for n in range(1, 6)
            )
            best = {"rel_l2_validation": final + pruned, "rel_l2_test": -final}
            state = "stopped" if pruned else "finished"
            write_status(member.paths.status, state, "", best_values=best)
    return study


def test_tpe_and_pruning_close_in_and_an_extension_draws_as_one_search_would():
    section = {
        "lr": {"low": "1e-5", "high": "1e-1", "log": "true"},
        "batch_size": {"min": "2", "max": "8", "step": "2"},
        "losses.continuity": {"low": "0.01", "high": "1"},
        "preprocess-type": ["normalization", "Standardization"],
    }

    def cost(options):
        return abs(math.log10(options["lr"]) + 4)

    simulate("extended", 9, section, cost)
    extended, whole = (
        conclude(simulate(name, 24, section, cost)) for name in ("extended", "whole")
    )
    assert extended.rows == whole.rows
    rows = whole.rows
    assert (rows[0]["lr"], rows[0]["batch_size"]) == (0.002, 4)  # The job's own come first.
    assert {row["batch_size"] for row in rows} <= {2, 4, 6, 8}
    early, late = (sorted(map(cost, part))[len(part) // 2] for part in (rows[:6], rows[-9:]))
    assert late < early / 2
    finished = [row for row in rows if row["state"] == "finished"]
    pruned = [row for row in rows if row["state"] == "pruned"]
    assert pruned and rows[:4] == finished[:4] and min(map(cost, pruned)) > min(map(cost, finished))

    best, chosen = yaml.safe_load(Path("whole/best.yaml").read_text()), min(finished, key=cost)
    assert best["lr"] == chosen["lr"] and "run_dir" not in best
    assert best["losses"] == {"continuity": chosen["losses.continuity"]}
    assert xr.load_dataset("whole/summary.nc").importance.idxmax() == "lr"


def test_draws_avoid_repeats_and_options_that_conflict():
    section = {"optimizer": ["adamw", "lbfgs"], "precision": ["fp32", "bf16"]}
    drawn = [member.notes().values for member in members(simulate("s", 5, section, lambda _: 1.0))]
    pairs = [(values["optimizer"], values["precision"]) for values in drawn]
    assert set(pairs) == set(pairs[:3]) == {("adamw", "fp32"), ("adamw", "bf16"), ("lbfgs", "fp32")}


@pytest.mark.slow
def test_two_commands_share_a_search_without_taking_the_same_trial():
    space = {"lr": {"low": 1e-3, "high": 0.1, "log": True}}
    job = job_file("unused", task="toys:Regression", n_epochs=3, search=space)
    study = [*PROGRAM, "study", "search", job, "--trials", 4, "--study_dir", "s"]
    outputs = [finish(process) for process in [start(*study), start(*study)]]
    assert all(" starts." in output for output in outputs)
    assert all("".join(outputs).count(f"trial_00{n} starts.") == 1 for n in range(4))
    rows = table("s/summary.csv")
    assert len({row["lr"] for row in rows}) == 4 and {row["state"] for row in rows} == {"finished"}
    best = min(rows, key=lambda row: float(row["loss_validation"]))
    assert yaml.safe_load(Path("s/best.yaml").read_text())["lr"] == float(best["lr"])


@pytest.mark.slow
def test_a_stopped_search_goes_on_prunes_and_its_best_file_trains(tiny):
    space = {"lr": [2e-3, 1e-3, 5e-4, 3e-3, 1e-6, 1e-7], "preprocess_type": ["normalization"]}
    job = job_file(tiny, n_epochs=10, search=space, run_dir="own")
    study = ["study", "search", job, "--study_dir", "s"]
    process = start(*PROGRAM, *study, "--trials", 4)
    wait_for(Path("s/trial_001/status.json").exists)
    assert "has stopped" in cli("stop", "s")
    assert "unfinished" in finish(process) and table("s/summary.csv")[3]["state"] == "waiting"
    first = snapshot(Path("s/trial_000"))
    cli(*study, "--trials", 6)
    rows = table("s/summary.csv")
    assert snapshot(Path("s/trial_000")) == first and len({row["lr"] for row in rows}) == 6
    pruned = [row for row in rows if row["state"] == "pruned"]
    assert pruned and all(int(row["epochs_done"]) < 10 for row in pruned)
    assert status(Path("s", pruned[0]["member"]))["reason"] == PRUNED
    cli("infer", f"s/{pruned[0]['member']}")
    cli("train", "s/best.yaml", "--run_dir", "best")
    best = min(rows, key=lambda row: float(row["rel_l2_validation"]))
    assert_same_run(Path("best"), Path("s", best["member"]))
