"""Keeping run and study folders off Python's search path, so that no file in them is imported.

The program imports this module first. It may therefore import only what Python has loaded by
itself: any other module could already come from such a folder.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_HOME = os.path.dirname(_PACKAGE)

_closed: set[str] = set()  # The folders from which nothing is imported, as real paths.
_set_aside: list[str] = []  # The entries that were taken off `sys.path`, in their order.
_ancestor_cache: dict[str, set[str]] = {}


class ClosedFolderError(ModuleNotFoundError):
    """The module was found in a closed folder. `path` is that folder."""


def protect_program() -> None:
    """As `hpc-train` starts, before it knows its run, set aside the entries in any run folder."""
    words = sys.argv or [""]
    as_module = words[0] == "-m" and sys.orig_argv[-len(words)].removeprefix("-m") == "hpc_train"
    if not as_module and os.path.basename(words[0]) != "hpc-train":
        return
    try:
        here = os.getcwd()
    except FileNotFoundError:  # It has been deleted, so it holds nothing.
        return
    for entry in list(sys.path):
        # `python -m` puts the working directory first, where a run could stand in for a library.
        is_first = as_module and entry == here and not _is_installation(entry)
        if is_first or any(not _is_installation(entry, run) for run in runs_around(entry)):
            sys.path.remove(entry)
            _set_aside.append(entry)
    if is_working_directory_unsafe():
        os.environ["PYTHONSAFEPATH"] = "1"


def is_working_directory_unsafe() -> bool:
    """Whether `python -m hpc_train`, started from here, could run a file of a run folder."""
    return not _is_installation(os.getcwd()) and bool(runs_around("hpc_train"))


def runs_around(path: "str | os.PathLike[str]") -> list[str]:
    """The run and study folders that `path` is or lies in, innermost first."""
    return sorted(filter(holds_run, _real_ancestors(os.path.abspath(path))), key=len, reverse=True)


def holds_run(folder: "str | os.PathLike[str]") -> bool:
    """Whether it is a run or a study. File names do not tell, since others use them too."""
    for name in ("study.json", "ensemble.json", "campaign.json", "status.json", "slurm/jobs.json"):
        try:
            with open(os.path.join(folder, name), "rb") as file:
                if b"format_version" in file.read(2**20):
                    return True
        except OSError:
            continue
    try:
        names = os.listdir(os.path.join(folder, "checkpoints"))
    except OSError:
        return False
    steps = [name.removesuffix(".pt").rpartition("step_")[2] for name in names if "step_" in name]
    return any(step.isdecimal() and len(step) >= 8 for step in steps)


def close(folder: "str | os.PathLike[str]") -> None:
    """From now on, neither this process nor its workers import anything from `folder`."""
    _closed.add(os.path.realpath(folder))
    _ancestor_cache.clear()
    if _ImportGuard not in sys.meta_path:
        sys.meta_path.insert(0, _ImportGuard)
    for entry in [entry for entry in sys.path if _closed_around(entry)]:
        sys.path.remove(entry)
        _set_aside.append(entry)
    entries = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    if (allowed := [entry for entry in entries if not _closed_around(entry)]) != entries:
        os.environ["PYTHONPATH"] = os.pathsep.join(allowed)
    if _closed_around("."):
        os.environ["PYTHONSAFEPATH"] = "1"  # Or a new worker would look there first.


def reopen(folder: "str | os.PathLike[str]") -> None:
    _closed.discard(os.path.realpath(folder))


def add_users_entries() -> None:
    """Put back the entries that are not closed, before a user's module is looked for."""
    allowed = [entry for entry in _set_aside if not _closed_around(entry)]
    sys.path[:0] = allowed
    _set_aside[:] = [entry for entry in _set_aside if entry not in allowed]
    # `python -m` looks in the working directory, and a console script does not.
    if os.getcwd() not in sys.path and not _closed_around("."):
        sys.path.append(os.getcwd())


def folder_that_withholds(error: BaseException) -> str | None:
    """The closed folder that has the module for which an import has failed, if there is one."""
    from importlib.machinery import PathFinder

    if isinstance(error, ClosedFolderError):
        return error.path
    if isinstance(error, ModuleNotFoundError) and error.name:
        for entry in (*_set_aside, os.getcwd()):
            if _closed_around(entry) and PathFinder.find_spec(error.name.split(".")[0], [entry]):
                return _closed_around(entry)
    return None


class _ImportGuard:
    """An import hook that refuses modules in closed folders, even those reached by a link."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.has_location and (folder := _closed_around(str(spec.origin))):
                    raise ClosedFolderError(
                        f"{name} lies in {folder}, and needs --trust_code", name=name, path=folder
                    )
                return spec
        return None


def _closed_around(path: str) -> str | None:
    if not _closed:
        return None
    around = _closed & _real_ancestors(os.path.abspath(path))
    return next((folder for folder in around if not _is_installation(path, folder)), None)


def _real_ancestors(path: str) -> set[str]:
    """The real paths of `path` and of all that holds it, both before and after following links."""
    if path not in _ancestor_cache:
        parent = os.path.dirname(path)
        places = _real_ancestors(parent) if parent != path else set()
        real = os.path.realpath(path)
        _ancestor_cache[path] = places | {real} | (_real_ancestors(real) if real != path else set())
    return _ancestor_cache[path]


def _is_installation(path: str, folder: str | None = None) -> bool:
    """Whether `path` belongs to this program or its Python, if installed inside `folder`."""
    real = os.path.realpath(path) + os.sep
    if real == os.path.realpath(_HOME) + os.sep:
        return True
    user_base = getattr(sys.modules.get("site"), "USER_BASE", None) or sys.prefix
    parts = [os.path.join(root, "lib") for root in (sys.prefix, sys.base_prefix, user_base)]
    return folder is not None and any(
        real.startswith(part) and part.startswith(folder + os.sep)
        for part in (os.path.realpath(p) + os.sep for p in (*parts, _PACKAGE))
    )
