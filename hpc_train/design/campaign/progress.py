"""What a campaign tells its user: lines as it goes, and a table of its rounds."""

from collections import Counter
from typing import Any

from hpc_train.design.campaign.settings import CampaignSettings
from hpc_train.distributed.console import format_duration
from hpc_train.runfiles.campaign import Campaign, CaseEntry, Round
from hpc_train.runfiles.names import HEADLINE
from hpc_train.studies.summary import Row, table_lines


def plan_text(campaign: Campaign) -> str:
    settings, name = CampaignSettings.parse(campaign.settings), campaign.solver.get("run")
    text = (
        f"Campaign: {campaign.root}; {' '.join(name) if name else 'the built-in solver'} over "
        f"{', '.join(map(_range_text, campaign.ranges.items()))}.\n"
        f"Up to {settings.max_cases} cases: "
        f"{settings.initial_cases} Sobol points and {settings.validation_cases} random ones for "
        f"validation, then {settings.cases_per_round} per round ({settings.strategy})"
    )
    if settings.target_error:
        text += f", until {settings.target_metric} is {settings.target_error:.3g}"
    return f"{text}."


def _range_text(item: tuple[str, dict[str, Any]]) -> str:
    """It shows that `[-4, 12]` is two values, and no range."""
    name, own = item
    if "choices" in own:
        return f"{name} {' or '.join(f'{value:g}' for value in own['choices'])}"
    return f"{name} from {own['low']:g} to {own['high']:g}"


def case_line(campaign: Campaign, case: CaseEntry) -> str:
    done = sum(own.state != "chosen" for own in campaign.cases())
    values = ", ".join(f"{name} {value:.4g}" for name, value in case.values.items())
    outcome = f"solved in {format_duration(case.seconds)}."
    if case.state == "failed":
        outcome = f"failed: {case.reason}"
    return f"[{done}/{campaign.settings['max_cases']}] {case.name} ({values}) {outcome}"


def round_line(campaign: Campaign, own: Round) -> str:
    errors = ", ".join(f"{n} {own.errors[n]:.2%}" for n in _shown(campaign) if n in own.errors)
    score = f"; on validation, {errors}" if errors else ", and no validation case"
    return f"Round {own.number} is trained, with {own.solver_runs} solver runs so far{score}."


def _shown(campaign: Campaign) -> list[str]:
    names = (HEADLINE, f"worst_{HEADLINE}", "Cd_error", campaign.settings["target_metric"])
    return [n for n in dict.fromkeys(names) if any(n in own.errors for own in campaign.rounds)]


def progress_text(campaign: Campaign) -> str:
    """A table of the trained rounds, and where the campaign stands."""
    rows: list[Row] = [
        {"round": own.number, "solver_runs": own.solver_runs}
        | {split: len(campaign.solved(split, own.number)) for split in ("train", "validation")}
        | {name: f"{own.errors[name]:.2%}" for name in _shown(campaign) if name in own.errors}
        for own in campaign.trained_rounds()
    ]
    columns = ["round", "solver_runs", "train", "validation", *_shown(campaign)]
    lines = [*table_lines(rows, columns), ""] if rows else []
    states = Counter(case.state for case in campaign.cases())
    seconds = sum(case.seconds for case in campaign.cases())
    lines.append(
        f"Of at most {campaign.settings['max_cases']} cases, {states['solved']} are solved and "
        f"{states['failed']} have failed, in {format_duration(seconds)} of solver time."
    )
    if campaign.halted:
        lines.append(f"{campaign.halted}. See {campaign.root / 'cases.csv'}.")
    elif campaign.finished:
        lines.append(f"The campaign {campaign.finished}. Its model is {campaign.latest_run()}.")
    elif current := campaign.open_round:
        step = "training" if current.state == "collected" else f"{states['chosen']} cases"
        lines.append(f"Round {current.number} has yet to finish its {step}.")
    else:
        lines.append(f"The cases of round {len(campaign.rounds)} have yet to be chosen.")
    return "\n".join(lines)
