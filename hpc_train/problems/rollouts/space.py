"""`Space`: all that differs between trajectories on a grid and on a mesh."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hpc_train.datasets.resplit import Splits
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.times import Times
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.options import RolloutOptions
from hpc_train.util.netcdf import Attribute
from hpc_train.util.quantities import Quantity

if TYPE_CHECKING:
    from hpc_train.datasets.loader import Batch
    from hpc_train.datasets.shared_reading import ShotReading
    from hpc_train.problems.rollouts.contents import Contents
    from hpc_train.problems.rollouts.model import StepModel
    from hpc_train.problems.rollouts.scaling import StateScaling
    from hpc_train.problems.rollouts.trajectories import Trajectory
    from hpc_train.training.checkpoint import Checkpoint

Case = dict[str, Array]  # What a model needs of a trajectory besides its frames.
LIVE = "live"  # Every case has this entry: see `Space.live`.


class Space(ABC):
    """An open set of trajectories. It is pickled for the processes that stream the data.

    Its encoding is what it has measured on the training shots, such as the scaling of its inputs.
    `case`, `make_model` and `contents` need that, so `measure` or `restore` comes first.
    """

    options: RolloutOptions  # With the values that follow from the data.
    splits: Splits  # As the set's folders have them: under "" if there are none.
    targets: tuple[str, ...]  # The channels of a state.
    quantities: Sequence[Quantity]
    is_anchored = False  # As its model is.

    # Reading.

    @abstractmethod
    def times(self, shot: Shot) -> Times: ...

    @abstractmethod
    def live(self, shot: Shot) -> Array:
        """Where a channel has a value, on `(channel, *places)`, or on `(1, *places)` for all."""

    @abstractmethod
    def frames(self, shot: Shot, first: int, count: int, stride: int = 1) -> Array:
        """On `(time, channel, *places)`, in physical units, and 0 where they are not live."""

    @abstractmethod
    def inputs(self, shot: Shot) -> Iterable[Array]:
        """All else that is read of the shot, for its checksum. It refuses faulty values."""

    @abstractmethod
    def close(self) -> None:
        """Close any open files. They open again when they are needed."""

    # The encoding.

    @abstractmethod
    def measure(self, training: Sequence[Trajectory], reading: ShotReading) -> None:
        """All ranks call it, and must find the same bits."""

    @abstractmethod
    def restore(self, saved: Checkpoint) -> None: ...

    @abstractmethod
    def can_restore(self, saved: Checkpoint) -> bool:
        """For `init_from`: whether another run of this kind had these inputs and targets."""

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """The entries of a checkpoint that `restore` reads."""

    # Samples, the model and its answers.

    @abstractmethod
    def case(self, shot: Shot) -> Case:
        """For all the shot's places. It must have `LIVE`."""

    def input_warnings(self, shot: Shot) -> Iterator[str]:
        """A sentence for each of the shot's inputs that is unlike those in training."""
        return iter(())

    def training_sample(
        self, case: Case, frames: Array, scaling: StateScaling, random: np.random.Generator
    ) -> tuple[Case, Array]:
        """A window of scaled frames as training sees it: some places of it, or its mirror image."""
        return case, frames

    @staticmethod
    def collate(samples: list[dict[str, Array]]) -> Batch:
        """Join samples into a batch. Places that only fill a sample must not be live."""
        import torch  # `check` and `submit` do without it.

        return {n: torch.from_numpy(np.stack([own[n] for own in samples])) for n in samples[0]}

    @abstractmethod
    def make_model(self, scaling: StateScaling) -> StepModel: ...

    @abstractmethod
    def contents(self) -> Contents: ...

    def miss_scales(self, shot: Shot, values: Mapping[str, Array]) -> dict[str, Array]:
        """From predicted fields and series: the scale of each series that gets an interval."""
        return {}

    # For the log and the result files.

    @abstractmethod
    def describe(self) -> str:
        """Such as "SDF, Re -> u, v on 64 x 128 cells"."""

    def describe_model(self) -> str:
        return self.options.model_name

    def describe_augmentation(self) -> Iterator[str]:
        return iter(())

    def attributes(self) -> Mapping[str, Attribute]:
        return {}
