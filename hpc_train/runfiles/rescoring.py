"""`rel_error` for prediction files from before it was recorded."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpc_train.runfiles.names import HEADLINE, HEADLINE_BASELINE
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.quantities import relative_errors, sizes

_Scores = dict[str, float]


def rescore(files: Predictions, shots: list[str]) -> tuple[dict[str, _Scores], _Scores]:
    """The errors of each shot, and those of the mean field.

    The files lack the training samples, so the mean field and the typical sizes are these shots'.
    """
    targets = files.targets
    total, count = np.zeros((len(targets), *files.grid)), np.zeros(files.grid)
    moving: dict[str, list[float]] = {}
    for truth, fluid in _truths(files, shots):
        total, count = total + truth * fluid, count + fluid
        for name, size in sizes(targets, truth, fluid, {}).items():
            if size:
                moving.setdefault(name, []).append(size)
    files.typical = {name: float(np.median(own)) for name, own in moving.items()}
    mean_field, errors, baselines = total / count.clip(min=1), {}, {}
    for shot, (truth, fluid) in zip(shots, _truths(files, shots), strict=True):
        predicted = np.array([files.read(shot, f"{name}_hat") for name in targets])
        errors[shot] = relative_errors(targets, predicted, truth, fluid, files.typical)
        baselines[shot] = relative_errors(targets, mean_field, truth, fluid, files.typical)
    return errors, _mean_scores(baselines) if len(shots) > 1 else {}


def summary_row(split: str, errors: Mapping[str, _Scores], baselines: _Scores) -> _Scores:
    """The split's mean scores, under the names that `infer` gives them."""
    parts = ((HEADLINE, _mean_scores(errors)), (HEADLINE_BASELINE, baselines))
    return {
        name.replace(HEADLINE, f"{stem}_{split}", 1): value
        for stem, own in parts
        for name, value in own.items()
    }


def _truths(files: Predictions, shots: list[str]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Each shot's targets, and its fluid cells."""
    with closing(files):
        for shot in shots:
            truth = np.array([files.read(shot, name) for name in files.targets], np.float64)
            fluid = files.read(shot, "SDF") > 0 if files.is_masked else np.ones(files.grid, bool)
            yield truth, fluid


def _mean_scores(by_shot: Mapping[str, _Scores]) -> _Scores:
    known: dict[str, list[float]] = {}
    for scores in by_shot.values():
        for name, value in scores.items():
            if not np.isnan(value):
                known.setdefault(name, []).append(value)
    return {name: float(np.mean(values)) for name, values in known.items()}
