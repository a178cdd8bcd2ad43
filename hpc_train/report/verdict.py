"""Whether a model beats its baseline, quantity by quantity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from hpc_train.report import rollout_verdict
from hpc_train.report.page import Tile, table_of
from hpc_train.runfiles.headline import REL_L2_CAVEAT, beats, rel_l2_misleads
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.run import L2_ERROR, Run, label_of
from hpc_train.util.plotting.sections import Table
from hpc_train.util.plotting.style import counted, number

NO_VERDICT = (
    f"That is no verdict. {REL_L2_CAVEAT} Run `hpc-train infer` again, and the report judges each "
    "quantity."
)
_MOST_QUANTITIES = 6


@dataclass(frozen=True)
class QuantityScore:
    """A quantity's error beside the mean field's."""

    name: str
    error: float
    baseline: float | None
    is_vector: bool
    is_field: bool

    @property
    def fails(self) -> bool:
        return self.baseline is not None and not beats(self.error, self.baseline)

    @property
    def gain(self) -> float | None:
        return self.baseline / self.error if self.baseline and self.error else None

    def __str__(self) -> str:
        text, baseline = f"{self.name}: {_share(self.error)}", _share(self.baseline)
        if self.fails:
            return f"{text}, no better than the mean field ({baseline})."
        if self.gain:
            return f"{text}, {number(self.gain)} times better than the mean field ({baseline})."
        return f"{text}."


def quantity_errors(runs: Sequence[Run], split: str) -> list[QuantityScore]:
    """The error of each quantity: one run's, or the mean over a study's members."""
    found = []
    for quantity in runs[0].quantities if runs else ():
        errors = [run.score(split, f"{HEADLINE}_{{split}}_{quantity.name}") for run in runs]
        baselines = [run.baseline(split, quantity.name) for run in runs]
        if (error := mean_of_all(errors)) is not None:
            baseline = mean_of_all(baselines)
            kind = (quantity.is_vector, quantity.is_field)
            found.append(QuantityScore(quantity.name, error, baseline, *kind))
    return found


def by_quantity(runs: Sequence[Run], split: str) -> str:
    """Sentences to follow a verdict. One quantity needs none."""
    if len(found := quantity_errors(runs, split)) < 2:
        return ""
    shown = sorted(found, key=lambda own: (not own.fails, -own.error))[:_MOST_QUANTITIES]
    worst = f" The {len(shown)} worst are listed." if len(found) > len(shown) else ""
    sentences = " ".join(f"For {own}" for own in found if own in shown)
    return f" That is the mean over {len(found)} quantities. {sentences}{worst}"


def verdict(run: Run) -> str:
    if not (split := run.verdict_split):
        has_no_truth = run.has_rollouts and run.predicted and not run.history.epochs
        return (
            "These rollouts have no truth." if has_no_truth else "No weights have been scored yet."
        )
    if run.has_rollouts:
        return rollout_verdict.verdict(run, split, by_quantity([run], split))
    label, score = label_of(run.headline), run.score(split)
    if not run.has_relative_error or run.is_misleading:
        text = f"{split.capitalize()} {label}: {number(score, label)}."
        return f"{text} {NO_VERDICT}" if run.is_misleading else text
    text = f"{split.capitalize()} error ({label}): {_share(score)}."
    if run.headline == L2_ERROR and rel_l2_misleads(run.targets):  # The targets are on no grid.
        text += f" {REL_L2_CAVEAT}"
    elif quantities := by_quantity([run], split):
        text += quantities
    elif (baseline := run.baseline(split)) and score:
        if beats(score, baseline):
            gain = baseline / score
            text += f" The mean field scores {_share(baseline)}, {gain:.1f} times as much."
        else:
            text += f" That is no better than the mean field ({_share(baseline)})."
    return f"{text} No held-out samples were scored." if split == "train" else text


def failures(runs: Sequence[Run], split: str, subject: str = "the model does") -> Iterator[str]:
    """Findings on single quantities, which the mean over all of them would hide."""
    found = quantity_errors(runs, split)
    if len(found) > 1 and (failed := [own.name for own in found if own.fails]):
        yield (
            f"For {', '.join(failed)}, {subject} no better than the mean field on the {split} "
            "split."
        )
    scored = {own.name for own in found}
    if found and (left := [q.name for q in runs[0].quantities if q.name not in scored]):
        yield (
            f"The error leaves out {', '.join(left)}, which does not vary in the {split} samples "
            "as the run has read them."
        )
    # A model may beat the mean field by finding each sample's level, and no more than that.
    fields = (own for own in found if own.is_field and not own.is_vector)
    if flat := [own.name for own in fields if not (own.fails or beats(own.error, 1))]:
        yield (
            f"For {', '.join(flat)}, {subject} no better than a uniform field at each sample's "
            f"true mean on the {split} split: the error is as large as the variation."
        )


def score_tiles(run: Run) -> list[Tile]:
    if not (split := run.verdict_split):
        return []
    if run.has_rollouts:
        return rollout_verdict.tiles(run, split)
    count = run.attributes.get(f"samples_{split}", run.inferred.get(f"samples_{split}"))
    detail = f"mean of {counted(int(count), 'sample')}" if count else ""
    if run.is_misleading:
        detail = "depends on units and offsets"
    label = f"{split.capitalize()} {label_of(run.headline)}"
    score = Tile(label, number(run.score(split), run.headline), detail)
    return [score, *baseline_tiles([run], split)]


def baseline_tiles(runs: Sequence[Run], split: str) -> list[Tile]:
    """Of one run, or the mean over a study's members."""
    if not (baseline := mean_of_all([run.baseline(split) for run in runs])):
        return []
    label = "Persistence" if runs[0].has_rollouts else "Mean-field baseline"
    return [Tile(label, _share(baseline), "the error to beat")]


def quantities_table(runs: Sequence[Run], split: str) -> Table:
    """The errors by quantity. The table has no rows if there is only one."""
    found = quantity_errors(runs, split)
    rows = [
        {
            "quantity": own.name,
            "relative to": "its RMS length" if own.is_vector else "its standard deviation",
            HEADLINE: _share(own.error),
        }
        for own in found
    ]
    if found and not runs[0].has_rollouts:  # Those have no baseline for single quantities.
        for row, own in zip(rows, found, strict=True):
            row["mean field"] = _share(own.baseline)
            row["times better"] = "no better" if own.fails else number(own.gain)
    title = f"{split.capitalize()} error by quantity"
    return table_of("quantities", title, rows if len(rows) > 1 else [])


def mean_of_all(values: Sequence[float | None]) -> float | None:
    """The mean, or None if any value is missing."""
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


def _share(value: float | None) -> str:
    return number(value, HEADLINE)
