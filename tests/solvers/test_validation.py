from math import nan

import pytest
from click.testing import CliRunner
from support import cli

from hpc_train import RunError
from hpc_train.cli.generate import validate_solver
from hpc_train.solvers.lbm import simulation, validation


@pytest.mark.parametrize("case", validation.CASES, ids=lambda case: case.__name__)
def test_coarse_case_is_within_its_tolerance(case):
    checks = list(case(quick=True))
    assert checks and [check for check in checks if not check.passed] == []


@pytest.mark.parametrize(
    ("case", "links", "part", "factor", "missed"),
    [
        (validation.poiseuille, "wall_links", "slopes", 0, "Order of convergence"),
        (validation.mass, "edge_links", "push", 1.001, "Mass lost or gained"),
    ],
)
def test_command_fails_for_worse_boundaries(monkeypatch, case, links, part, factor, missed):
    """Without `slopes` the walls are stair steps, and a greater `push` makes mass."""
    monkeypatch.setattr(validation, "CASES", [case])
    assert "checks pass" in CliRunner().invoke(validate_solver, ["--quick"]).output
    whole = getattr(simulation, links)

    def spoilt(*arguments):
        made = whole(*arguments)
        getattr(made, part)[:] *= factor
        return made

    monkeypatch.setattr(simulation, links, spoilt)
    result = CliRunner().invoke(validate_solver, ["--quick"])
    assert "MISSED" in result.output
    assert isinstance(result.exception, RunError) and missed in str(result.exception)


@pytest.mark.parametrize(
    ("value", "passed"), [(1.0, True), (0.971, True), (0.969, False), (1.031, False), (nan, False)]
)
def test_an_error_counts_from_the_nearer_bound(value, passed):
    assert validation.Check("Case", "Lift", value, (0.99, 1.01), 0.02).passed == passed


@pytest.mark.slow
def test_full_table():
    assert "All 18 checks pass" in cli("validate-solver", timeout=900)
