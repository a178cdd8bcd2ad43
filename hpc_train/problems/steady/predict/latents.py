"""For `embed`: one pass that reads each sample's latent features, errors and parameters."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress

import numpy as np
import torch

from hpc_train.datasets.files import Fault
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.resplit import Splits
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.distributed.console import progress
from hpc_train.geometry.grids import Array
from hpc_train.models.latent import choose_layer, reading_latents
from hpc_train.problems.latents import Column
from hpc_train.problems.steady.inference_shots import choose_shots, warn_of_trained_shots
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.other_grid import RegriddedSurrogate
from hpc_train.problems.steady.scoring import layout_errors
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.runfiles.headline import REL_L2, rel_l2_errors, rel_l2_misleads
from hpc_train.runfiles.names import HEADLINE, attributes_of
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError
from hpc_train.util.quantities import relative_errors

_TAKEN_NAMES = ("sample", "shot", "split", "feature", "features", "component", "tsne_axis", "tsne")
_LONGEST_NAME = 60


class FlowLatents:
    """Building it reads one shot of each split, so that names are known before the long pass."""

    def __init__(
        self,
        model: Surrogate,
        training: TrainingRange,
        saved: Checkpoint,
        splits: Sequence[str],
        layer: str | None,
    ) -> None:
        self.data_dir = training.options.data_dir

        def wanted(shots: Splits) -> Splits:
            if absent := next((split for split in splits if split not in shots), None):
                raise InputError(
                    f"{self.data_dir} has no {absent} samples, only {', '.join(shots)}."
                )
            return {split: own for split, own in shots.items() if split in splits or not splits}

        chosen = choose_shots(training.options, saved, wanted)
        layout, shots, other = chosen.layout, chosen.shots, chosen.other_grid
        warn_of_trained_shots(saved, layout, shots, {})
        self._network, self._layout, self._device = model.network, layout, model.input_unit.device
        self._model = RegriddedSurrogate(model, other, layout) if other else model
        self._shots = [shot for own in shots.values() for shot in own]
        self.shots = [shot.name for shot in self._shots]
        self.splits = [split for split, own in shots.items() for _ in own]
        # For one vector the two errors are equal, and scripts expect rel_l2 in the picture's name.
        self.error_name = HEADLINE if rel_l2_misleads(layout.targets) else REL_L2
        self.columns: dict[str, Column] = {}
        self._typical = training.statistics.typical(layout.targets)
        names = [*layout_errors(layout), REL_L2, *(f"{REL_L2}_{n}" for n in layout.targets)]
        self._errors = {n: self._column(n, attributes_of(n)["long_name"]) for n in names}
        self._solids = self._column("solid_fraction", "solid fraction") if layout.masked else None
        self._parameters: dict[str, Array] = {}
        self._variables: set[str] = set()  # Those parameters that are stored as variables.
        with closing(Reader(layout)) as reader:
            for shot in (own[0] for own in shots.values()):
                with reader.opened(shot) as file:
                    sample = reader.sample(file, shot)
                    others = file.other_names(layout.given + layout.targets)
                    numbers = self._numbers(file, shot, sample, others)
                self._variables |= numbers.keys() & others
                for name in numbers:
                    if name not in self._parameters:
                        self._parameters[name] = self._column(name, name)
        given = self._tensor(sample["given"])
        with torch.no_grad():
            self.layer = choose_layer(model.network, layer, layout.dim, lambda: self._model(given))

    @torch.no_grad()
    def measure(self) -> Array:
        layout, count = self._layout, len(self._shots)
        finest, features = layout.levels - 1, np.empty((count, 0), np.float32)
        with (
            closing(Reader(layout)) as reader,
            reading_latents(self._network, self.layer, layout.dim) as latent,
            progress("Embedding") as show,
        ):
            for row, shot in enumerate(self._shots):
                with reader.opened(shot) as file:
                    sample = reader.sample(file, shot)
                    numbers = self._numbers(file, shot, sample, self._variables)
                for name, values in self._parameters.items():
                    values[row] = numbers.get(name, np.nan)
                if self._solids is not None:
                    self._solids[row] = 1 - sample[f"fluid{finest}"].mean()
                predicted = self._model(self._tensor(sample["given"]))[0].cpu().numpy()
                if reader.has_flow:
                    for name, error in self._errors_of(predicted, sample).items():
                        self._errors[name][row] = error
                vector = latent().cpu().numpy()
                if not row:
                    features = np.empty((count, len(vector)), np.float32)
                if len(vector) != features.shape[1] or not np.isfinite(vector).all():
                    raise InputError(
                        f"{shot}: the output of {self.layer} is not finite, or not of the other "
                        "samples' size. Choose another --layer or --load_nth_state_file."
                    )
                features[row] = vector
                show((row + 1) / count, "")
        return features

    def _errors_of(self, predicted: Array, sample: Mapping[str, Array]) -> dict[str, float]:
        layout, finest = self._layout, self._layout.levels - 1
        targets, fluid = layout.targets, layout.fluid_cells(sample)
        fields = zip(targets, sample[f"targets{finest}"], strict=True)
        truth = np.array([layout.restored(name, field, fluid) for name, field in fields])
        errors = relative_errors(targets, predicted, truth, fluid, self._typical, layout.numbers)
        return errors | rel_l2_errors(targets, predicted * fluid, truth)

    def _numbers(
        self, file: ShotFile, shot: Shot, sample: Mapping[str, Array], variables: Iterable[str]
    ) -> dict[str, float]:
        """Inputs that are constant in the fluid, and variables and attributes of one number."""
        layout, numbers = self._layout, {}
        fluid = layout.fluid_cells(sample)
        for name, field in zip(layout.given, sample["given"], strict=True):
            if name != SDF and (values := field[fluid]).min() == values.max():
                numbers[name] = float(values[0]) + layout.offset(name)
        for name in (*variables, *layout.numbers):
            with suppress(Fault):  # Text, or a gap.
                if (number := file.parameter(name, shot)) is not None:
                    numbers.setdefault(name, number)
        for name, stored in file.file.attributes().items():
            value = np.asarray(stored)
            if value.size == 1 and value.dtype.kind in "fiub" and name != "format_version":
                numbers.setdefault(name, float(value.item()))
        return numbers

    def _column(self, name: str, long_name: str) -> Array:
        """A new column, under a name that is free and that suits NetCDF and file names."""
        key = re.sub(r"\W", "_", name)[:_LONGEST_NAME]
        while not key or key in (*_TAKEN_NAMES, *self.columns) or key.startswith(("pca", "_")):
            key = f"parameter_{key}"
        self.columns[key] = Column(long_name, np.full(len(self._shots), np.nan))
        return self.columns[key].values

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array)[None].to(self._device)
