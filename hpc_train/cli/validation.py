"""The command that checks the flow solver."""

import click

from hpc_train.cli.options import option
from hpc_train.distributed.console import say
from hpc_train.util.errors import RunError


@click.command("validate-solver")
@option("--quick", is_flag=True, help="Use coarse grids, which take only seconds.")
def validate_solver(quick: bool) -> None:
    """Check the flow solver against published and exact values.

    Prints a Markdown table, and exits with 1 if a tolerance is missed.
    """
    from hpc_train.solvers.lbm import validation

    say("| Case | Quantity | Result | Reference | Error | Tolerance | Verdict |")
    say("|---" * 7 + "|")
    checks: list[validation.Check] = []
    for case in validation.CASES:
        for check in case(quick):
            cells = [
                "" if checks and checks[-1].case == check.case else check.case,
                check.quantity,
                *_figures(check.value, check.reference, check.error, check.tolerance),
                "ok" if check.passed else "MISSED",
            ]
            say(f"| {' | '.join(cells)} |")
            checks.append(check)
    if missed := [f"{check.quantity} ({check.case})" for check in checks if not check.passed]:
        raise RunError(f"The solver misses its tolerance for: {'; '.join(missed)}.")
    say(f"\nAll {len(checks)} checks pass.")


def _figures(value: float, reference: float, error: float, tolerance: float) -> list[str]:
    if not reference:
        return [f"{value:.1e}", "0", "", f"{tolerance:.1e}"]
    return [f"{value:.5g}", f"{reference:.5g}", f"{100 * error:.2g}%", f"{tolerance:.0%}"]
