"""Which code a start may run: what the user names is trusted, and a run's files are only data.

A command keeps what its user has granted in an environment variable, so that its ranks, a study's
members and its batch scripts get that too, and no file in the run's folder has to hold it.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from typing import Any

from hpc_train.config import plugins, search_path
from hpc_train.config.values import PLUGIN
from hpc_train.runs.options import Options

VARIABLE = "HPC_TRAIN_TRUSTED"  # The names that the user has given, and `*` for --trust_code.
_EVERYTHING = "*"
_STUDY_FILES = ("study.json", "ensemble.json", "campaign.json")


@contextmanager
def command_scope() -> Iterator[None]:
    """Around a command. It starts with what the command that started it was granted."""
    inherited = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = inherited or ""
    try:
        yield
    finally:
        del os.environ[VARIABLE]
        os.environ.update({} if inherited is None else {VARIABLE: inherited})


def grant(values: Mapping[str, Any], *, trust_code: bool = False) -> None:
    """Note the code that the user names in `values`, which are options or a search's choices."""
    if VARIABLE in os.environ:
        text = str([values.get(option) for option in plugins.BASES])
        words = {found[0] for found in re.finditer(PLUGIN, text)} | granted()
        os.environ[VARIABLE] = " ".join(sorted(words | ({_EVERYTHING} if trust_code else set())))


def granted() -> set[str]:
    return set(os.environ.get(VARIABLE, "").split())


def is_trusting(given: Options | None = None) -> bool:
    return bool(given and given.trust_code) or _EVERYTHING in granted()


def guard(run: Path, given: Options | None = None) -> None:
    """Forbid imports from this run or study, and from a run's study, unless it is trusted."""
    around = (run, run.parent, Path(os.path.realpath(run)).parent)
    folders = [up for up in around if any(os.path.isfile(up / name) for name in _STUDY_FILES)]
    if search_path.holds_run(run) or glob("checkpoints/*.pt", root_dir=run):
        folders.append(run)
    for folder in folders:
        if is_trusting(given):
            search_path.reopen(folder)
        else:
            search_path.close(folder)


def check_stored_names(given: Options, resolved: Options, only: Iterable[str] = ()) -> None:
    """Refuse the names in `resolved` that came from a run's files, unless each is a fitting class.

    In Python, the arguments `given` are the user's own. A command may have read them from a run.
    """
    if is_trusting(given):
        return
    own = granted() if VARIABLE in os.environ else {name for _, name in _names(given)}
    for option, name in _names(resolved):
        if name not in own and (not only or option in only):
            plugins.require_class(name, option)


def _names(options: Options) -> list[tuple[str, str]]:
    pairs = [(option, getattr(options, option) or "") for option in ("model_name", "task")]
    for option in ("hooks", "monitors"):
        pairs += [(option, entry["name"]) for entry in getattr(options, option) or ()]
    return [(option, name) for option, name in pairs if plugins.is_plugin(name)]
