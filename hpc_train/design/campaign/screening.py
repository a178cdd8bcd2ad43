"""Leaving solved cases out of the data set, for faults that only a look at the others shows."""

import hashlib
import statistics
from collections.abc import Iterator

import h5py
import numpy as np

from hpc_train.config.jobfile import read_yaml
from hpc_train.datasets.find_files import MANIFEST
from hpc_train.design.solving import Case
from hpc_train.distributed.console import say
from hpc_train.importers.prepared import PARAMETERS_FILE
from hpc_train.runfiles.campaign import Campaign, CaseEntry
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import InputError

FIRST_FAILURES = 4  # If so many fail before any is solved, the rest would most likely fail too.
# Beside a case that is so much larger, single precision leaves the others only one digit.
_DIVERGED = 1e6
_EARLIER_CASES = 16  # So many are enough to tell what is usual.
_REMOVED = "Its file was removed from the data set."


def leave_out_equal_flows(campaign: Campaign) -> list[CaseEntry]:
    """If the first results are all the same, the solver ignores its cases. Returns those."""
    if campaign.trained_rounds():
        return []
    cases = [_case(campaign, own) for own in campaign.cases() if own.state != "chosen"]
    if len(cases := [case for case in cases if case.shot.exists()]) < FIRST_FAILURES:
        return []
    first = _digest(cases[0])
    if any(_digest(case) != first for case in cases[1:]):
        return []
    reason = f"All cases have the same flow. Do `prepare` and `run` read {PARAMETERS_FILE}?"
    solved = [own for own in campaign.cases() if own.state == "solved"]
    return [_leave_out(campaign, own, reason) for own in solved]


def leave_out_odd_cases(campaign: Campaign) -> list[CaseEntry]:
    """Those of the last round that have diverged, or lack what the training needs. Returns them."""

    def readable(entries: list[CaseEntry]) -> list[CaseEntry]:
        solved = (own for own in entries if own.state == "solved")
        return [own for own in solved if _case(campaign, own).shot.exists()]

    new = readable(campaign.rounds[-1].cases)
    earlier = readable([case for own in campaign.rounds[:-1] for case in own.cases])
    cases = {own.name: _case(campaign, own) for own in (*earlier[:_EARLIER_CASES], *new)}
    if len(cases) < 3:  # Of two that differ, either may be the odd one.
        return []
    largest = {name: _largest(case) for name, case in cases.items()}
    usual = statistics.median_low(largest.values())
    stored = {name: _names(case) for name, case in cases.items()}
    options = parse_options(campaign.options)
    needed = [*(options.inputs or ()), *(options.targets or ())]
    # A name that most cases lack is the job's fault, and the training says so.
    needed = [n for n in needed if 2 * sum(n in own for own in stored.values()) > len(cases)]
    odd = []
    for entry in new:
        if largest[entry.name] > _DIVERGED * usual > 0:
            reason = (
                f"It has diverged: its fields reach {largest[entry.name]:.2g}, and those of a "
                f"usual case {usual:.2g}."
            )
            odd.append(_leave_out(campaign, entry, reason))
        elif missing := [name for name in needed if name not in stored[entry.name]]:
            reason = f"It has no {', '.join(missing)}, which the training needs."
            odd.append(_leave_out(campaign, entry, reason))
    return odd


def follow_files(campaign: Campaign) -> bool:
    """A case counts while its file is in the data set. Returns whether that has changed for any."""
    present = {path.stem for path in campaign.data_dir.glob("*/shot_*")}
    entries = [*campaign.existing, *campaign.cases()]
    entries = [own for own in entries if own.state == "solved" or own.reason == _REMOVED]
    if campaign.trained_rounds() and not present:
        raise InputError(
            f"The campaign's data set, {campaign.data_dir}, is gone. Restore it, or choose another "
            f"--study_dir with `data_dir: {campaign.cases_dir}` to read the solved cases again."
        )
    changed = [e for e in entries if (f"shot_{e.name}" in present) != (e.state == "solved")]
    for entry in changed:
        if entry.state == "solved":
            entry.state, entry.reason, entry.error = "failed", _REMOVED, None
            say(f"Warning: {entry.name} has no file in {campaign.data_dir}, and is left out.")
        else:
            entry.state, entry.reason = "solved", ""
    return bool(changed)


def _leave_out(campaign: Campaign, entry: CaseEntry, reason: str) -> CaseEntry:
    if shot := campaign.shot(entry):
        shot.unlink()  # First, so that no kill leaves a failed case in the data set.
    _case(campaign, entry).update(state="failed", reason=reason, has_run=False)
    entry.state, entry.reason = "failed", reason
    return entry


def _case(campaign: Campaign, entry: CaseEntry) -> Case:
    return Case(campaign.cases_dir / entry.name)


def _names(case: Case) -> set[str]:
    with h5py.File(case.shot, "r", locking=False) as file:
        return set(file)


def _flow(case: Case) -> Iterator[np.ndarray]:
    """The target fields, in parts, since a trajectory may not fit into memory."""
    with h5py.File(case.shot, "r", locking=False) as file:
        for name in read_yaml(case.notes / MANIFEST)["targets"]:
            if (field := file[name]).ndim and field.size:
                rows = max(1, 2**22 * len(field) // field.size)
                for first in range(0, len(field), rows):
                    yield np.nan_to_num(field[first : first + rows])


def _largest(case: Case) -> float:
    """Over all fields together, since a single one may be zero in most cases."""
    return max((float(np.abs(part).max()) for part in _flow(case)), default=0.0)


def _digest(case: Case) -> bytes:
    """Where the targets are all numbers, those stand for the flow."""
    parts = b"".join(hashlib.blake2b(part.tobytes()).digest() for part in _flow(case))
    return parts or repr(case.results()).encode()
