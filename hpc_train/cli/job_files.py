"""Reading the job file of a command: the user's own, or one that lies in a run or a study."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpc_train.config.jobfile import read_yaml
from hpc_train.config.search_path import runs_around
from hpc_train.config.variables import with_expanded_paths
from hpc_train.distributed.console import say
from hpc_train.runs import trust
from hpc_train.runs.options import Options
from hpc_train.util.errors import InputError

# This program writes these into a run or a study, with every path in its final form.
_WRITTEN = ("config.yaml", "slurm/job.yaml", "best.yaml")


def read_job_file(job: Path, given: Mapping[str, Any], *, uses_run_dir: bool) -> dict[str, Any]:
    """The file's options and sections, apart from the options `given` on the command line."""
    job = Path(os.path.expanduser(job))
    if not (content := read_yaml(job)):
        raise InputError(f"{job} holds no options.")
    values = {name: value for name, value in content.items() if name not in given}
    runs = [Path(folder) for folder in runs_around(job)]
    owner = next((run for run in runs for name in _WRITTEN if _is_same(run / name, job)), None)
    stored = {name: value for name, value in values.items() if owner and _is_absolute(value)}
    values = with_expanded_paths(
        {k: v for k, v in values.items() if k not in stored}, Options, str(job)
    )
    values |= stored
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
    if owner and uses_run_dir and isinstance(named := values.get("run_dir"), str):
        _refuse_another_run(job, owner, Path(named))
    return values


def _refuse_another_run(job: Path, owner: Path, named: Path) -> None:
    if not _is_same(named, owner):
        raise InputError(
            f"{job} belongs to the run in {owner}, but its run_dir is {named}, as after a copy or "
            f"a move. Add --run_dir {owner} to continue the run that the file lies in, or name "
            "another folder with --run_dir."
        )


def _is_same(one: Path, other: Path) -> bool:
    return os.path.exists(one) and one.samefile(other)


def _is_absolute(value: Any) -> bool:
    entries = value if isinstance(value, list) else [value]
    return all(isinstance(entry, str) and os.path.isabs(entry) for entry in entries)
