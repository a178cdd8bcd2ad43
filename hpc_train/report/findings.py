"""Findings on a run, such as overfitting or a slow rank. Each is given only if it is clear."""

from collections.abc import Iterator

import numpy as np

from hpc_train.report import rollout_verdict, timing
from hpc_train.report.verdict import failures, quantity_errors
from hpc_train.runfiles.headline import beats
from hpc_train.runfiles.run import Run, label_of, of_split
from hpc_train.util.plotting.style import duration, number

_LEAST_SECONDS = 5.0  # Shorter runs mostly measure their warm-up.
_SLOW_RANK = 1.25
_PHASE_SHARES = {
    "data": (
        0.2,
        "The loader starves the model: waiting for data takes {} of the time. Try more `workers`, "
        "`hpc-train pack`, or `stage_to` a local disk.",
    ),
    "checkpoint": (
        0.15,
        "Checkpoints take {} of the time. Give `checkpoint_every_epochs` a value that makes them "
        "minutes apart.",
    ),
}
_MONITORING_SHARE = 0.15


def findings(run: Run) -> list[str]:
    # Training's rollouts are far shorter than validation's, so their gap shows no overfitting.
    overfitting = () if run.has_rollouts else _overfitting(run)
    return [*accuracy(run), *overfitting, *_time(run)]


def accuracy(run: Run) -> Iterator[str]:
    if run.has_rollouts:
        yield from rollout_verdict.blow_ups(run)
        yield from rollout_verdict.failures(run)
    if split := run.verdict_split:
        baseline = run.baseline(split)
        # Where there are several quantities, `failures` names those that fail.
        is_single = len(quantity_errors([run], split)) < 2
        is_beaten = baseline and not beats(run.score(split) or 0, baseline)
        if is_single and is_beaten and not run.has_rollouts:
            yield f"The model does no better than the mean training field on the {split} split."
        yield from failures([run], split)
    if scored := next(iter(run.scored.values()), None):
        worst, median = scored.errors[-1], np.median(scored.errors)
        if len(scored.errors) >= 8 and worst > 4 * median > 0:
            yield (
                f"The worst {scored.split} sample, {scored.ranked[-1]}, has "
                f"{worst / median:.1f} times the median error."
            )


def _overfitting(run: Run) -> Iterator[str]:
    """It goes by a loss or an error, since for a task's own metric higher may be better."""
    metric = run.metric if run.has_relative_error else "loss_{split}"
    epochs, held = run.curve(of_split(metric, "validation"))
    own_epochs, own = run.curve(of_split(metric, "train"))
    if len(held) < 6 or not len(own) or min(held.min(), own.min()) <= 0:
        return
    own, best, name = np.interp(epochs, own_epochs, own), int(held.argmin()), label_of(metric)
    if best < len(held) - 3 and held[-3:].min() > 1.1 * held[best] and own[-1] < 0.9 * own[best]:
        yield (
            f"Overfitting: since epoch {epochs[best]}, validation {name} has risen from "
            f"{number(held[best], metric)} to {number(held[-1], metric)}, while training {name} "
            f"fell to {number(own[-1], metric)}. More data or `weight_decay` would help."
        )
    elif (held[-3:] > 2 * own[-3:]).all():
        yield (
            f"Validation {name} is {held[-1] / own[-1]:.1f} times that of training, a sign of "
            "overfitting. More data is likelier to help than more epochs."
        )


def _time(run: Run) -> Iterator[str]:
    seconds = timing.by_rank(run)
    totals = np.sum(list(seconds.values()), 0)
    if totals.max(initial=0) < _LEAST_SECONDS:
        return
    yield from (slow := list(_slow_rank(run)))
    for phase, (limit, text) in _PHASE_SHARES.items():
        if (share := seconds[phase].sum() / totals.sum()) > limit:
            if run.has_rollouts:  # Trajectories cannot be packed.
                text = text.replace(" `hpc-train pack`,", "")
            yield text.format(f"{share:.0%}")
    # Hooks are timed on rank 0 alone, and the others wait for it.
    if (share := seconds["monitoring"][0] / (totals[0] or 1)) > _MONITORING_SHARE:
        yield (
            f"Monitoring the run, with its hooks, takes {share:.0%} of the time. Lengthen its "
            "intervals, or make your own hooks cheaper."
        )
    elif not slow and run.ranks > 1 and (share := seconds["allreduce"].sum() / totals.sum()) > 0.3:
        yield (
            f"Allreduce, with the wait for other ranks, takes {share:.0%} of the time. A larger "
            "`batch_size` or `grad_accum` gives each exchange more work."
        )


def _slow_rank(run: Run) -> Iterator[str]:
    """Compare the ranks' work, over the epochs that had the same ranks as the last one."""
    history, seconds = run.history, timing.phases(run)
    present = np.isfinite(history.variables["segment"])
    ranks = np.flatnonzero(present[:, -1])
    cells = np.ix_(ranks, np.flatnonzero((present == present[:, -1:]).all(0)))
    if len(ranks) < 2:
        return
    work = sum(seconds[phase][cells].sum(1) for phase in ("data", "transfer", "compute"))
    slowest = int(np.argmax(work))
    usual, most = float(np.median(np.delete(work, slowest))), float(np.max(work))
    if most > _SLOW_RANK * usual and most - usual > 1:
        rank = history.ranks[ranks[slowest]]
        host = history.headers[max(history.headers)].get(rank, {}).get("host")
        text = (
            f"Rank {rank}{f' on {host}' if host else ''} is slow: it works for {duration(most)}, "
            f"a typical rank for {duration(usual)}, and the others wait for it in allreduce."
        )
        if run.attributes.get("global_batch", 0) % run.ranks:
            text += " The global batch does not divide evenly among the ranks."
        yield text
