"""Reading the job file of a command: the user's own, or one that lies in a run or a study."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hpc_train.config.jobfile import read_yaml
from hpc_train.config.search_path import runs_around
from hpc_train.config.variables import with_expanded_paths
from hpc_train.distributed.console import say
from hpc_train.runs import trust
from hpc_train.runs.options import Options, parse_options
from hpc_train.util.errors import InputError, suggest

# This program writes these into a run or a study, with every path in its final form.
_WRITTEN = ("config.yaml", "slurm/job.yaml", "best.yaml")


def read_job(
    job: Path | None, flags: dict[str, Any], *, ignore_ranks: bool, more: Iterable[str] = ()
) -> tuple[Options, dict[str, Any]]:
    """The job file's options, overridden by `flags`, and its `slurm` and `search` sections.

    `more` are further keys that the command takes, which are returned with the sections.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    trust.grant({}, trust_code=bool(given.get("trust_code")))
    from_file = _read_file(job, given, uses_run_dir="run_dir" in flags) if job else {}
    sections = {name: from_file.pop(name, None) for name in ("slurm", "search", *more)}
    if campaign_keys := sorted(from_file.keys() & {"cases", "solver"}):
        raise InputError(
            f"{job} has a `{campaign_keys[0]}` section, so it describes a campaign. Run it with "
            "`hpc-train study active`."
        )
    if ignore_ranks:
        from_file.pop("ranks", None)
    # An unknown name is refused first, so that the message can name the file.
    known = [*Options.model_fields, *more]
    if unknown := [name for name in from_file if name not in known]:
        raise InputError(f"{job}: unknown option '{unknown[0]}'.{suggest(unknown[0], known)}")
    options = parse_options(from_file | given)
    trust.grant(given, trust_code=options.trust_code)
    return options, sections


def _read_file(job: Path, given: Mapping[str, Any], *, uses_run_dir: bool) -> dict[str, Any]:
    """The file's options and sections, apart from the options `given` on the command line."""
    job = Path(os.path.expanduser(job))
    if not (content := read_yaml(job)):
        raise InputError(f"{job} holds no options.")
    values = {name: value for name, value in content.items() if name not in given}
    runs = [Path(folder) for folder in runs_around(job)]
    owner = next((run for run in runs for name in _WRITTEN if _is_same(run / name, job)), None)
    stored = {name: value for name, value in values.items() if owner and _is_absolute(value)}
    written_by_user = {name: value for name, value in values.items() if name not in stored}
    values = with_expanded_paths(written_by_user, Options, str(job)) | stored
    search = values["search"] if isinstance(values.get("search"), dict) else {}
    search |= with_expanded_paths(search, Options, f"{job}: search")
    if not runs:
        trust.grant(values)
        trust.grant({str(name).replace("-", "_"): entry for name, entry in search.items()})
    elif "trust_code" in values:
        del values["trust_code"]
        if not trust.is_trusting():
            say(
                f"Warning: trust_code in {job} is ignored, since that file lies in the run or "
                f"study {runs[0]}. Give --trust_code on the command line."
            )
    for run in runs:
        trust.guard(run)
    named = values.get("run_dir")
    if owner and uses_run_dir and isinstance(named, str) and not _is_same(Path(named), owner):
        raise InputError(
            f"{job} belongs to the run in {owner}, but its run_dir is {named}, as after a copy or "
            f"a move. Add --run_dir {owner} to continue the run that the file lies in, or name "
            "another folder with --run_dir."
        )
    return values


def _is_same(one: Path, other: Path) -> bool:
    return os.path.exists(one) and one.samefile(other)


def _is_absolute(value: Any) -> bool:
    entries = value if isinstance(value, list) else [value]
    return all(isinstance(entry, str) and os.path.isabs(entry) for entry in entries)
