"""The report of a campaign."""

import shutil

import numpy as np
import pytest
from support import command, table

from hpc_train.design.solving import Case
from hpc_train.runfiles.campaign import Campaign, CaseEntry, Round

REASON = "`run` exited with <b>status</b> 3."


def campaign_of(root, run=None, parameters=2, rounds=3):
    """Its errors halve in each round, and one case of each round has failed."""
    ranges = {"Re": {"low": 20.0, "high": 400.0, "log": True}}
    ranges |= {f"$a_{n}": {"low": -4.0, "high": 12.0} for n in range(1, parameters)}
    settings = {"max_cases": 48, "strategy": "adaptive", "target_error": 0.004}
    campaign, draw = Campaign(root, ranges, settings, {}, {}), np.random.default_rng(0)
    for number in range(rounds):
        cases = []
        for place in range(8):
            values = {name: draw.uniform(own["low"], own["high"]) for name, own in ranges.items()}
            split = "validation" if not number and place > 4 else "train"
            cases.append(CaseEntry(f"c{number}{place}", split, values, "solved", seconds=2))
            cases[-1].error = draw.uniform(0.002, 0.02) if place and run else None
        cases[0].state, cases[0].reason = "failed", REASON
        errors = {"rel_error": 0.04 / 2**number, "worst_rel_error": 0.1 / 2**number}
        state = "trained" if run else "chosen"
        campaign.rounds.append(Round(number, cases, state, "run", 8 * number + 8, errors))
    Case.create(root / "cases/c00", {}).log.write_text("meshing\n<script>alert(1)</script>\n")
    if run:
        shutil.copytree(run, root / "run")
    campaign.write()
    return campaign


def plots(page):
    return {plot.name: plot.figure for plot in page.plots()}


def test_it_plots_the_error_against_solver_runs_and_each_case(trained, tmp_path, page_of):
    campaign = campaign_of(tmp_path / "study", trained)
    page = page_of(campaign.root, "--scores", tmp_path / "scores.csv")
    mean, worst, target = plots(page)["progress"].axes[0].lines
    assert mean.get_xydata().tolist() == [[8, 0.04], [16, 0.02], [24, 0.01]]
    assert (worst.get_ydata()[-1], target.get_ydata()[0]) == (0.025, 0.004)
    axes = plots(page)["cases"].axes[0]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "linear")
    training, validation, failed = (own.get_offsets().tolist() for own in axes.collections)
    assert (len(training), len(validation)) == (18, 3)
    assert failed == [list(own.cases[0].values.values()) for own in campaign.rounds]
    assert page.verdict.startswith("The campaign is unfinished, after 24 solver runs.")
    assert page.findings[0] == f"3 cases failed. The reason for 3: {REASON}"
    assert "error_distribution" in plots(page) and table(tmp_path / "scores.csv")


@pytest.mark.parametrize(
    ("parameters", "panels"),
    [(1, 1), *(pytest.param(*own, marks=pytest.mark.slow) for own in [(4, 6), (9, 9)])],
)
def test_any_number_of_parameters_is_drawn_before_there_is_a_model(
    tmp_path, page_of, parameters, panels
):
    page = page_of(campaign_of(tmp_path, None, parameters, rounds=1).root)
    assert page.verdict == "The campaign has had 8 solver runs, and has no model yet."
    assert len(plots(page)["cases"].axes) == panels and plots(page).keys() == {"cases"}


def test_a_browser_shows_reasons_and_logs_as_text(tmp_path, view):
    command("report", campaign_of(tmp_path, rounds=1).root)
    tab = view(tmp_path / "report.html")
    assert REASON.replace("`", "") in tab.inner_text("#failed")
    tab.click("text=The ends of their logs")
    assert "meshing\n<script>alert(1)</script>" in tab.inner_text("#logs")


@pytest.mark.slow
def test_campaigns_are_compared_by_their_curves(trained, tmp_path, page_of):
    roots = [campaign_of(tmp_path / f"of {n}", trained, rounds=n).root for n in (2, 3)]
    lines = plots(page_of(*roots))["progress_rel_error"].axes[0].lines
    assert {line.get_label(): len(line.get_xdata()) for line in lines} == {"of 2": 2, "of 3": 3}
