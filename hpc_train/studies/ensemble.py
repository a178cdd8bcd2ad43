"""An ensemble's mean and spread, from its members' prediction files, a sample at a time."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpc_train.datasets.layout import SDF
from hpc_train.runfiles.ensemble import COVERAGES, NOMINAL, Ensemble, is_ensemble, normal_width
from hpc_train.runfiles.headline import REL_L2, rel_l2_errors
from hpc_train.runfiles.history import read_rows, write_rows
from hpc_train.runfiles.names import HEADLINE, HEADLINE_BASELINE, error_names
from hpc_train.runfiles.paths import InferencePaths, RunPaths
from hpc_train.runfiles.predictions import Predictions, Schema, prediction_file
from hpc_train.runfiles.status import best_weights
from hpc_train.studies.member import Member, has_predictions
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute
from hpc_train.util.quantities import relative_errors

Array = NDArray[Any]
# Bins of |error| / spread, a fifth of a per cent wide: no split need fit in memory for a quantile.
_RATIOS = np.geomspace(1e-4, 1e6, 10_001)
_INHERITED = ("data_fingerprint", "versions", "device")


@dataclass(frozen=True)
class _Sample:
    shot: str
    truth: Array  # These three are (target, *grid).
    mean: Array
    spread: Array
    distance: Array | None

    @property
    def fluid(self) -> Array:
        return np.ones(self.mean.shape[1:], bool) if self.distance is None else self.distance > 0

    def errors_and_spreads(self) -> tuple[Array, Array]:
        """Of the fluid cells, as (target, cell)."""
        return np.abs(self.mean - self.truth)[:, self.fluid], self.spread[:, self.fluid]


def calibrate(root: Path, finished: Sequence[Member]) -> None:
    """Scale the spread on validation data, then write the ensemble's predictions and scores."""
    weights = {member.name: best_weights(member.status()) for member in finished}
    out, predicted = RunPaths(root).inference, finished[0].notes().predicted
    is_current = is_ensemble(root) and Ensemble.read(root).members == weights
    if is_current and has_predictions(InferencePaths(out, 0), predicted):
        return
    sources = [member.inference() for member in finished]
    targets = Predictions(sources[0], "validation").targets
    counts = np.zeros((len(targets), len(_RATIOS) + 1))
    for sample in _samples(sources, "validation"):
        errors, spreads = sample.errors_and_spreads()
        ratios = np.divide(errors, spreads, np.where(errors > 0, np.inf, 0), where=spreads > 0)
        for own, bins in zip(counts, np.searchsorted(_RATIOS, ratios), strict=True):
            own += np.bincount(bins, minlength=len(own))
    shares = counts.cumsum(1) / counts.sum(1, keepdims=True)
    ratios = _RATIOS[(shares < NOMINAL).sum(1).clip(max=len(_RATIOS) - 1)]
    scales = dict(zip(targets, (ratios / normal_width(NOMINAL)).tolist(), strict=True))
    ensemble = Ensemble(weights, scales)
    scores, coverages = combine(ensemble, sources, out, list(predicted))
    replace(ensemble, scores=scores, coverages=coverages).write(root)


def combine(
    ensemble: Ensemble, sources: Sequence[InferencePaths], out: Path, splits: Sequence[str]
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Write a run's inference files. Returns the scores, and each split's coverages."""
    began, paths = time.perf_counter(), InferencePaths(out, 0)
    make_folder(out)
    summaries = [read_rows(source.summary) for source in sources]
    rows = [rows[source.epoch] for (rows, _), source in zip(summaries, sources, strict=True)]
    theirs = summaries[0][1]
    attributes: dict[str, Attribute] = {name: theirs[name] for name in _INHERITED}
    attributes |= {"rank": 0, "size": 1, "members": ",".join(ensemble.members)}
    attributes |= {"model_name": "ensemble", "epoch_start": 0, "epoch_end": 0}
    scores: dict[str, float] = {}
    coverages = {}
    for split in splits:
        own, coverages[split] = _write_split(ensemble, sources, split, paths, attributes)
        baselines = (f"{REL_L2}_mean_field_{split}", f"{HEADLINE_BASELINE}_{split}")
        # A member may since have scored other splits alone.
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
    first, targets = Predictions(sources[0], split), list(ensemble.scales)
    # A member's files may be from before the typical sizes were stored.
    typical = next(filter(None, (Predictions(source, split).typical for source in sources)), {})
    labelled = {
        shot
        for shot, own in first.scores().items()
        if not math.isnan(own.get(HEADLINE, own[REL_L2]))  # A training shot may have no flow.
    }
    names = [REL_L2, *(f"{REL_L2}_{target}" for target in targets), "spread", "coverage"]
    names += error_names(targets)
    schema = Schema(first.frame, scores=names, precise=first.precise)
    schema.add_fields(targets, ("", "_hat", "_std"), first.grid)
    schema.add_fields([SDF] * first.is_masked, [""], first.grid)
    variables = [*schema.fields, *names]
    scales = np.array(list(ensemble.scales.values()))
    widths = [normal_width(share) for share in COVERAGES]
    table, covered, cells = [], np.zeros(len(widths)), 0
    own = {**attributes, "split": split, "split_fingerprint": first.fingerprint}
    own["typical_sizes"] = json.dumps(typical)
    with prediction_file(paths.predictions(split, 0), len(first.shots), schema, own) as file:
        for sample in _samples(sources, split):
            errors, spreads = sample.errors_and_spreads()
            inside = np.array([(errors <= w * scales[:, None] * spreads).sum() for w in widths])
            # The spread is measured as an error would be, but needs no truth.
            off = sample.mean + sample.spread
            row = {
                "spread": relative_errors(targets, off, sample.mean, sample.fluid, typical)[
                    HEADLINE
                ]
            }
            if sample.shot in labelled:
                covered, cells = covered + inside, cells + errors.size
                row["coverage"] = inside[COVERAGES.index(NOMINAL)] / errors.size
                row |= rel_l2_errors(targets, sample.mean, sample.truth)
                row |= relative_errors(targets, sample.mean, sample.truth, sample.fluid, typical)
            table.append([row.get(name, math.nan) for name in names])
            deviations = (s * spread for s, spread in zip(scales, sample.spread, strict=True))
            trios = zip(sample.truth, sample.mean, deviations, strict=True)
            arrays = [
                *(field for trio in trios for field in trio),
                *[sample.distance] * first.is_masked,
            ]
            values = zip(variables, (*arrays, *table[-1]), strict=True)
            file.append([sample.shot], {name: np.asarray(value)[None] for name, value in values})
    columns = dict(zip(names, np.ma.masked_invalid(table).T, strict=True))
    shares = (covered / max(1, cells)).tolist()
    scores = {
        name.replace(stem, f"{stem}_{split}", 1): float(np.ma.filled(values.mean(), np.nan))
        for stem in (REL_L2, HEADLINE)
        for name, values in columns.items()
        if name.startswith(stem)
    }
    return scores | {
        f"coverage_{split}": shares[COVERAGES.index(NOMINAL)],
        f"spearman_{split}": _spearman(columns["spread"], columns[HEADLINE]),
        f"samples_{split}": len(table),
    }, shares


def _samples(sources: Sequence[InferencePaths], split: str) -> Iterator[_Sample]:
    with ExitStack() as stack:
        every = [stack.enter_context(closing(Predictions(source, split))) for source in sources]
        first = every[0]
        for source, other in zip(sources, every, strict=True):
            if other.fingerprint != first.fingerprint:
                raise InputError(f"{source.folder} and {sources[0].folder} are of different data.")
        for shot in first.shots:
            hats = [[own.read(shot, f"{name}_hat") for name in first.targets] for own in every]
            flows = np.array(hats, np.float64)
            truth = np.array([first.read(shot, name) for name in first.targets], np.float64)
            distance = first.read(shot, SDF) if first.is_masked else None
            yield _Sample(shot, truth, flows.mean(0), flows.std(0, ddof=1), distance)


def _spearman(one: Any, other: Any) -> float:
    known = ~(np.ma.getmaskarray(one) | np.ma.getmaskarray(other))
    pair = [np.asarray(values)[known] for values in (one, other)]
    if known.sum() < 3 or not all(np.ptp(values) for values in pair):
        return math.nan
    from scipy.stats import spearmanr  # Slow to import.

    return float(spearmanr(*pair).statistic)
