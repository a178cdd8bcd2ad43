"""How a prediction file holds rollouts on a grid, and their energy spectra."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
from scipy import fft

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.grids import TrajectoryReader
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, Periodic
from hpc_train.problems.rollouts.contents import Contents
from hpc_train.problems.rollouts.recording import derived_names
from hpc_train.runfiles.prediction_writer import Schema


class GridContents(Contents):
    def __init__(self, reader: TrajectoryReader, frame: Frame, parameters: Sequence[str]) -> None:
        self._reader, self._layout, self._frame = reader, reader.layout, frame
        # A parameter such as a forcing's `frequency` gets another name than the flow's own.
        taken = derived_names(reader.layout.targets)
        self._parameters = {f"{name}_input" if name in taken else name: name for name in parameters}
        self._spectrum = EnergySpectrum(reader.layout.grid, frame.spacing, reader.layout.periodic)
        self.wavenumbers = self._spectrum.wavenumbers

    def schema(self, shots: Sequence[Shot]) -> Schema:
        schema = Schema(self._frame)
        schema.add_fields([SDF] if self._layout.masked else [], [""], self._layout.grid)
        schema.add_numbers(self._parameters, [""])
        return schema

    def add_state(
        self, schema: Schema, suffix: str, kinds: Iterable[str], *, over_time: bool
    ) -> None:
        names = [name + suffix for name in self._layout.targets]
        schema.add_fields(names, kinds, self._layout.grid, over_time=over_time)

    def constants(self, shot: Shot) -> dict[str, Array]:
        given, fluid = self._reader.constants(shot)
        fields = dict(zip(self._layout.given, given, strict=True))
        numbers = {key: fields[name][fluid].mean() for key, name in self._parameters.items()}
        return numbers | ({SDF: fields[SDF]} if self._layout.masked else {})

    def by_target(self, shot: Shot, states: Array) -> dict[str, Array]:
        fields = np.moveaxis(states, -1 - self._layout.dim, 0)
        return dict(zip(self._layout.targets, fields, strict=True))

    def reference_time(self, shot: Shot) -> float | None:
        reference = self._reader.reference(shot)
        return reference[0] / reference[1] if reference else None

    def spectra(self, states: Array) -> Array:
        return self._spectrum(states)


class EnergySpectrum:
    """Half the mean square of a field's departure from its mean, in shells of the wavenumber.

    An axis that does not wrap gets a Hann window. The shells are as wide as the lowest wavenumber
    of the shortest side, and end at the highest that every axis resolves.
    """

    def __init__(self, grid: tuple[int, ...], spacing: Sequence[float], periodic: Periodic) -> None:
        self._axes = tuple(range(-len(grid), 0))
        wraps = zip(grid, periodic or (False,) * len(grid), strict=True)
        windows = [np.ones(n) if own or n == 1 else np.hanning(n + 1)[:-1] for n, own in wraps]
        window = reduce(np.multiply.outer, windows)
        self._window = window / np.sqrt(np.square(window).mean())
        numbers = [fft.fftfreq(n, step) for n, step in zip(grid, spacing, strict=True)]
        width = max(own[1] for own in numbers)
        numbers[-1] = fft.rfftfreq(grid[-1], spacing[-1])
        lengths = np.sqrt(reduce(np.add.outer, [own**2 for own in numbers]))
        self._shells = np.rint(lengths / width).astype(int).ravel()
        count = max(1, round(0.5 / max(spacing) / width))
        self.wavenumbers = 2 * np.pi * width * np.arange(1, count + 1)
        # The real transform has one of each pair of opposite waves, but for these columns.
        self._halves = np.where(2 * np.arange(len(numbers[-1])) % grid[-1], 1.0, 0.5)

    def __call__(self, states: Array) -> Array:
        """From `(time, channel, *grid)` to `(channel, wavenumber)`, summed over time."""
        departures = (states - states.mean(self._axes, keepdims=True)) * self._window
        waves = fft.rfftn(departures, axes=self._axes, norm="forward")
        energies = (np.square(waves.real) + np.square(waves.imag)).sum(0) * self._halves
        end = len(self.wavenumbers) + 1
        return np.array([np.bincount(self._shells, own.ravel(), end)[1:end] for own in energies])
