"""Studies on trajectories, whose members may blow up."""

from pathlib import Path

import pytest
import xarray as xr
from support import cli, command, job_file, table
from waves import SMALL, wave_set

from hpc_train import InputError
from hpc_train.studies.conclusion import conclude
from hpc_train.studies.member import members
from hpc_train.studies.study import Study
from hpc_train.studies.summary import summary_text
from hpc_train.studies.training import train_member

# With the seed 1 it blows up so late that only the full-length predictions show it.
# With the others it is stable, and much less accurate.
DRIFTING = """
import torch

class Drifting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("seed", torch.tensor(torch.initial_seed() % 10))

    def forward(self, inputs):
        state = inputs[:, :1] + 0 * self.weight
        return 1.04 * state if self.seed == 1 else 9 + self.seed + 0 * state
"""


def test_a_member_that_blows_up_is_named_and_neither_averaged_nor_best(monkeypatch):
    Path("drifting.py").write_text(DRIFTING)
    monkeypatch.syspath_prepend(Path.cwd())
    data = wave_set(Path("data").absolute(), {"train": [12, 12], "val": [150], "test": [12]})
    options = {"data_dir": str(data), "targets": ["u"], "max_steps": 1, "device": "cpu"}
    study = Study(
        Path("study").absolute(), "repeat", 3, options | {"model_name": "drifting:Drifting"}
    )
    study.root.mkdir()
    study.write()
    for member in members(study):
        member.paths.root.mkdir()
        train_member(member)
    summary = conclude(study)
    rows = table("study/summary.csv")
    errors = [float(row["rel_error_validation"]) for row in rows]
    assert [float(row["blown_up_validation"]) for row in rows] == [0, 1, 0]
    assert min(errors) == errors[1] and summary.best != "trial_001"
    assert "trial_001 finished: 100% of its validation rollouts blew up" in summary_text(summary)
    stored = xr.load_dataset("study/summary.nc")
    validation, test = (stored[f"statistics_rel_error_{s}"] for s in ("validation", "test"))
    assert (validation.sel(statistic="count"), test.sel(statistic="count")) == (2, 3)
    assert validation.sel(statistic="mean") == pytest.approx((errors[0] + errors[2]) / 2)


def test_an_ensemble_is_refused_before_any_training():
    with pytest.raises(InputError, match=r"drift apart in phase.*study repeat"):
        command("study", "ensemble", job_file(wave_set("data")), "--study_dir", "study")
    assert not Path("study").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("cv", "--folds"), ("search", "--trials")])
def test_folds_and_searches_run(kind, size):
    job = job_file(wave_set("data"), max_steps=3, **SMALL)
    cli("study", kind, job, size, 2, "--parallel", 1, "--study_dir", "study", timeout=280)
    rows = table("study/summary.csv")
    assert [(row["state"], row["blown_up_validation"]) for row in rows] == [("finished", "0.0")] * 2
    if kind == "cv":
        held_out = table("study/out_of_fold.csv")
        assert [row["shot"] for row in held_out] == [f"flow{n}" for n in range(6)]
        assert all(float(row["rel_error"]) > 0 and not float(row["blown_up"]) for row in held_out)
    else:
        assert Path("study/best.yaml").is_file()
    command("report", "study")
