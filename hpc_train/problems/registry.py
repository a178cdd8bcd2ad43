"""The kinds of problem, and which of them a run has. Nothing here imports torch."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hpc_train.config.jobfile import read_yaml
from hpc_train.problems.base import Problem
from hpc_train.problems.options import ProblemOptions
from hpc_train.runfiles.paths import RunPaths
from hpc_train.util.errors import InputError, describe

# A new run is of the first kind that recognises it. Kinds from other packages are asked just before
# the last one, which takes any data set and says what is wrong with it.
_BUILT_IN = {
    "custom": "hpc_train.problems.custom.problem:CustomProblem",
    "unsteady_mesh": "hpc_train.problems.mesh.unsteady.problem:UnsteadyMeshProblem",
    "mesh": "hpc_train.problems.mesh.problem:MeshProblem",
    "unsteady": "hpc_train.problems.unsteady.problem:UnsteadyProblem",
    "steady": "hpc_train.problems.steady.problem:SteadyProblem",
}
ENTRY_POINT_GROUP = "hpc_train.problems"


def problem_for(options: ProblemOptions) -> Problem[Any]:
    """The kind of a new run with these options."""
    return next(kind for kind in all_problems() if kind.recognises(options))


def all_problems() -> Iterator[Problem[Any]]:
    """In the order in which they are asked."""
    *first, last = _BUILT_IN
    return map(problem_named, (*first, *_from_other_packages(), last))


def problem_named(name: str) -> Problem[Any]:
    """By the name that a checkpoint or a result file stores."""
    location = _BUILT_IN.get(name) or _from_other_packages().get(name)
    if location is None:
        raise InputError(
            f"This run is of the kind of problem '{name}', which no installed package provides. "
            "Install the package that it was trained with."
        )
    try:
        problem: Problem[Any] = resolve_name(location)()
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"The kind of problem '{name}' cannot be loaded from {location} ({describe(error)}). "
            "Repair or uninstall the package that registers it."
        ) from None
    return problem


def problem_of_run(run: Path) -> Problem[Any]:
    """The kind of a stored run, from a result file, or from its options if that names none."""
    from hpc_train.runfiles.history import read_rows  # It imports netCDF4, which takes a while.

    paths = RunPaths(run)
    result = next((path for ranks in paths.results().values() for path in ranks.values()), None)
    if name := result and read_rows(result)[1].get("problem"):
        return problem_named(str(name))
    options = read_yaml(paths.config) if paths.config.is_file() else {}
    return problem_named("custom" if options.get("task") else "steady")  # All that there were.


@cache
def _from_other_packages() -> dict[str, str]:
    found = entry_points(group=ENTRY_POINT_GROUP)
    return dict(sorted((entry.name, entry.value) for entry in found))
