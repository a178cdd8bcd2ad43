"""From a command to a campaign. Mistakes are refused here, before any solver starts."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpc_train.design.campaign.existing import find_existing
from hpc_train.design.campaign.pool import discard, remove_unsolved
from hpc_train.design.campaign.ranges import parse_ranges
from hpc_train.design.campaign.screening import follow_files
from hpc_train.design.campaign.settings import CampaignSettings, with_default_counts
from hpc_train.design.campaign.steps import solver_of, write_table
from hpc_train.design.selection import STRATEGIES
from hpc_train.design.solving import BUILTIN_RANGES, Case, SolverSettings, builtin
from hpc_train.distributed.console import say
from hpc_train.problems.registry import all_problems
from hpc_train.runfiles.campaign import Campaign, is_campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs import trust
from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.options import Options, parse_options
from hpc_train.runs.resume import FREE, PER_START
from hpc_train.studies.request import pinned_revisions
from hpc_train.util.atomic import make_folder, refuse_backslash, remove_leftovers
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.lock import RunLock

_OURS = ("cases", "data", "cases.csv", "round_000", "study.json", "status.json")
_KEPT_COUNTS = ("max_cases", "initial_cases", "validation_cases")
_REVISIONS = ("network_revision", "score_revision")
_NOT_FOR_ROUNDS = ("inference_mode", "run_number", "folds", "fold")


@dataclass(frozen=True)
class CampaignRequest:
    """What a command asks for. Of what it leaves out, only values that must not drift are kept."""

    root: Path
    cases: Any  # The job file's `cases` section.
    solver: SolverSettings
    settings: dict[str, Any]  # Fields of `CampaignSettings`.
    options: dict[str, Any]  # The training options.
    ranks: int | None = None
    slurm: dict[str, Any] | None = None


def resolve(request: CampaignRequest) -> Campaign:
    """The campaign that `request` starts or continues. Nothing is written."""
    root = request.root
    refuse_backslash(root)
    trust.guard(root)
    stored = Campaign.read(root) if is_campaign(root) else None
    if not stored and (taken := [name for name in _OURS if os.path.lexists(root / name)]):
        raise InputError(f"{root} holds {taken[0]}, but no campaign. Choose another --study_dir.")
    if request.cases is None and not request.solver.is_builtin:
        raise InputError("The job has a `solver`, but no `cases` with the parameters' ranges.")
    ranges = parse_ranges(BUILTIN_RANGES if request.cases is None else request.cases)
    solver = request.solver.given()
    under_way = stored if stored and _has_used_the_solver(stored) else None
    options = _options(request, under_way)
    settings = _settings(request, under_way, options)
    campaign = Campaign(root, ranges, settings, solver, options, request.ranks or 1, request.slurm)
    campaign.folder = os.path.realpath(root)
    solver_of(campaign).check(ranges, programs=False)
    if request.solver.is_builtin:
        _check_builtin_ranges(campaign)
    _check_options(campaign)
    if not stored:
        return campaign
    changes = _changes(campaign, stored)
    if not under_way and (changes or stored.halted or settings != stored.settings):
        return campaign  # It starts again.
    if changes:
        raise InputError(
            "\n  ".join([f"{root} holds a campaign with other values:", *changes])
            + "\nKeep its own. Or choose another --study_dir, with `data_dir: "
            f"{root}` if the solved cases are still of use."
        )
    finished = stored.finished if settings == stored.settings else ""
    kept: dict[str, Any] = {n: getattr(stored, n) for n in ("inputs", "existing", "rounds")}
    return replace(campaign, **kept, finished=finished, ranks=request.ranks or stored.ranks)


@contextmanager
def saving(request: CampaignRequest) -> Iterator[tuple[Campaign, RunLock]]:
    """Write the campaign, and hold its lock, so that no other command works on it."""
    resolve(request)
    make_folder(request.root)
    lock = RunLock(RunPaths(request.root).lock)
    try:
        lock.acquire()
    except InputError as error:
        raise InputError(str(error).replace("--run_dir", "--study_dir")) from None
    try:
        campaign = resolve(request)
        if is_campaign(request.root):
            _discard_outdated(campaign, Campaign.read(request.root))
        remove_leftovers(campaign.root)
        campaign.write()
        yield campaign, lock
    finally:
        lock.release()


def _has_used_the_solver(campaign: Campaign) -> bool:
    """Whether a case is solved, or being solved. Until then, anything may be changed."""
    if any(case.state == "solved" for case in campaign.cases()):
        return True
    # A failed case that has been read again counts only once the mended job has been written.
    unrecorded = (case for case in campaign.cases() if case.state == "chosen")
    cases = (Case(campaign.cases_dir / case.name) for case in unrecorded)
    return any(case.exists and case.state in ("solving", "solved") for case in cases)


def _options(request: CampaignRequest, stored: Campaign | None) -> dict[str, Any]:
    kept = pinned_revisions(request.options)
    if stored:
        fixed = _fixed_options(stored) | {"data_dir", *_REVISIONS}
        kept |= {name: value for name, value in stored.options.items() if name in fixed}
    return {k: v for k, v in (kept | request.options).items() if k != "trust_code"}


def _fixed_options(stored: Campaign) -> set[str]:
    return {"seed", *(Options.names("model") if stored.trained_rounds() else ())}


def _settings(
    request: CampaignRequest, stored: Campaign | None, options: dict[str, Any]
) -> dict[str, Any]:
    kept = {name: stored.settings[name] for name in _KEPT_COUNTS} if stored else {}
    given = CampaignSettings.parse(kept | request.settings)
    if given.strategy not in STRATEGIES:
        raise InputError(
            f"strategy is {given.strategy}, and must be one of {', '.join(STRATEGIES)}."
            + suggest(given.strategy, STRATEGIES)
        )
    existing: Mapping[str, int]
    if stored:
        existing = Counter(case.split for case in stored.existing)
    elif source := options.get("data_dir"):
        if Path(source).resolve() in (request.root.resolve(), request.root.resolve() / "data"):
            raise InputError("data_dir names existing cases, and cannot be the campaign's own.")
        existing = {split: len(own) for split, own in find_existing(Path(source)).items()}
    else:
        existing = {}
    return with_default_counts(given, existing).plain()


def _check_builtin_ranges(campaign: Campaign) -> None:
    for name, own in campaign.ranges.items():
        for value in own.get("choices") or (own["low"], own["high"]):
            try:
                builtin.check_value(name, value)
            except InputError as error:
                raise InputError(f"cases: for the built-in solver, {error}") from None


def _check_options(campaign: Campaign) -> None:
    for name in _NOT_FOR_ROUNDS:
        if campaign.options.get(name) not in (None, False):
            raise InputError(f"{name} has no place in a campaign. Leave it out.")
    options, refusals = parse_options(campaign.options), []
    for source in () if is_campaign(campaign.root) else options.init_from or ():
        if not any(map(os.path.exists, (source, source.rpartition(":")[0]))):
            raise InputError(f"init_from: {source} does not exist.")
    # Only the solver's results will tell which kind of problem this is.
    for problem in all_problems():
        try:
            with_defaults(options, campaign.ranks, problem)
            return
        except InputError as error:
            refusals.append(error)
    raise refusals[-1]


def _changes(campaign: Campaign, stored: Campaign) -> list[str]:
    """Those that would mix cases that do not belong together, or weights that do not fit."""

    def compared(own: Campaign) -> dict[str, Any]:
        values = {f"cases: {name}": entry for name, entry in own.ranges.items()}
        values |= {f"solver: {name}": entry for name, entry in _solver_identity(own).items()}
        options = parse_options(own.options).plain()
        values |= {name: options[name] for name in sorted(_fixed_options(stored))}
        # The existing cases have been copied, so their folder may move or go.
        has_moved = stored.existing and not os.path.isdir(stored.options["data_dir"])
        return values | {"data_dir": None if has_moved else own.options.get("data_dir")}

    before, now = compared(stored), compared(campaign)
    if before == now:
        campaign.ranges = stored.ranges  # Their order decides the Sobol points.
    return [
        f"{name}: {before.get(name)} in the campaign, {now.get(name)} now"
        for name in before | now
        if before.get(name) != now.get(name)
    ]


def _solver_identity(campaign: Campaign) -> dict[str, Any]:
    """A script's folder does not count, so that a campaign can go on at another place."""
    kept = {k: v for k, v in campaign.solver.items() if k not in ("timeout", "job_dir")}
    for step in kept.keys() & {"prepare", "run"}:
        words = kept[step]
        kept[step] = [os.path.basename(own) if os.path.isabs(own) else own for own in words]
    return kept


def _discard_outdated(campaign: Campaign, stored: Campaign) -> None:
    if campaign.folder != stored.folder or not campaign.rounds:
        remove_unsolved(stored)  # They may hold the old folder's path, or a mended script's fault.
    if not campaign.rounds:
        _start_again(campaign, stored)
        return
    # A finished campaign needs no data, so its user may have removed them.
    if has_other_cases := not campaign.finished and follow_files(campaign):
        write_table(campaign)
    if (current := campaign.open_round) and current.run:
        before, now = stored.options, campaign.options
        changed = {name for name in before | now if before.get(name) != now.get(name)}
        if has_other_cases or changed - FREE - PER_START:
            what = "cases" if has_other_cases else "options"
            say(f"Round {current.number} trains anew, since its {what} have changed.")
            discard(campaign.root / current.run)


def _start_again(campaign: Campaign, stored: Campaign) -> None:
    """No case is solved. Those that failed get another try, or have their results read again."""

    def made_by(own: Campaign) -> object:
        return list(own.ranges.items()), own.seed, own.solver.get("prepare"), own.solver.get("run")

    for folder in (campaign.data_dir, *campaign.root.glob("round_[0-9][0-9][0-9]")):
        discard(folder)
    (campaign.root / "cases.csv").unlink(missing_ok=True)
    if made_by(campaign) != made_by(stored):
        discard(campaign.cases_dir)
    for case in map(Case, campaign.cases_dir.glob("*_[0-9]*")):
        if case.exists:
            solver_of(campaign).retry(case)
