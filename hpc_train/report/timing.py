"""Where the time and the memory went."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.run import Run
from hpc_train.util.plotting import style
from hpc_train.util.plotting.style import COLOURS, GREY, chart

# A `seconds_*` variable counts for the first phase whose pattern it matches.
_PHASES = {
    "data": "data_wait_.*",
    "transfer": "MemcpyH2D_.*",
    "compute": rf"({'|'.join(SPLITS)})(_Lv\d+)?|optimizer",
    "allreduce": "allreduce",
    "checkpoint": "checkpoint",
    "monitoring": ".*",
}
_COLOURS = dict(zip(_PHASES, (COLOURS[n] for n in (1, 5, 0, 3, 2, 4)), strict=True))
_COLOURS["other"] = COLOURS[9]


def phases(run: Run) -> dict[str, Array]:
    """Each phase's seconds, with the shape (rank, epoch). A rank that took no part has 0."""
    history = run.history
    found = {phase: np.zeros((len(history.ranks), len(history.epochs))) for phase in _PHASES}
    for name, values in history.variables.items():
        if name.startswith("seconds_"):
            phase = next(p for p in _PHASES if re.fullmatch(f"seconds_({_PHASES[p]})", name))
            found[phase] += np.nan_to_num(values)
    return found


def by_rank(run: Run) -> dict[str, Array]:
    """The phases, and as `other` the rest of each rank's wall time. Hooks count as monitoring."""
    history = run.history
    found = {phase: seconds.sum(1) for phase, seconds in phases(run).items()}
    wall = [
        sum(float(ranks[rank]["seconds"]) for ranks in history.headers.values() if rank in ranks)
        for rank in history.ranks
    ]
    rest = np.maximum(0, np.array(wall) - np.sum(list(found.values()), 0))
    hooks = np.minimum(rest, run.hook_seconds) * np.equal(history.ranks, 0)
    return found | {"monitoring": found["monitoring"] + hooks, "other": rest - hooks}


def peak_memory(run: Run, kind: str = "memory_reserved") -> dict[int, float]:
    """Each rank's highest memory use in any segment, in GB."""
    peaks: dict[int, float] = {}
    for ranks in run.history.headers.values():
        peaks |= {rank: max(peaks.get(rank, 0), float(own[kind])) for rank, own in ranks.items()}
    return peaks


def latency(run: Run) -> float | None:
    """Rank 0's seconds of compute for each sample that it scored, or each step of a rollout."""
    seconds = samples = 0.0
    for split in SPLITS:
        if split in run.predicted:
            files = run.predicted[split].predictions
            own: float = files.counts.get(0, 0)
            if run.has_rollouts:  # Rank 0's samples come first.
                own = float(files.column("frame_count")[: int(own)].sum())
        elif run.has_rollouts:
            continue
        else:
            own = run.inferred.get(f"samples_{split}", 0) / run.inference_attributes.get("size", 1)
        if own:
            names = (n for n in run.inferred if re.fullmatch(rf"seconds_{split}(_Lv\d+)?", n))
            seconds, samples = seconds + sum(run.inferred[name] for name in names), samples + own
    return seconds / samples if seconds else None


def draw_ranks(run: Run) -> Figure:
    return _draw_stack(run.history.ranks, by_rank(run), "rank")


def draw_epochs(run: Run) -> Figure:
    seconds = phases(run)
    present = np.isfinite(run.history.variables["segment"]).sum(0)
    means = {phase: values.sum(0) / present for phase, values in seconds.items()}
    return _draw_stack(run.history.epochs, means, "epoch")


def _draw_stack(places: Sequence[int], seconds: Mapping[str, Array], xlabel: str) -> Figure:
    axes = chart(xlabel, "seconds", whole_x=True)
    below = np.zeros(len(places))
    for phase, values in seconds.items():
        look: dict[str, Any] = {"color": _COLOURS[phase], "label": phase, "linewidth": 0}
        if len(places) <= 64:
            axes.bar(places, values, 0.8, below, **look)
        else:  # Thousands of bars are slow to draw.
            axes.fill_between(places, below, below + values, step="mid", **look)
        below = below + values
    axes.set(xlim=(min(places) - 0.9, max(places) + 0.9), ylim=(0, 1.05 * below.max() or 1))
    axes.grid(False, axis="x")
    return style.finish(axes)


def draw_memory(run: Run) -> Figure:
    axes = chart("rank", "peak memory [GB]", whole_x=True)
    for kind, colour, width in (("reserved", COLOURS[5], 0.8), ("alloc", COLOURS[0], 0.5)):
        peaks = peak_memory(run, f"memory_{kind}")
        axes.bar(list(peaks), list(peaks.values()), width, color=colour, label=kind)
    axes.set_xlim(min(peaks) - 0.9, max(peaks) + 0.9)
    axes.grid(False, axis="x")
    return style.finish(axes)


def draw_runs(runs: Sequence[Run]) -> Figure:
    axes = chart("seconds of a mean rank", "", style.rows_height(len(runs)) + 0.4)
    totals, left = [by_rank(run) for run in runs], np.zeros(len(runs))
    for phase, colour in _COLOURS.items():
        seconds = [own[phase].mean() if len(own[phase]) else 0 for own in totals]
        axes.barh(range(len(runs)), seconds, 0.65, left, color=colour, label=phase)
        left = left + seconds
    style.name_rows(axes, [run.name for run in runs])
    return style.finish(axes)


def draw_scaling(ranks: Sequence[int], speed_ups: Sequence[float]) -> Figure:
    axes = chart("ranks", "speed-up", whole_x=True)
    axes.plot(ranks, np.divide(ranks, ranks[0]), "--", color=GREY, lw=1, label="ideal")
    axes.plot(ranks, speed_ups, "o-", color=COLOURS[0], label="measured")
    axes.set_ylim(0)
    return style.finish(axes)
