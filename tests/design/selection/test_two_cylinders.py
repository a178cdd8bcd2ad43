"""The example campaign with a small, hard region."""

from pathlib import Path

import pytest
from support import ROOT, command

from hpc_train.runfiles.campaign import Campaign


@pytest.mark.slow
def test_the_pressure_is_learnt_although_the_net_force_is_zero():
    job = ROOT / "jobs" / "two_cylinders" / "campaign.yaml"
    command("study", "active", job, "--study_dir", "study", "--max_cases", 16, "--max_steps", 300)
    assert Campaign.read(Path("study")).rounds[-1].errors["rel_error"] < 0.1
