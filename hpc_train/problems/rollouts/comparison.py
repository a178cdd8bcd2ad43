"""Scoring one rollout against its truth: step by step, as a whole, and by what lasts."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.errors import Errors, Moments
from hpc_train.problems.rollouts.lasting import frequency_error, relative_by_quantity
from hpc_train.problems.rollouts.recording import Recorder, Recording
from hpc_train.runfiles.headline import REL_L2
from hpc_train.runfiles.names import HEADLINE

# The ends of the scores' names: of the model, of the last given frame held still, and of the mean
# of the true frames.
_FORECASTS = ("", "_persistence", "_time_mean")
BY_STEP = [f"{n}{end}_by_step" for n in (REL_L2, HEADLINE, "vrmse") for end in _FORECASTS]


def score_names(of: Recording) -> list[str]:
    """Those of one number per rollout, with the place of the split in a split's mean."""
    return [
        *(f"{name}{end}_{{split}}" for name in (REL_L2, HEADLINE, "vrmse") for end in _FORECASTS),
        *(f"{REL_L2}_{{split}}_{name}" for name in of.targets),
        *(f"{HEADLINE}_{{split}}_{own.name}" for own in of.quantities),
        *(f"{name}_error_{{split}}" for name in ("time_mean", "rms", "frequency")),
        *(["spectrum_error_{split}"] if len(of.contents.wavenumbers) else []),
        *(f"{name}_{{split}}" for name in of.contents.series_scores),
    ]


class Comparison:
    def __init__(self, of: Recording, live: Array, last_given: Array, true_mean: Array) -> None:
        self._of, self._live = of, _flat(live[None])[0]
        self._errors = Errors(of.quantities, of.scaling, self._live)
        self._counts = self._live.sum(1)
        self._baselines = (_flat(last_given[None]), _flat(true_mean[None]))
        self._frames = 0
        self._squares = torch.zeros(len(_FORECASTS), len(of.targets), dtype=torch.float64)
        self._moments = torch.zeros(2, len(of.targets), dtype=torch.float64)
        self._vrmse = torch.zeros(len(_FORECASTS), dtype=torch.float64)

    def add(self, states: Array, true_states: Array) -> dict[str, Array]:
        """Takes the next scaled frames, and gives their scores by the names in `BY_STEP`."""
        errors, truth = self._errors, _flat(true_states)
        forecasts = (_flat(states), *self._baselines)
        squares = torch.stack([errors.mean_square(own - truth, self._counts) for own in forecasts])
        moments = errors.moments(truth, self._live, self._counts)
        vrmse = errors.vrmse(squares, moments)
        self._frames += len(truth)
        self._squares += squares.sum(1)
        self._moments += torch.stack(moments).sum(1)
        self._vrmse += vrmse.sum(1)
        rel_l2 = errors.rel_l2(squares, moments, self._counts)
        rows = torch.cat([rel_l2, errors.relative(squares, moments).mean(2), vrmse])
        return dict(zip(BY_STEP, rows.numpy(), strict=True))

    def scores(self, truth: Recorder, prediction: Recorder) -> list[float]:
        """In the order of `score_names`."""
        errors, squares = self._errors, self._squares / self._frames
        moments = Moments(*(self._moments / self._frames))
        each = errors.relative(squares, moments)
        by_frames = [
            errors.rel_l2(squares, moments, self._counts),
            each.mean(1),
            self._vrmse / self._frames,
            errors.rel_l2_by_target(squares[0], moments),
            each[0],
        ]
        series = self._of.contents.score_series(truth.series(), prediction.series())
        return [
            *torch.cat(by_frames).tolist(),
            *self._lasting_errors(truth, prediction),
            *(series.get(name, math.nan) for name in self._of.contents.series_scores),
        ]

    def _lasting_errors(self, truth: Recorder, prediction: Recorder) -> Sequence[float]:
        true, own, errors = truth.statistics, prediction.statistics, self._errors
        true_mean = _flat(true.mean()[None])
        squares = errors.mean_square(_flat(own.mean()[None]) - true_mean, self._counts)
        moments = errors.moments(true_mean, self._live, self._counts)
        found = [
            errors.relative(squares, moments).mean().item(),
            relative_by_quantity(self._of.quantities, true.rms(), own.rms()),
            frequency_error(true.frequency(), own.frequency()),
        ]
        if len(self._of.contents.wavenumbers):
            sums = [
                np.abs(a).sum(1) for a in (prediction.spectra() - truth.spectra(), truth.spectra())
            ]
            shares = [error / size for error, size in zip(*sums, strict=True) if size]
            found.append(float(np.mean(shares)) if shares else math.nan)
        return found


def _flat(states: Array) -> Tensor:
    """On `(time, channel, place)`, as float64."""
    return torch.from_numpy(states.astype(float)).flatten(2)
