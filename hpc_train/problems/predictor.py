"""`Predictor`: a trained model as a function from named inputs to named targets.

`predict`, `export`, `embed` and `load_surrogate` use a run only through this class. A kind of
problem restores the predictor of one run, and `Predictor.join` makes an ensemble of several.
It assumes no shapes and no file formats. `ArrayPredictor` adds what inputs of fixed shapes share.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import nn

from hpc_train.datasets.loader import Batch
from hpc_train.geometry.canvas import Pose
from hpc_train.geometry.grids import Array
from hpc_train.problems.latents import LatentReader
from hpc_train.problems.trust.estimate import Trust
from hpc_train.runfiles.ensemble import Ensemble, mean_and_spread
from hpc_train.runfiles.names import HEADLINE
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute


@dataclass(frozen=True)
class Weights:
    """Where one model's weights come from. It does not hold the tensors."""

    run: Path
    checkpoint: Path
    model_name: str
    epoch: int  # The number by which outputs are named.
    step: int


@dataclass(frozen=True)
class PredictRequest:
    """The arguments of the `predict` command. The kind of problem interprets both paths."""

    source: Path
    out: Path
    values: Mapping[str, float]  # Scalar inputs, from --set.
    reynolds: float | None
    pose: Pose
    refine: bool
    parameters: Path | None = None  # These three are as for `import`.
    reference: str | None = None
    walls: str | None = None
    start: int | str | None = None  # These two are as for `infer`. A start may also be "end".
    steps: int | None = None
    swept: tuple[str, ...] = ()  # If it is one of a sweep: the inputs that vary, and "--angle".
    grid: tuple[int, ...] | None = None  # The cells of the answer, on (z,) y, x.

    def flags(self) -> list[str]:
        """The names of the flags that the user gave and that only some kinds of problem take."""
        names = ("reynolds", "refine", "parameters", "reference", "walls", "steps", "grid")
        others = {"set": self.values} | {name: getattr(self, name) for name in names}
        others["start"] = self.start is not None
        return [*(flag for flag, value in others.items() if value), *self.pose.given()]


class PredictJob(Protocol):
    """A request that has passed its checks. Nothing has been written yet."""

    sources: list[Path]  # The files or folders that it reads,
    outputs: list[Path]  # and those that it will write; after `run`, those that it wrote.

    def run(self, attributes: Mapping[str, Attribute]) -> list[str]:
        """Predict and write. Returns a message for each part of the work that failed."""


@dataclass(frozen=True)
class ExportPlan:
    # Makes plausible inputs for a batch size. They serve to trace the model and check the file.
    example: Callable[[int], Batch]
    spreads: Mapping[str, float]  # Each target's standard deviation, to scale the check's errors.
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # Whether the file takes one tensor with the inputs along axis 1, and gives the targets in the
    # same way. Otherwise each has a tensor of its own.
    stacked: bool = False
    # For a file that takes one sample of any size, and no batch: the name of the free first axis of
    # each input and target, or "" if it has none. `example` then gives other sizes for each number.
    free_axes: Mapping[str, str] | None = None
    expected: Callable[[Batch], Batch] | None = None  # To check against, if not the traced model.
    numbers: tuple[str, ...] = ()  # If `stacked`: the targets of one number, in their own tensor.
    spread_name: str = "standard deviation"  # What `spreads` are, for messages.


@dataclass(frozen=True)
class Assessment:
    """How far a run can be trusted on one case, which need not be solved."""

    estimated_error: float  # Of the case's `rel_error`. NaN for a run without a calibration.
    features: Array  # A vector in which the distance between two cases is meaningful.
    signals: Mapping[str, float]  # What the estimate is made from, by name.
    warnings: Sequence[str]  # What is unfamiliar.
    sketch: Array = field(default_factory=lambda: np.zeros(0))  # Of the prediction; see `sketch`.
    distribution: Array = field(default_factory=lambda: np.zeros(0))  # Also of the prediction.


@dataclass(frozen=True)
class Placement:
    """A row of coordinates in a shape's file is at `row @ matrix.T + offset` for the run."""

    matrix: Array
    offset: Array
    values: Mapping[str, float]  # Those that were given, and any that follow from the angle.
    reference: str | None
    warnings: Sequence[str]  # Of values that the shape contradicts.
    shape_inputs: tuple[str, ...]  # The inputs that followed from the shape in training.
    varied: Sequence[str]  # Of chord, angle, x, y and z: those whose effect the model has learnt.


class Predictor(ABC):
    """Inputs to targets in physical units, from one run or an ensemble."""

    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    # Maps a dict of tensors to a dict of the targets, whose shapes may differ from call to call.
    # An ensemble's model gives `{target}_std` too.
    model: nn.Module
    predict_flags: ClassVar[tuple[str, ...]] = ("set",)  # The `PredictRequest.flags` it accepts.
    positional_input: str | None = None  # The input that `surrogate(x)` passes without a name.
    domain = ""  # Follows the names of inputs and targets in messages, as in " on 8 x 8 cells".
    public_attributes: Mapping[str, Any] = {}  # Extra attributes for the user's surrogate object.

    def __init__(self, saved: Checkpoint, model_name: str, device: torch.device) -> None:
        self.device = device
        run = saved.path.parent.parent
        self.weights = [Weights(run, saved.path, model_name, saved.epoch, saved.position.step)]
        self.ensemble: Ensemble | None = None
        self.trust = Trust()  # `load_run` replaces it, once the predictor is built.

    @abstractmethod
    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """For `load_surrogate`: check a user's inputs, and give the targets by name."""

    def frames(self, inputs: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """For `load_surrogate`: as a call, but one frame of a rollout at a time."""
        raise InputError(
            f"{self.weights[0].run} predicts no frames in time. Call the model itself."
        )

    @abstractmethod
    def plan_predict(self, request: PredictRequest) -> PredictJob:
        """For `predict`: check the input and the output's format. The job reads and writes them."""

    def assess(self, source: Path, values: Mapping[str, float]) -> Assessment:
        """Of a prepared case, a shape file or a stored shot.

        `values` are the case's parameters. Those that are no input of the model are ignored.
        """
        raise InputError(f"{self.weights[0].run} cannot estimate its error on a new case.")

    def placement(
        self, source: Path, pose: Pose, values: Mapping[str, float], reference: str | None = None
    ) -> Placement:
        """How `predict` places a shape file, for these values of --set and --reference."""
        raise self._no_shape_gradients()

    def loads_of_shape(
        self,
        faces: torch.Tensor,
        values: Mapping[str, float | torch.Tensor],
        reference: str | None = None,
        like: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        """What `predict` gives for a shape, with gradients by `faces` and by `values`.

        `faces` are segments or triangles on (face, corner, axis), in the run's coordinates. They
        may all be ordered either way round, and large ones are split. `reference` is the text of
        --reference. Loads and scalar targets have no axis; wall values are at `face_centres`.

        An optimiser should pass the faces that it started from as `like`. The wall is then split
        as that one is, so the results have no small jumps as it moves.
        """
        raise self._no_shape_gradients()

    def _no_shape_gradients(self) -> InputError:
        return InputError(
            f"{self.weights[0].run} gives no gradients by a shape. Those need a run on steady "
            "meshes: import the solver's cases without --grid, and train on that data set."
        )

    def fix_mesh(self, case: Path) -> None:
        """For `export --case`: the file will be for this case's mesh."""
        raise InputError("--case is for a run on mesh trajectories. Leave it out.")

    def use_grid(self, grid: Sequence[int], subject: str) -> None:
        """For `export` and `load_surrogate`: work on these cells. `subject` names the argument."""
        raise InputError(f"{subject} is for a run on steady flow on grids. Leave it out.")

    def plan_export(self) -> ExportPlan:
        """For `export`: make `model` ready for tracing, and describe the file."""
        raise InputError(f"{self.weights[0].model_name} cannot be exported. Use load_surrogate.")

    def latent_reader(self, splits: Sequence[str], layer: str | None) -> LatentReader:
        """For `embed`: the samples of `splits` in the run's data set, or of all if it is empty."""
        raise InputError(f"embed needs a flow model on a grid, which {self.weights[0].run} is not.")

    def join(self, others: Sequence["Predictor"], ensemble: Ensemble) -> None:
        """Become the ensemble of this run and the others."""
        scales = {name: ensemble.scales[name] for name in self.targets}
        self.model = _EnsembleModel([self.model, *(other.model for other in others)], scales).eval()
        self.weights += [weights for other in others for weights in other.weights]
        self.ensemble = ensemble
        error = ensemble.scores.get(f"{HEADLINE}_validation")
        self.trust = self.trust.joined([other.trust for other in others], error)

    def load_weights(self, model: nn.Module, saved: Checkpoint) -> None:
        """Load the weights of `saved` into `model`, freeze it, and move it to the device."""
        try:
            model.load_state_dict(saved.weights)
        except RuntimeError as error:
            raise InputError(
                f"{saved.path} does not fit {self.weights[0].model_name} as it is now. Restore the "
                f"network's code as it was in training. {' '.join(str(error).split())[:400]}"
            ) from None
        model.to(self.device).eval().requires_grad_(False)


class _EnsembleModel(nn.Module):
    """Gives the members' mean, and their standard deviation times each target's scale."""

    def __init__(self, members: Sequence[nn.Module], scales: Mapping[str, float]) -> None:
        super().__init__()
        self.members, self._scales = nn.ModuleList(members), scales

    def forward(self, batch: Batch) -> Batch:
        outputs = [member(batch) for member in self.members]
        means, deviations = {}, {}
        for name, scale in self._scales.items():
            means[name], spread = mean_and_spread(torch.stack([out[name] for out in outputs]))
            deviations[f"{name}_std"] = scale * spread
        return means | deviations
