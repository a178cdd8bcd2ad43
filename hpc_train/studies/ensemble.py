"""An ensemble's mean and spread, from its members' prediction files, a sample at a time."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpc_train.datasets.layout import SDF
from hpc_train.distributed.console import say
from hpc_train.runfiles.calibration import ESTIMATED_ERROR
from hpc_train.runfiles.ensemble import (
    COVERAGES,
    NOMINAL,
    Ensemble,
    is_ensemble,
    mean_and_spread,
    normal_width,
)
from hpc_train.runfiles.headline import REL_L2, rel_l2_errors
from hpc_train.runfiles.history import read_rows, write_rows
from hpc_train.runfiles.names import HEADLINE, HEADLINE_BASELINE, error_names
from hpc_train.runfiles.paths import InferencePaths, RunPaths
from hpc_train.runfiles.prediction_writer import Schema, prediction_file
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runfiles.status import best_weights
from hpc_train.studies import ragged_ensemble as ragged
from hpc_train.studies.ensemble_estimates import EnsembleEstimates, shrinkage
from hpc_train.studies.member import Member, has_predictions
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute
from hpc_train.util.quantities import relative_errors

Array = NDArray[Any]
# Bins of |error| / spread, each 0.2% wide. With them, a quantile needs no split in memory.
_RATIOS = np.geomspace(1e-4, 1e6, 10_001)
_INHERITED = ("problem", "data_fingerprint", "versions", "device", "quantities")


@dataclass(frozen=True)
class _Combined:
    """The members' predictions for one sample, as their mean and spread."""

    shot: str
    truth: dict[str, Array]  # These three are by target. A target may have no truth.
    mean: dict[str, Array]
    spread: dict[str, Array]  # The members' standard deviation, before it is scaled.
    distance: Array | None
    shared: dict[str, Array]  # What is the same for all members, such as a mesh's points.

    def errors_and_spreads(self, target: str) -> tuple[Array, Array]:
        """Of the cells that count: those in the fluid whose truth is known."""
        known = np.isfinite(self.truth[target])
        if self.distance is not None and known.ndim:
            known &= self.distance > 0
        return np.abs(self.mean[target] - self.truth[target])[known], self.spread[target][known]


def calibrate(root: Path, finished: Sequence[Member]) -> None:
    """Scale the spread on validation data, then write the ensemble's predictions and scores."""
    weights = {member.name: best_weights(member.status()) for member in finished}
    out, predicted = RunPaths(root).inference, finished[0].notes().predicted
    is_current = is_ensemble(root) and Ensemble.read(root).members == weights
    if is_current and has_predictions(InferencePaths(out, 0), predicted):
        return
    sources = [member.inference() for member in finished]
    factors = {}
    if np.isfinite(Predictions(sources[0], "validation").column(ESTIMATED_ERROR)).any():
        factors = shrinkage([root / name for name in weights], _validation_error(sources))
    ensemble = Ensemble(weights, _scales(sources), shrinkage=factors)
    scores, coverages = combine(ensemble, sources, out, list(predicted))
    replace(ensemble, scores=scores, coverages=coverages).write(root)


def _validation_error(sources: Sequence[InferencePaths]) -> float | None:
    first = Predictions(sources[0], "validation")
    errors = [
        _errors(first, own, own.mean, own.truth, first.typical).get(HEADLINE, math.nan)
        for own in _samples(sources, "validation")
    ]
    return float(np.nanmean(errors)) if np.isfinite(errors).any() else None


def _scales(sources: Sequence[InferencePaths]) -> dict[str, float]:
    """For each target, the factor on the spread that gives the nominal coverage."""
    first = Predictions(sources[0], "validation")
    if not first.predicted:
        raise InputError(
            f"{sources[0].folder} holds scores but no predictions, so they cannot be combined. "
            "Its log gives the cause."
        )
    counts = {target: np.zeros(len(_RATIOS) + 1) for target in first.targets}
    for sample in _samples(sources, "validation"):
        for target, own in counts.items():
            errors, spreads = sample.errors_and_spreads(target)
            ratios = np.divide(errors, spreads, np.where(errors > 0, np.inf, 0), where=spreads > 0)
            own += np.bincount(np.searchsorted(_RATIOS, ratios), minlength=len(own))
    scales = dict.fromkeys(first.predicted, 1.0)
    for target in scales:
        if target in counts and counts[target].any():
            total, level = counts[target].sum(), NOMINAL
            # A force or another number has few values, whose own quantile would be too low.
            if first.error_fields or target in first.numbers:
                level = min(1, NOMINAL * (total + 1) / total)
            below = (counts[target].cumsum() / total < level).sum()
            scales[target] = float(_RATIOS[min(below, len(_RATIOS) - 1)] / normal_width(NOMINAL))
        else:
            say(
                f"Warning: The validation samples have no truth for {target}, so {target}_std is "
                "the members' standard deviation, without calibration."
            )
    return scales


def combine(
    ensemble: Ensemble, sources: Sequence[InferencePaths], out: Path, splits: Sequence[str]
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Write a run's inference files. Returns the scores, and each split's coverages."""
    began, paths = time.perf_counter(), InferencePaths(out, 0)
    make_folder(out)
    summaries = [read_rows(source.summary) for source in sources]
    rows = [rows[source.epoch] for (rows, _), source in zip(summaries, sources, strict=True)]
    theirs = summaries[0][1]
    attributes: dict[str, Attribute] = {name: theirs[name] for name in _INHERITED if name in theirs}
    attributes |= {"rank": 0, "size": 1, "members": ",".join(ensemble.members)}
    attributes |= {"model_name": "ensemble", "epoch_start": 0, "epoch_end": 0}
    scores: dict[str, float] = {}
    coverages = {}
    for split in splits:
        own, coverages[split] = _write_split(ensemble, sources, split, paths, attributes)
        baselines = (f"{REL_L2}_mean_field_{split}", f"{HEADLINE_BASELINE}_{split}")
        # Any member may have the baselines, since some may have scored other splits in between.
        scores |= own | {k: v for r in rows[::-1] for k, v in r.items() if k.startswith(baselines)}
    scores = {name: score for name, score in scores.items() if math.isfinite(score)}
    phases = {name for row in rows for name in row if name.startswith("seconds_")}
    row = scores | {name: sum(own.get(name, 0) for own in rows) for name in sorted(phases)}
    seconds = time.perf_counter() - began + sum(float(own["seconds"]) for _, own in summaries)
    write_rows(paths.summary, list(row), {0: row}, attributes | {"seconds": seconds})
    return scores, coverages


def _write_split(
    ensemble: Ensemble,
    sources: Sequence[InferencePaths],
    split: str,
    paths: InferencePaths,
    attributes: Mapping[str, Attribute],
) -> tuple[dict[str, float], list[float]]:
    first = Predictions(sources[0], split)
    # A member's files may be from before the typical sizes were stored.
    typical = next(filter(None, (Predictions(source, split).typical for source in sources)), {})
    labelled = {  # A training shot may have no flow.
        shot
        for shot, own in first.scores().items()
        if first.targets and not math.isnan(own.get(HEADLINE, own.get(REL_L2, 0)))
    }
    headline = HEADLINE if first.grid or first.error_fields else REL_L2
    errors = [REL_L2, *(f"{REL_L2}_{target}" for target in first.targets)]
    if first.error_fields:
        errors = [HEADLINE, *first.error_fields]
    names = [*errors, "spread", "coverage"]
    names += error_names(first.targets, numbers=first.numbers) if first.grid else []
    covering = ragged.scored_targets(first) or first.targets
    widths = np.array([normal_width(share) for share in COVERAGES])
    table, covered, cells = [], np.zeros(len(widths)), 0
    own = {**attributes, "split": split, "split_fingerprint": first.fingerprint}
    own["typical_sizes"] = json.dumps(typical)
    own |= {k: v for k, v in first.attributes.items() if k in ragged.SHARED_ATTRIBUTES}
    schema = _schema(first, names)
    estimates = EnsembleEstimates([Predictions(own, split) for own in sources], ensemble.shrinkage)
    estimates.add_to(schema)
    with prediction_file(paths.predictions(split, 0), len(first.shots), schema, own) as file:
        for sample in _samples(sources, split):
            # The spread is measured as an error would be, but needs no truth.
            shifted = {name: mean + sample.spread[name] for name, mean in sample.mean.items()}
            row = {"spread": _errors(first, sample, shifted, sample.mean, typical)[headline]}
            if sample.shot in labelled:
                inside, count = _count_covered(sample, covering, ensemble.scales, widths)
                covered, cells = covered + inside, cells + count
                row["coverage"] = inside[COVERAGES.index(NOMINAL)] / count if count else math.nan
                row |= _errors(first, sample, sample.mean, sample.truth, typical)
            table.append([row.get(name, math.nan) for name in names])
            fields = sample.truth | ({} if sample.distance is None else {SDF: sample.distance})
            for name, mean in sample.mean.items():
                fields[f"{name}_hat"] = mean
                # New data may have a coefficient that the calibration's data lacked.
                fields[f"{name}_std"] = ensemble.scales.get(name, np.nan) * sample.spread[name]
            fields |= estimates.of(sample.shot, sample.mean)
            file.append_sample(sample.shot, sample.shared | fields | row)
    columns = dict(zip(names, np.ma.masked_invalid(table).T, strict=True))
    shares = (covered / cells).tolist() if cells else [0.0] * len(widths)
    scores = {
        re.sub(rf"^({REL_L2}|{HEADLINE}|.+)", rf"\1_{split}", name): float(
            np.ma.filled(values.mean(), np.nan)
        )
        for name, values in columns.items()
        if name not in ("spread", "coverage")
    }
    return scores | {
        f"coverage_{split}": shares[COVERAGES.index(NOMINAL)] if cells else math.nan,
        f"spearman_{split}": _spearman(columns["spread"], columns[headline]),
        f"samples_{split}": len(table),
    }, shares


def _schema(member: Predictions, scores: list[str]) -> Schema:
    """The member's fields, with a spread beside each prediction."""
    if member.grid:
        schema = Schema(member.frame, scores=scores, precise=member.precise)
        schema.add_fields(member.fields, ("", "_hat", "_std"), member.grid)
        schema.add_numbers(member.numbers, ("", "_hat", "_std"))
        schema.add_fields([SDF] if member.is_masked else [], [""], member.grid)
        return schema
    if member.error_fields:
        return ragged.ragged_schema(member, scores)
    schema = Schema(scores=scores)
    with closing(member):
        for name in member.predicted:
            kinds = ("", "_hat", "_std") if name in member.targets else ("_hat", "_std")
            schema.add_array(name, kinds, member.read(member.shots[0], f"{name}_hat"))
    return schema


def _errors(
    member: Predictions,
    sample: _Combined,
    found: Mapping[str, Array],
    truth: Mapping[str, Array],
    typical: Mapping[str, float],
) -> dict[str, float]:
    """`rel_l2`, and on a grid `rel_error`, over the targets that `truth` has."""
    if member.error_fields:
        return ragged.stated_errors(member, found, truth, sample.shared)
    targets = list(truth)
    fluid = np.ones(member.grid, bool) if sample.distance is None else sample.distance > 0
    found, truth = (  # As in a run's scores, a target of one number fills the fluid.
        {name: own[name] * fluid if name in member.numbers else own[name] for name in targets}
        for own in (found, truth)
    )
    # Zeros change no norm, so they pad targets of different sizes to one length.
    pair = np.zeros((2, len(targets), max(own.size for own in truth.values())))
    for row, name in enumerate(targets):
        pair[:, row, : truth[name].size] = found[name].ravel(), truth[name].ravel()
    errors = rel_l2_errors(targets, *pair)
    if member.grid:
        errors |= relative_errors(targets, pair[0], pair[1], fluid.ravel(), typical, member.numbers)
    return errors


def _count_covered(
    sample: _Combined, targets: Sequence[str], scales: Mapping[str, float], widths: Array
) -> tuple[Array, int]:
    """For each width, the cells whose error is within so many calibrated spreads; and all cells."""
    inside, count = np.zeros(len(widths)), 0
    for target in targets:
        errors, spreads = sample.errors_and_spreads(target)
        inside += [(errors <= width * scales[target] * spreads).sum() for width in widths]
        count += errors.size
    return inside, count


def _samples(sources: Sequence[InferencePaths], split: str) -> Iterator[_Combined]:
    with ExitStack() as stack:
        every = [stack.enter_context(closing(Predictions(source, split))) for source in sources]
        first = every[0]
        shared_names = ragged.shared_names(first) if first.error_fields else []
        for source, other in zip(sources, every, strict=True):
            if other.fingerprint != first.fingerprint:
                raise InputError(f"{source.folder} and {sources[0].folder} are of different data.")
        for shot in first.shots:
            mean, spread = {}, {}
            for name in first.predicted:
                members = np.array([own.read(shot, f"{name}_hat") for own in every], np.float64)
                mean[name], spread[name] = mean_and_spread(members)
            truth = {name: first.read(shot, name).astype(np.float64) for name in first.targets}
            distance = first.read(shot, SDF) if first.is_masked else None
            shared = {name: first.read(shot, name) for name in shared_names}
            yield _Combined(shot, truth, mean, spread, distance, shared)


def _spearman(one: Any, other: Any) -> float:
    known = ~(np.ma.getmaskarray(one) | np.ma.getmaskarray(other))
    pair = [np.asarray(values)[known] for values in (one, other)]
    if known.sum() < 3 or not all(np.ptp(values) for values in pair):
        return math.nan
    from scipy.stats import spearmanr  # Slow to import.

    return float(spearmanr(*pair).statistic)
