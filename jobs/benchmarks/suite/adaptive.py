"""Refining only some patches against running them all, for equal numbers of steps."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from jobs.benchmarks.suite import sets
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.scoring import trained_and_scored
from jobs.benchmarks.suite.setting import Setting

_ZOOMED_FLOWS = {"train": 32, "validation": 2, "test": 8}
_STEPS_FACTOR = 15  # The set's own grid affords this many times the large grid's steps.


def large(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    """Interpolated flows have no detail below the set's own cells, which flatters adaptivity."""
    data = setting.large or sets.zoomed(setting, setting.zoom, _ZOOMED_FLOWS)
    kind = "solved" if setting.large else "interpolated"
    for seed in repeats:
        yield _both(setting, data, setting.adaptive_steps, seed) | {"flows": kind}


def small(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    for seed in repeats:
        steps = _STEPS_FACTOR * setting.adaptive_steps
        yield _both(setting, setting.data, steps, seed) | {"flows": "solved"}


def _both(setting: Setting, data: Path, steps: int, seed: int) -> Values:
    options = {"data_dir": data, "max_steps": steps, "seed": seed}
    own = trained_and_scored(setting, "adaptive", options)
    every = trained_and_scored(setting, "every_patch", options | {"refine_share": 1})
    values = {"steps": steps, "grid": " x ".join(map(str, sets.surveyed(data).layout.grid))}
    for side, run in (("adaptive", own), ("every", every)):
        values |= {f"{side}_error": run["rel_l2"], f"{side}_step": run["step"]}
    return values
