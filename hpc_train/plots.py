"""The report's plots, for notebooks. Each takes a run's folder and returns a Matplotlib figure.

`split` is by default the first of test, validation and train that has predictions. `sample` is
`best`, `median`, `worst` or a shot's name.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from matplotlib.figure import Figure

from hpc_train.problems.steady.report import error_plots as errors
from hpc_train.problems.steady.report import flow_plots as flows
from hpc_train.problems.steady.report.samples import read_sample
from hpc_train.report import curves, timing
from hpc_train.runfiles.run import Run
from hpc_train.util.plotting.style import house_style

__all__ = ["error_distribution", "fields", "losses", "profiles", "seams", "spectrum", "times"]

_Folder = str | PathLike[str]


def losses(run: _Folder, metric: str | None = None) -> Figure:
    """`metric` by epoch and split, such as `loss` or `vrmse`; by default the run's error."""
    with _opened(run) as own:
        return curves.draw_metric(own, own.metric_named(metric) if metric else own.metric)


def fields(run: _Folder, sample: str = "median", split: str | None = None) -> Figure:
    """Truth, prediction and error of one sample."""
    with _opened(run) as own:
        chosen = read_sample(own.scored_split(split), sample)
        return flows.draw_sample(chosen, flows.shared_scales([chosen]))


def profiles(run: _Folder, sample: str = "median", split: str | None = None) -> Figure:
    """Truth and prediction across the wake of one sample."""
    with _opened(run) as own:
        return flows.draw_profiles(read_sample(own.scored_split(split), sample))


def error_distribution(run: _Folder) -> Figure:
    """The cumulative distribution of the samples' errors, for each split."""
    with _opened(run) as own:
        own.scored_split(None)
        return errors.draw_distribution({name: s.errors for name, s in own.scored.items()})


def spectrum(run: _Folder, split: str | None = None) -> Figure:
    """The energy of the truth and of the error, by wavenumber."""
    with _opened(run) as own:
        return errors.draw_spectrum(errors.survey(own.scored_split(split), own.levels))


def seams(run: _Folder, split: str | None = None) -> Figure:
    """The error's step from cell to cell, with the patches' borders marked."""
    with _opened(run) as own:
        return errors.draw_seams(errors.survey(own.scored_split(split), own.levels))


def times(run: _Folder) -> Figure:
    """Each rank's time, by phase."""
    with _opened(run) as own:
        return timing.draw_ranks(own)


@contextmanager
def _opened(folder: _Folder) -> Iterator[Run]:
    run = Run(Path(folder).expanduser())
    with house_style():
        yield run
    for fault in run.faults:
        warnings.warn(fault, stacklevel=4)
