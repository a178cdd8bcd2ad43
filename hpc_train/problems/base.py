"""`Problem`: one kind of data, such as steady flow on grids, and all that is particular to it.

No code outside `problems/` depends on the kind. A new kind is a folder with a subclass of
`Problem`, and one line in `registry.py`.

Commands such as `submit` and `report` use a problem without importing torch, so a subclass imports
what needs torch inside its methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from hpc_train.problems.options import ArgumentOptions, ProblemOptions
from hpc_train.runfiles.calibration import NOVELTY
from hpc_train.util.errors import InputError

if TYPE_CHECKING:
    from hpc_train.problems.predictor import Predictor
    from hpc_train.problems.setup import Setup, SetupContext
    from hpc_train.runfiles.run import Run
    from hpc_train.training.checkpoint import Checkpoint
    from hpc_train.util.plotting.sections import Section

OptionsT = TypeVar("OptionsT", bound=ProblemOptions)


@dataclass(frozen=True)
class CheckRequest:
    """What the `check` command asks for beyond the problem's options."""

    workers: int  # The number of processes that read the files.
    batch_size: int  # For an estimate of the memory.
    unlabelled: bool = False  # Training samples may lack their targets.
    plot: Path | None = None  # Where to draw a few samples.


@dataclass(frozen=True)
class DataPreview:
    """What a quick look at a data set shows, before a job is queued or a study is started."""

    splits: Collection[str] | None = None  # None if only building the task would tell.
    digest: str = ""  # A fingerprint that tells this set from another.
    memory_bytes: int = 0  # Of the whole set.
    options: Mapping[str, Any] = field(default_factory=dict)  # Values that follow from the data.


class Problem(ABC, Generic[OptionsT]):
    """A stateless description of a kind. A subclass needs only the abstract methods."""

    name: ClassVar[str]  # As registered, and as checkpoints and result files store it.
    title: ClassVar[str]  # For messages, as in "the flow task".
    # The options that it takes. Those that only other kinds take are refused.
    option_group: ClassVar[type[ProblemOptions]] = ArgumentOptions
    # Whether lower is better for every metric of its task, and not just for the losses.
    records_only_errors: ClassVar[bool] = False
    ensemble_refusal: ClassVar[str] = ""  # Why several runs' predictions have no sound mean.
    # The estimated error is proportional to each signal to its power. See `problems/trust`.
    signal_powers: ClassVar[Mapping[str, float]] = {NOVELTY: 1.0}

    # The data set.

    @abstractmethod
    def recognises(self, options: OptionsT) -> bool:
        """Whether a new run with these options is of this kind. It must be quick, and not raise."""

    @abstractmethod
    def check(self, options: OptionsT, request: CheckRequest) -> None:
        """Read the whole set and describe it. Raise `InputError` if it has faults."""

    def draw_samples(self, options: OptionsT, picture: Path, captions: Sequence[str]) -> None:
        """Draw a few samples as training sees them, without reading the whole set."""
        raise InputError(f"{self.title} cannot draw its samples. Leave --plot out.")

    def preview(self, options: OptionsT, earlier_run: Path | None = None) -> DataPreview:
        """Look quickly, and refuse an unusable set. `earlier_run` is a run that trained on it."""
        return DataPreview()

    def require_data(self, options: OptionsT) -> None:
        """Refuse to queue a run that resumes, if its data are gone."""

    # The options.

    def run_name(self, options: OptionsT) -> str:
        """The name of what is trained, such as the model's, for the default run folder."""
        return self.name

    def defaults(self, options: OptionsT) -> dict[str, Any]:
        """Values for options that the user has not set, where this kind has better ones.

        `lr` and `weight_decay` cannot be among them, since their defaults follow the optimiser.
        """
        return {}

    def refuse_conflicts(self, options: OptionsT) -> None:
        """Raise `InputError` for options of its own that cannot work together."""

    def unused_options(self, options: OptionsT) -> Iterator[tuple[str, str]]:
        """Each option that has no effect, with the reason. A user who has set one is warned."""
        return iter(())

    def check_arguments(self, options: OptionsT) -> None:
        """Validate options such as `loss_args`, before a search starts any trial."""

    # The task (the model and its losses). Every rank calls these two, and they write nothing.

    @abstractmethod
    def for_training(
        self, options: OptionsT, saved: Checkpoint | None, context: SetupContext
    ) -> Setup:
        """The task of a new run, or of the run that resumes from `saved`."""

    @abstractmethod
    def for_inference(
        self, options: OptionsT, saved: Checkpoint, context: SetupContext, splits: tuple[str, ...]
    ) -> Setup:
        """The task that scores `saved` on `splits`, which `setup.wanted_splits` interprets."""

    # The trained model, in one process.

    def predictor(self, options: OptionsT, saved: Checkpoint, context: SetupContext) -> Predictor:
        """For `predict`, `export`, `embed` and `load_surrogate`.

        The default builds the task, and so reads the data set, and uses `Task.predict_targets`.
        """
        return self.for_inference(options, saved, context, ()).predictor(saved, context.device)

    # Tables and the report.

    def headline(self, options: OptionsT) -> tuple[str, ...]:
        """The metrics in a study's table, its score last. If empty, the task's metric is used."""
        return ()

    def report_sections(self, run: Run) -> list[Section]:
        """The sections of the report that only this kind has. It must work without torch."""
        return []
