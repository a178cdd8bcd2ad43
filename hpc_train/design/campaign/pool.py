"""The pool of unsolved cases, and the choice of a round's cases from it."""

import itertools
import math
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hpc_train.design import selection
from hpc_train.design.campaign.ranges import unit_point
from hpc_train.design.campaign.settings import CampaignSettings
from hpc_train.design.selection import Candidate
from hpc_train.design.solving import Case, Solver, prepare_all
from hpc_train.distributed.console import progress, say
from hpc_train.runfiles.campaign import Campaign, CaseEntry, Values
from hpc_train.util.errors import InputError, RunError

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Assessment

Point = tuple[str, Values]  # A case's name and parameters.
ShouldStop = Callable[[], object]
_DISK_SHARE = 0.25  # Of the free space, which the solved cases need more than the pool does.


def choose_from(
    pool: Sequence[Point],
    count: int,
    campaign: Campaign,
    solver: Solver,
    parallel: int,
    should_stop: ShouldStop,
) -> list[Point] | None:
    """`count` points of the pool, by the campaign's strategy. None after a stop."""
    strategy, ranges = CampaignSettings.parse(campaign.settings).strategy, campaign.ranges
    failed = [case.values for case in campaign.cases() if case.state == "failed"]
    known = campaign.solved("train")
    sources: dict[str, Path | None] = {}
    can_assess = campaign.trained_rounds() and len(pool) > count
    if can_assess and selection.STRATEGIES[strategy].needs_assessments:
        if solver.settings.prepare or solver.settings.is_builtin:
            cases = _prepared(pool, count, campaign, solver, parallel, should_stop)
            failed += [case.values for case in cases if case.state == "failed"]
            usable = (case for case in cases if case.state != "failed" and not should_stop())
            sources = {case.name: solver.candidate(case) for case in usable}
            pool = [(name, values) for name, values in pool if name in sources]
        shots = {case.name: campaign.shot(case) for case in known}
        for name, values in pool:  # If it shows no geometry, a solved case's has to stand in.
            sources[name] = sources.get(name) or shots[_nearest(campaign, values)]
        sources |= shots
    points = [*pool, *((case.name, case.values) for case in known)]
    assessments = _assessments(campaign, points, sources, should_stop) if sources else {}
    if should_stop():
        return None

    def candidate(name: str, values: Values, error: float | None = None) -> Candidate:
        share = math.nan if error is None else error
        return Candidate(unit_point(ranges, values), assessments.get(name), share)

    chosen = selection.choose(
        strategy,
        [candidate(*point) for point in pool],
        [candidate(case.name, case.values, case.error) for case in known],
        count,
        [campaign.seed, len(campaign.rounds)],
        [Candidate(unit_point(ranges, values)) for values in failed],
    )
    return [pool[index] for index in chosen]


def _nearest(campaign: Campaign, values: Values) -> str:
    """The name of the training case whose parameters are nearest to `values`."""
    own = unit_point(campaign.ranges, values) or []

    def distance(case: CaseEntry) -> float:
        other = unit_point(campaign.ranges, case.values)
        return math.dist(own, other) if other else math.inf

    return min(campaign.solved("train"), key=distance).name


def _assessments(
    campaign: Campaign,
    points: Sequence[Point],
    shots: Mapping[str, Path | None],
    should_stop: ShouldStop,
) -> dict[str, "Assessment"]:
    """By the latest run. There are none if it cannot assess every case of the pool."""
    import torch

    from hpc_train.runs.trained import load_predictor

    predictor, found = load_predictor(campaign.root, None, torch.device("cpu")), {}
    existing = {case.name for case in campaign.existing}
    with progress("Assessing") as show:
        for number, (name, values) in enumerate(points):
            if (shot := shots.get(name)) is None or should_stop():
                continue
            try:
                found[name] = predictor.assess(shot, values)
            except InputError as error:
                if name not in existing:  # An existing file may hold many samples.
                    say(f"Warning: only the parameters guide the choice of cases. {error}")
                    return {}
            show(number / len(points), "")
    return found


def _prepared(
    pool: Sequence[Point],
    count: int,
    campaign: Campaign,
    solver: Solver,
    parallel: int,
    should_stop: ShouldStop,
) -> list[Case]:
    """Prepare as much of the pool as the disk has room for. Those that fail are among them."""
    cases = [open_case(campaign, *point) for point in pool[:count]]
    waiting = sum(not Case(campaign.cases_dir / name).exists for name, _ in pool[count:])
    prepare_all(solver, cases, parallel, should_stop)
    each = max(_bytes(case.folder) for case in cases)
    lacking = max(0, waiting - int(_DISK_SHARE * shutil.disk_usage(campaign.root).free / each))
    if lacking:
        say(f"Warning: the pool has {lacking} cases fewer than pool_size, to spare the disk.")
    if (added := waiting - lacking) > count:
        say(f"Preparing {added} more cases to choose from, about {each * added / 1e6:,.1f} MB.")
    cases = [open_case(campaign, *point) for point in pool[: len(pool) - lacking]]
    new = [case for case in cases if case.state == "new"]
    with progress("Preparing") as show:
        done = itertools.count(1)
        prepare_all(solver, new, parallel, should_stop, lambda _: show(next(done) / len(new), ""))
    if all(case.state == "failed" for case in cases):
        text = f"{cases[0].name}: {cases[0].record.reason}\n{cases[0].log_tail()}"
        for case in cases:  # So that the same command tries them again.
            discard(case.folder)
        raise RunError(f"No case of the pool could be prepared. {text}")
    if failed := [case for case in new if case.state == "failed"]:
        say(f"{len(failed)} cases could not be prepared, and leave the pool. See {failed[0].log}.")
    return cases


def _bytes(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))


def open_case(campaign: Campaign, name: str, values: Values) -> Case:
    return Case.create(campaign.cases_dir / name, values)


def remove_unsolved(campaign: Campaign) -> None:
    """Delete the cases on which no solver time was spent. They can be prepared again."""
    for case in map(Case, campaign.cases_dir.glob("*_[0-9]*")):
        if case.exists and case.state in ("new", "prepared"):
            discard(case.folder)


def discard(folder: Path) -> None:
    """Rename it first, so that a kill leaves no half of a case that counts as prepared."""
    aside = folder.with_name(".discarded")
    for place in (aside, folder):
        if place.is_dir():
            for parent, _, _ in os.walk(place.rename(aside)):
                os.chmod(parent, 0o700)  # A copy of a read-only template is read-only too.
            shutil.rmtree(aside)
