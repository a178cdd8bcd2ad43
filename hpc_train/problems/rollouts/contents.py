"""`Contents`: how a prediction file holds the places of a state, and what is measured there."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.grids import Array
from hpc_train.runfiles.prediction_writer import Schema


class Contents(ABC):
    """States come in physical units, on `(..., channel, *places)`."""

    series_names: Sequence[str] = ()  # Numbers of each frame, such as Cd.
    series_scores: Sequence[str] = ()  # What `score_series` gives.
    wavenumbers: Array = np.zeros(0)  # Of `spectra`. It is empty where there are none.

    @abstractmethod
    def schema(self, shots: Sequence[Shot]) -> Schema:
        """For a file of these shots, with the variables that `constants` gives."""

    @abstractmethod
    def add_state(
        self, schema: Schema, suffix: str, kinds: Iterable[str], *, over_time: bool
    ) -> None:
        """A field for each target and kind, whose name is the target's, `suffix` and the kind."""

    @abstractmethod
    def constants(self, shot: Shot) -> dict[str, Array]:
        """Such as the SDF, the points and the parameters."""

    @abstractmethod
    def by_target(self, shot: Shot, states: Array) -> dict[str, Array]:
        """Each target on its own places, with any leading axes of `states`."""

    def reference_time(self, shot: Shot) -> float | None:
        """The reference length over the reference speed, which gives a Strouhal number."""
        return None

    def series(self, shot: Shot, states: Array) -> dict[str, Array]:
        """For states on `(time, channel, *places)`: each of `series_names`, on `(time,)`."""
        return {}

    def score_series(
        self, truth: Mapping[str, Array], prediction: Mapping[str, Array]
    ) -> dict[str, float]:
        """From a whole rollout's series. The truth's are shorter if the rollout outlasts it."""
        return {}

    def spectra(self, states: Array) -> Array:
        """The energy on `(channel, wavenumber)`, summed over the leading axis of time."""
        return np.zeros((states.shape[1], 0))
