"""From a command to a study. Mistakes are refused here, before any member starts."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpc_train.distributed.console import say
from hpc_train.problems.base import DataPreview
from hpc_train.problems.registry import problem_for
from hpc_train.runfiles.ensemble import FILE_NAME
from hpc_train.runs import trust
from hpc_train.runs.defaults import refuse_keeping_the_worst, unused_warnings, with_defaults
from hpc_train.runs.options import parse_options
from hpc_train.runs.resume import FREE, PER_START
from hpc_train.studies.array import live_jobs
from hpc_train.studies.member import Member, members
from hpc_train.studies.space import Space, default_space, parse_space, with_values
from hpc_train.studies.study import MOST_MEMBERS, Kind, Study, is_study
from hpc_train.util.atomic import make_folder, refuse_backslash
from hpc_train.util.errors import InputError
from hpc_train.util.extras import require
from hpc_train.util.lock import RunLock

_SIZE_FLAGS = {"cv": "folds", "repeat": "trials", "ensemble": "members", "search": "trials"}
_DEFAULT_SIZES = {"cv": 5, "repeat": 5, "ensemble": 4, "search": 20}
_RESULTS = ("summary.csv", "summary.nc", "best.yaml", "out_of_fold.csv")


@dataclass(frozen=True)
class StudyRequest:
    """What a command asks for. Whatever it leaves out stays as the stored study has it."""

    root: Path
    kind: Kind
    settings: dict[str, Any]  # Fields of `Study`, such as `size` and `retries`.
    options: dict[str, Any]  # The members' training options.
    pinned: frozenset[str]  # Options from the command line, which a search leaves as they are.
    search: Any  # The job file's `search` section.


def resolve(request: StudyRequest) -> tuple[Study, DataPreview]:
    """The study that `request` starts or continues, and a look at its data. Nothing is written."""
    root = request.root
    refuse_backslash(root)
    trust.guard(root)
    trust.grant({"model_name": request.settings.get("models", [])})
    stored = Study.read(root) if is_study(root) else None
    taken = [name for name in (*_RESULTS, "status.json", "campaign.json") if (root / name).exists()]
    if taken and not stored:
        raise InputError(f"{root} holds a {taken[0]}, but no study. Choose another --study_dir.")
    if stored and not any(map(_is_under_way, members(stored))) and not live_jobs(stored):
        stored = None  # No member has trained, so the options may still be changed.
    if stored and stored.kind != request.kind:
        raise InputError(f"{root} holds a {stored.kind} study. Choose another --study_dir.")
    study = _apply_request(request, stored)
    _check_options(study)
    data = _preview_data(study, stored)
    study = replace(study, data=data.digest)
    if stored:
        _refuse_changes(study, stored)
    elif "early_stop_metric" not in study.space and "monitors" not in study.space:
        refuse_keeping_the_worst(parse_options(study.options))
    if study.kind == "search":
        _check_space(study)
    return study, data


def _check_space(study: Study) -> None:
    from hpc_train.studies.search import draw

    values = draw(Member(replace(study, size=1), 0))  # Refuses a space where nothing works.
    if any("." in name for name in values):
        from hpc_train.studies.arguments import check_arguments  # It imports torch.

        check_arguments(with_defaults(parse_options(with_values(study.options, values)), 1))
    sizes = [len(entry.get("choices", ())) for entry in study.space.values()]
    if 0 < (count := math.prod(sizes)) < study.size:
        say(f"The space has {count} combinations, so later trials repeat some with new seeds.")


@contextmanager
def saving(request: StudyRequest) -> Iterator[tuple[Study, DataPreview]]:
    """Write the study and hold its lock, since another command may be starting the same one."""
    study, data = resolve(request)
    _warn_of_unused_options(request, study, data)
    make_folder(request.root)
    lock = RunLock(request.root / "study.lock")
    lock.acquire(patience=120)
    try:
        if is_study(request.root):
            before = Study.read(request.root)
            study, data = resolve(request)
            if _changes(study, before) or study.kind != before.kind:  # None of them has trained.
                for member in members(before):
                    member.notes_path.unlink(missing_ok=True)
                for name in (*_RESULTS, FILE_NAME):
                    (request.root / name).unlink(missing_ok=True)
        study.write()
        yield study, data
    finally:
        lock.release()


def _warn_of_unused_options(request: StudyRequest, study: Study, data: DataPreview) -> None:
    """Only if the members are alike, since otherwise some may use what others do not."""
    if study.kind != "search" and len(set(study.models)) < 2:
        options = with_defaults(parse_options(study.options | study.own_options(0)), study.ranks)
        if not any(map(Member.has_trained, members(study))):
            options = options.model_copy(update=data.options)
        for line in unused_warnings(parse_options(request.options), options):
            say(line)


def _is_under_way(member: Member) -> bool:
    return member.has_trained() or member.is_busy() or bool(member.status().get("checkpoint"))


def pinned_revisions(options: Mapping[str, Any]) -> dict[str, Any]:
    """Runs that start after an upgrade must get the same network and the same score."""
    current = parse_options({"init_from": options.get("init_from")})
    revisions = {name: getattr(current, name) for name in ("network_revision", "score_revision")}
    if not current.init_from:
        return revisions
    from hpc_train.training.source_revision import source_revision  # It imports torch.

    return revisions | source_revision(current.init_from)


def _apply_request(request: StudyRequest, stored: Study | None) -> Study:
    flag, default = _SIZE_FLAGS[request.kind], _DEFAULT_SIZES[request.kind]
    base = stored or Study(request.root, request.kind, default, pinned_revisions(request.options))
    options = {k: v for k, v in base.options.items() if k not in PER_START} | request.options
    options.pop("trust_code", None)  # The members get it from the command, and not from a file.
    size, listed = request.settings.get("size", base.size), request.settings.get("models", [])
    if request.kind in ("cv", "ensemble") and size < 2:
        raise InputError(f"--{flag} is {size}, and this study needs 2 or more.")
    if not 1 <= size <= MOST_MEMBERS:
        raise InputError(f"--{flag} is {size}, and a study has 1 to {MOST_MEMBERS} members.")
    begun = max((m.number + 1 for m in members(base) if _is_under_way(m)), default=0)
    if any(member.is_busy() for member in members(base)):  # Another command means to run all.
        begun = base.size
    if stored and size < begun and request.kind != "cv":
        say(f"The study keeps {begun} {flag}, since they are under way or done.")
        size = begun
    models = [*listed, *base.models[len(listed) :]]
    if models:  # With more members than networks, the list is repeated with other seeds.
        models = [models[number % len(models)] for number in range(size)]
    study = replace(replace(base, **request.settings), size=size, options=options, models=models)
    return replace(study, space=_space(request, study)) if study.kind == "search" else study


def _space(request: StudyRequest, study: Study) -> Space:
    if request.search is not None:
        space = parse_space(request.search, study.options)
    elif study.space:
        return study.space
    else:
        space = default_space(with_defaults(parse_options(study.options), study.ranks))
    if pinned := [name for name in space if name.partition(".")[0] in request.pinned]:
        say(f"Not searched, since the command line sets them: {', '.join(pinned)}.")
    if len(pinned) == len(space):
        raise InputError("search: the command line sets every option in the space.")
    require("search", "A search", "optuna")
    return {name: entry for name, entry in space.items() if name not in pinned}


def _check_options(study: Study) -> None:
    options = study.options
    for name in ("inference_mode", "run_number", *(["fold"] if study.kind == "cv" else [])):
        if options.get(name) is not None and options[name] is not False:
            raise InputError(f"{name} has no place in this study. Leave it out.")
    if options.get("init_from") and study.kind == "cv":
        say("Warning: scores are too good if the init_from run has trained on held-out samples.")
    if study.kind != "search":
        for number in range(len(study.models) or 1):
            with_defaults(parse_options(options | study.own_options(number)), study.ranks)


def _preview_data(study: Study, stored: Study | None) -> DataPreview:
    first = {name: entry["choices"][0] for name, entry in study.space.items() if "choices" in entry}
    options = parse_options(with_values(study.options, first) | study.own_options(0))
    trained = next(filter(Member.has_trained, members(stored)), None) if stored else None
    problem = problem_for(options)
    if study.kind == "ensemble" and problem.ensemble_refusal:
        raise InputError(
            f"There is no ensemble for {problem.title}: {problem.ensemble_refusal}. Use "
            "`hpc-train study repeat`, and compare its members' predictions."
        )
    data = problem.preview(options, trained.paths.root if trained else None)
    if study.kind in ("ensemble", "search") and data.splits and "validation" not in data.splits:
        use = "choose the best trial" if study.kind == "search" else "calibrate the spread"
        raise InputError(f"{options.data_dir} has no validation samples, on which to {use}.")
    return data


def _changes(study: Study, stored: Study) -> list[str]:
    def compared(one: Study) -> dict[str, Any]:
        options = parse_options(one.options)
        if one.kind != "search":  # A search's own values may be what makes them work together.
            options = with_defaults(options, 1)
        return {k: v for k, v in options.plain().items() if k not in FREE | PER_START} | {
            "ranks": one.ranks,
            "folds": one.size if one.kind == "cv" else options.folds,
            "new_splits": one.new_splits,
            "members": one.models[: min(study.size, stored.size)],
            "search": one.space,
        }

    before, now = compared(stored), compared(study)
    return [f"{k}: {before[k]} in the study, {now[k]} now" for k in now if now[k] != before[k]]


def _refuse_changes(study: Study, stored: Study) -> None:
    if changes := _changes(study, stored):
        raise InputError(
            "\n  ".join([f"{study.root} holds a study with other options:", *changes])
            + "\nIts members must be comparable. Keep these, or choose another --study_dir."
        )
    if study.data != stored.data:
        raise InputError(
            f"The data in {parse_options(study.options).data_dir} differ from those of the study "
            f"in {study.root}. Restore them, or choose another --study_dir."
        )
