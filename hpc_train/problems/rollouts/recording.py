"""Writing a rollout, or the truth beside it, to a prediction file, with what lasts of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.times import step_unit
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.contents import Contents
from hpc_train.problems.rollouts.lasting import TimeStatistics
from hpc_train.problems.rollouts.scaling import StateScaling
from hpc_train.runfiles.names import BLOWN_UP
from hpc_train.runfiles.prediction_writer import RESERVED_NAMES, PredictionFile, Schema, Variable
from hpc_train.util.errors import InputError
from hpc_train.util.quantities import Quantity

TRUE, PREDICTED = "", "_hat"  # The kinds of a variable.
_PREFIX = {TRUE: "", PREDICTED: "predicted "}
TIME_OFFSET = "time_offset"
_OWN_NAMES = {"time", "wavenumber", "frequency", "strouhal", TIME_OFFSET, "frame_count", BLOWN_UP}


def derived_names(targets: Sequence[str]) -> set[str]:
    """The names that a prediction file gives to what it derives from the targets."""
    stems = {*_OWN_NAMES, *(name + end for name in targets for end in ("_mean", "_rms"))}
    return stems | {name + PREDICTED for name in (*stems, *targets)}


def add_time_offset(schema: Schema, units: str) -> None:
    described = {"long_name": "what to add to time", "units": step_unit(units) or "unknown"}
    schema.fields[TIME_OFFSET] = Variable({}, described, True)


@dataclass(frozen=True)
class Recording:
    """What all rollouts of one file share."""

    contents: Contents
    scaling: StateScaling
    targets: Sequence[str]
    quantities: Sequence[Quantity]
    time_step: float  # Between two predicted frames.

    def require_free_names(self) -> None:
        taken = derived_names(self.targets) | {*RESERVED_NAMES, *self.contents.series_names}
        for name in sorted(taken & {*self.targets, *self.contents.schema([]).fields}):
            raise InputError(
                f"The name {name} is taken in a prediction file. Give it another with --rename "
                f"{name}=NEW, and use that in --inputs or --targets."
            )

    def schema(
        self, shots: Sequence[Shot], kinds: Sequence[str], times: Array, time_units: str
    ) -> Schema:
        contents, pairs = self.contents, zip(self.targets, self.scaling.needs_double(), strict=True)
        precise = [name + end for name, is_so in pairs if is_so for end in ("", "_mean")]
        schema = contents.schema(shots)
        schema = replace(schema, precise=[*schema.precise, *precise])
        schema.add_axis("time", times, long_name="time", units=time_units or "unknown")
        contents.add_state(schema, "", kinds, over_time=True)
        for suffix in ("_mean", "_rms"):
            contents.add_state(schema, suffix, kinds, over_time=False)
        schema.add_numbers(contents.series_names, kinds, over_time=True)
        schema.add_numbers(("frequency", "strouhal"), kinds)
        if len(numbers := contents.wavenumbers):
            text = "wavenumber, in radians per unit of length"
            schema.add_axis("wavenumber", numbers, long_name=text, units="unknown")
            for own, kind in ((own, kind) for own in self.quantities for kind in kinds):
                text = f"{_PREFIX[kind]}energy of {own.name} by wavenumber, mean over time"
                schema.fields[f"spectrum_{own.name}{kind}"] = Variable(
                    {"wavenumber": len(numbers)}, {"long_name": text, "units": "unknown"}, True
                )
        return schema


class Recorder:
    """Takes one trajectory's states of one kind, in order."""

    def __init__(
        self, recording: Recording, file: PredictionFile, shot: Shot, live: Array, kind: str
    ) -> None:
        self._of, self._file, self._shot, self._live, self._kind = recording, file, shot, live, kind
        self.statistics = TimeStatistics(live, (len(recording.targets), *live.shape[1:]))
        self._energy = np.zeros((len(recording.targets), len(recording.contents.wavenumbers)))
        self._series: list[dict[str, Array]] = []

    def add(self, states: Array, physical: Array | None = None) -> None:
        """`physical` are the same frames as they are stored, where that is known."""
        contents, first = self._of.contents, self.statistics.frames
        if physical is None:
            physical = self._of.scaling.restored(states, self._live)
        self._series.append(contents.series(self._shot, physical))
        for name, own in (contents.by_target(self._shot, physical) | self._series[-1]).items():
            self._file.write_frames(name + self._kind, first, own)
        self._energy += contents.spectra(physical)
        self.statistics.add(states)

    def series(self) -> dict[str, Array]:
        names = self._series[0] if self._series else {}
        return {name: np.concatenate([own[name] for own in self._series]) for name in names}

    def spectra(self) -> Array:
        """On `(quantity, wavenumber)`."""
        sums = [self._energy[list(own.columns)].sum(0) for own in self._of.quantities]
        return np.asarray(np.array(sums) / self.statistics.frames)

    def summary(self) -> dict[str, Array | float]:
        """The variables of what lasts, by their names in the file. It needs at least one frame."""
        of, statistics = self._of, self.statistics
        scales = np.reshape(of.scaling.scales, (-1, *[1] * (self._live.ndim - 1)))
        fields = {
            "_mean": of.scaling.restored(statistics.mean(), self._live),
            "_rms": statistics.rms() * scales,
        }
        values: dict[str, Array | float] = {
            name + suffix: own
            for suffix, state in fields.items()
            for name, own in of.contents.by_target(self._shot, state).items()
        }
        values["frequency"] = frequency = statistics.frequency() / of.time_step
        values["strouhal"] = frequency * (of.contents.reference_time(self._shot) or math.nan)
        if len(of.contents.wavenumbers):
            names = (f"spectrum_{own.name}" for own in of.quantities)
            values |= dict(zip(names, self.spectra(), strict=True))
        return {name + self._kind: own for name, own in values.items()}
