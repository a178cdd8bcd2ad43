"""The steps of a round: choose its cases, collect the solved ones, and close it after training.

Each step may be repeated, also after a kill or by another process. It changes and writes the
campaign that it is handed, so the caller holds the campaign's lock.
"""

import math
from itertools import islice

from hpc_train.config.jobfile import write_yaml
from hpc_train.datasets.find_files import MANIFEST, read_manifest
from hpc_train.design.campaign import screening
from hpc_train.design.campaign.existing import adopt_existing
from hpc_train.design.campaign.pool import (
    Point,
    ShouldStop,
    choose_from,
    discard,
    open_case,
    remove_unsolved,
)
from hpc_train.design.campaign.ranges import training_points, validation_points, varied_names
from hpc_train.design.campaign.settings import CampaignSettings
from hpc_train.design.solving import Case, Solver, SolverSettings
from hpc_train.design.solving.inputs import has_geometry
from hpc_train.distributed.console import say
from hpc_train.runfiles.campaign import Campaign, CaseEntry, Round
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.paths import InferencePaths, RunPaths
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runfiles.status import read_status
from hpc_train.util.csv_files import write_csv
from hpc_train.util.errors import InputError, RunError, suggest

_POINTS_FOR_INPUTS = 32  # Enough for each parameter to take two values.


def solver_of(campaign: Campaign) -> Solver:
    return Solver(SolverSettings.parse(campaign.solver))


def choose(campaign: Campaign, solver: Solver, parallel: int, should_stop: ShouldStop) -> None:
    """Open the next round, or finish the campaign. After a stop, it has done neither."""
    if campaign.open_round or campaign.finished:
        return
    if not campaign.rounds and not _begin(campaign, solver, parallel, should_stop):
        return
    settings = CampaignSettings.parse(campaign.settings)
    left = settings.max_cases - len(campaign.cases())
    if (is_good := _has_reached_target(campaign, settings)) or left <= 0:
        _finish(campaign, "reached target_error" if is_good else "reached max_cases")
        return
    taken = [case.values for case in (*campaign.existing, *campaign.cases())]
    lacking = max(0, settings.validation_cases - len(campaign.solved("validation")))
    drawn = validation_points(campaign.ranges, campaign.seed, taken)
    held_out = list(islice(drawn, min(lacking, left)))
    points = training_points(campaign.ranges, campaign.seed, taken + [v for _, v in held_out])
    wanted = settings.cases_per_round if campaign.rounds else settings.initial_cases
    count = min(wanted, left - len(held_out))
    chosen: list[Point] | None
    if campaign.rounds and count:
        pool = list(islice(points, max(settings.pool_size, count)))
        chosen = choose_from(pool, count, campaign, solver, parallel, should_stop)
    else:
        chosen = list(islice(points, count))
    if chosen is None:
        return
    if campaign.rounds and not chosen + held_out:
        _finish(campaign, "has tried every combination of its parameters")
        return
    cases = [CaseEntry(name, "train", values) for name, values in chosen]
    cases += [CaseEntry(name, "validation", values) for name, values in held_out]
    campaign.rounds.append(Round(len(campaign.rounds), cases))
    campaign.write()


def _begin(campaign: Campaign, solver: Solver, parallel: int, should_stop: ShouldStop) -> bool:
    """Find the model's inputs, and take in the existing cases. False after a stop."""
    first = islice(training_points(campaign.ranges, campaign.seed, []), _POINTS_FOR_INPUTS)
    discard(scratch := campaign.cases_dir / ".probes")
    inputs = solver.find_inputs([values for _, values in first], scratch, parallel, should_stop)
    if inputs is None or should_stop():
        return False
    campaign.inputs = inputs
    if shown := [name for name in campaign.ranges if name not in inputs]:
        say(f"The model reads {', '.join(['the geometry', *inputs])}, and not {', '.join(shown)}.")
    if campaign.options.get("data_dir"):
        campaign.existing = adopt_existing(campaign, solver)
        say(f"Starting from {len(campaign.existing)} cases in {campaign.options['data_dir']}.")
    return True


def _has_reached_target(campaign: Campaign, settings: CampaignSettings) -> bool:
    errors = campaign.rounds[-1].errors if campaign.rounds else {}
    if settings.target_error is None or not errors:
        return False
    if (name := settings.target_metric) not in errors:
        raise InputError(
            f"target_metric is {name}, and the campaign's errors are {', '.join(errors)}. Name "
            f"one of these, and repeat the command.{suggest(name, errors)}"
        )
    return errors[name] <= settings.target_error


def _finish(campaign: Campaign, reason: str) -> None:
    if not campaign.trained_rounds():
        raise RunError(f"No training case has been solved. See {campaign.root / 'cases.csv'}.")
    remove_unsolved(campaign)
    campaign.finished = reason
    campaign.write()


def unsolved(campaign: Campaign) -> list[Case]:
    """The open round's cases that the solver has yet to finish. Their folders are made here."""
    entries = campaign.open_round.cases if campaign.open_round else []
    cases = [open_case(campaign, own.name, own.values) for own in entries if own.state == "chosen"]
    return [case for case in cases if case.state not in ("solved", "failed")]


def record_outcomes(campaign: Campaign, solver: Solver) -> list[CaseEntry]:
    """Put the open round's newly finished cases into the data set and the table. Returns them."""
    news = []
    for entry in campaign.rounds[-1].cases:
        case = Case(campaign.cases_dir / entry.name)
        if entry.state == "chosen" and case.exists and case.state in ("solved", "failed"):
            if case.state == "solved":
                _widen_inputs(campaign, solver, case)
            stored = case.state == "solved" and solver.store(
                case, campaign.data_dir, entry.split, campaign.inputs
            )
            entry.state = "solved" if stored else "failed"
            entry.reason, entry.seconds = case.record.reason, round(case.record.seconds, 3)
            news.append(entry)
    if news:
        news += [own for own in screening.leave_out_equal_flows(campaign) if own not in news]
        write_table(campaign)  # First, since it is not written again once the record has them.
        campaign.write()
    return news


def _widen_inputs(campaign: Campaign, solver: Solver, case: Case) -> None:
    """`prepare` may show a geometry that the first results, and so the data set, lack."""
    is_first = not campaign.solved("train") and not campaign.solved("validation")
    every = varied_names(campaign.ranges)
    hidden = [name for name in every if name not in (campaign.inputs or ())]
    if is_first and hidden and solver.settings.inputs is None and not has_geometry(case.shot):
        campaign.inputs = every
        say(
            f"Warning: the results of {case.name} have no wall and no SDF, so the model reads "
            f"{', '.join(hidden)} too. It then knows no other shapes than this family's."
        )


def write_table(campaign: Campaign) -> None:
    rows = [
        {"case": case.name, "round": own.number, "state": case.state, **case.values}
        | {"split": case.split, "seconds": case.seconds, "reason": case.reason}
        for own in campaign.rounds
        for case in own.cases
        if case.state != "chosen"
    ]
    write_csv(campaign.root / "cases.csv", rows)


def collect(campaign: Campaign, solver: Solver) -> None:
    """Once every case of the open round is solved or failed, make it ready for training."""
    if not (current := campaign.open_round) or current.state != "chosen":
        return
    record_outcomes(campaign, solver)
    if any(case.state == "chosen" for case in current.cases):
        return
    screening.follow_files(campaign)
    for entry in screening.leave_out_odd_cases(campaign):
        say(f"Warning: {entry.name} is left out. {entry.reason}")
    write_table(campaign)
    halt_if_all_failed(campaign)
    current.solver_runs = len(campaign.cases())
    is_new = not current.number or any(case.state == "solved" for case in current.cases)
    if is_new and campaign.solved("train"):
        _name_linear_parameters(campaign)
        current.state, current.run = "collected", f"round_{current.number:03}"
    else:
        current.state = "trained"
        if earlier := campaign.trained_rounds():
            current.run, current.errors = earlier[-1].run, earlier[-1].errors
        say(f"Warning: round {current.number} has solved no case to train on.")
    campaign.write()


def _name_linear_parameters(campaign: Campaign) -> None:
    """The first cases may all be positive, and a model would then read a parameter's logarithm."""
    lowest = {
        name: min(own.get("choices") or [own["low"]]) for name, own in campaign.ranges.items()
    }
    linear = [name for name in campaign.inputs or () if lowest.get(name, 1) <= 0]
    if linear and (manifest := read_manifest(campaign.data_dir)).get("linear") != linear:
        write_yaml(campaign.data_dir / MANIFEST, manifest | {"linear": linear})


def halt_if_all_failed(campaign: Campaign) -> None:
    """Raise if the solver has only ever failed, since its set-up is then the likely cause."""
    finished = [case for case in campaign.cases() if case.state != "chosen"]
    if not finished or any(case.state == "solved" for case in finished):
        return
    first = Case(campaign.cases_dir / finished[0].name)
    campaign.halted = f"The first {len(finished)} cases all failed"
    campaign.write()
    tail = f"\nThe end of {first.log}:\n{text}" if (text := first.log_tail()) else ""
    raise RunError(
        f"{campaign.halted}. {first.name}: {finished[0].reason}{tail}\n"
        "Mend the solver's scripts or the job file, and repeat the command."
    )


def scores_folder(campaign: Campaign) -> InferencePaths | None:
    """Where the open round's run has its predictions, once it has trained and made them."""
    run = RunPaths(campaign.root / campaign.rounds[-1].run)
    if (status := read_status(run.status)).get("state") != "finished":
        return None
    paths = InferencePaths(run.inference, status["best_epoch"])
    return paths if paths.summary.exists() else None


def close_round(campaign: Campaign) -> bool:
    """Record the errors of the open round's run. False if its training has not finished."""
    if not (current := campaign.open_round):
        return True
    if current.state != "collected" or not (paths := scores_folder(campaign)):
        return False
    for split in ("train", "validation"):
        scores = Predictions(paths, split).scores() if paths.all_predictions(split) else {}
        errors = {shot: own.get(HEADLINE, math.nan) for shot, own in scores.items()}
        errors = {shot: error for shot, error in errors.items() if math.isfinite(error)}
        for case in campaign.solved(split):
            case.error = errors.get(f"shot_{case.name}")
        if split == "validation" and errors:
            current.errors = _mean_errors(paths) | {f"worst_{HEADLINE}": max(errors.values())}
    current.state = "trained"
    campaign.write()
    for path in paths.all_predictions("train"):  # Each round would keep a copy of the data set.
        path.unlink()
    return True


def _mean_errors(paths: InferencePaths) -> dict[str, float]:
    """Of the validation cases, under names such as `rel_error_p` and `Cd_error`."""
    from hpc_train.runfiles.history import read_rows

    (row,) = read_rows(paths.summary)[0].values()
    return {
        name.replace("_validation", ""): float(value)
        for name, value in row.items()
        if "error_validation" in name and math.isfinite(value)
    }
