"""Which numbered files are the time steps of one flow, from their names alone."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from hpc_train.datasets.trajectories.times import even_step
from hpc_train.importers.meshes.series import Step
from hpc_train.util.errors import InputError

# A number has decimals in flow_0.5 and flow_t0.5, but ParaView's run1.5 is step 5 of run1.
DECIMAL = r"(?:^|(?<=[_=-])|(?<=\bt)|(?<=_t)|(?<=time))\d+\.\d+"
_EXPONENT = r"(?:e[-+]\d+)?"
_AS_PARAVIEW = re.compile(rf"(?:{DECIMAL}|\d+){_EXPONENT}", re.IGNORECASE)
_AS_DECIMALS = re.compile(rf"\d+(?:\.\d+)?{_EXPONENT}", re.IGNORECASE)
# The number after one of these words, as in Re100 or Ma0.5, tells cases apart.
_PARAMETER = re.compile(r"(?<![a-z])(re|ra|ma|mach|aoa)[_=-]*(\d+\.(?=\d))?$", re.IGNORECASE)

Series = dict[tuple[Step, ...], str]  # The steps in order, and the name that they share.


def numbered_series(files: list[Path]) -> Series:
    """A file that belongs to no series is one of a single step."""
    counted, decimal = (_series(files, number) for number in (_AS_PARAVIEW, _AS_DECIMALS))
    counts = [steps for steps in counted if steps not in decimal]
    times = [steps for steps in decimal if steps not in counted]
    if not counts:
        return counted
    ends_in_count = all(re.search(r"\d\.\d+$", s.path.stem) for steps in counts for s in steps)
    count_steps = set(map(_step, counts)) if ends_in_count else {None}
    are_counts, are_times = None not in count_steps, all(map(_step, times))
    if are_times and not are_counts:
        return decimal
    is_same_order = _files(counts) == _files(times)
    has_twins = any(len({step.time for step in steps}) < len(steps) for steps in times)
    if is_same_order or has_twins or (are_counts and not are_times):
        return counted
    if are_times and 1 not in count_steps:  # As from flow0.00 to flow2.75.
        return decimal
    example = next(s.path for steps in counts for s in steps if "." in s.path.stem)
    raise InputError(
        f"{example}: its name may hold a time with decimals, or the number of a run and then that "
        "of a step. Put `_` before the time or the step in all names, or list them in a .pvd file."
    )


def series_in_time_folders(folders: dict[Path, list[Path]]) -> Series:
    """For files such as 0.1/plane.vtp and 0.2/plane.vtp. Empty if the folders are not like that."""
    found = defaultdict(list)
    for folder, files in folders.items():
        if not _AS_DECIMALS.fullmatch(folder.name) or len(numbered_series(files)) < len(files):
            return {}
        for path in files:
            found[path.name].append(Step(float(folder.name), path))
    return {tuple(sorted(steps)): steps[0].path.stem for steps in found.values()}


def _series(files: list[Path], number: re.Pattern[str]) -> Series:
    """The step is the last number in which a name differs from others that are otherwise alike."""
    found: Series = {}
    left = {path: list(number.finditer(path.stem)) for path in files}
    while any(left.values()):
        families = defaultdict(list)
        for path, numbers in left.items():
            if numbers:
                last = numbers.pop()
                before, after = path.stem[: last.start()], path.stem[last.end() :]
                if not _PARAMETER.search(before):
                    families[before, after, path.suffix].append(Step(float(last[0]), path))
        for (before, after, _), steps in families.items():
            if steps[1:]:
                name = (re.sub(r"[_.-]$", "", before) + after).lstrip("_.-")
                found[tuple(sorted(steps))] = name or min(steps).path.stem
                for step in steps:
                    del left[step.path]
    return found | {(Step(0.0, path),): path.stem for path in left}


def _step(steps: tuple[Step, ...]) -> float | None:
    """None unless there are several, and they rise evenly."""
    times = np.array([step.time for step in steps])
    return even_step(times) if len(times) > 1 and np.diff(times).all() else None


def _files(series: list[tuple[Step, ...]]) -> set[tuple[Path, ...]]:
    return {tuple(step.path for step in steps) for steps in series}
