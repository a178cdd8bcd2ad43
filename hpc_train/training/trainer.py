"""The trainer that users hold: its life cycle, around the loop and the inference pass."""

from typing import Protocol

from hpc_train.distributed.communicator import Communicator
from hpc_train.errors import InputError
from hpc_train.training.loop import Loop
from hpc_train.training.parts import Parts


class Inference(Protocol):
    def run(self) -> dict[str, float]: ...
    def finalize(self, seconds: float | None) -> None: ...


class _BaseTrainer:
    """Drives built parts; a feature is a part handed to it, never a subclass.

    `parts` is None in inference mode, and for a run that had finished before this start.
    """

    def __init__(
        self, comm: Communicator, parts: Parts | None, inference: Inference, *, trains: bool
    ) -> None:
        self._comm = comm
        self._loop = None if parts is None else Loop(comm, parts)
        self._inference = inference
        self._trains = trains
        self._stage = "built"
        self._epochs_asked = 0

    @property
    def rank(self) -> int:
        return self._comm.rank

    @property
    def size(self) -> int:
        return self._comm.size

    def initialize(self) -> None:
        """Give all ranks the same weights, open the segment's files and start the clock."""
        if self._stage == "built":
            self._stage = "open"
            if self._loop:
                self._loop.start()

    def step(self, epoch: int) -> None:
        """Train, validate and test one epoch, counted from this segment's start.

        Once the run has finished or been asked to stop, it does nothing.
        """
        self._require_training()
        if epoch != self._epochs_asked:
            raise InputError(
                f"step({epoch}) is out of order: epochs count from this segment's start, so "
                f"step({self._epochs_asked}) is next."
            )
        self._epochs_asked += 1
        if self._loop and self._loop.has_work():
            self._loop.run_epoch()
            # The script may now load the run on any rank, and only rank 0 holds checkpoints.
            if self.size > 1:
                self._loop.flush()

    def fit(self) -> None:
        """Train until the budget is used or a stop is asked for."""
        self._require_training()
        while self._loop and self._loop.has_work():
            self._epochs_asked += 1
            self._loop.run_epoch()

    def infer(self) -> dict[str, float]:
        """Write the predictions of a checkpoint, by default the best, and return its scores."""
        if self._stage == "open" and self._loop:
            self._loop.flush()
        return self._inference.run()

    def finalize(self, seconds: float | None = None) -> None:
        """Complete the files. `seconds` replaces the measured duration in them."""
        if self._stage == "open" and self._loop:
            self._loop.end(seconds)
        self._stage = "closed"
        self._inference.finalize(None if self._trains else seconds)

    def _require_training(self) -> None:
        if not self._trains:
            raise InputError("This trainer is in inference mode; call infer().")
        if self._stage == "closed":
            raise InputError("This trainer is finalized; build a new one to continue the run.")
        self.initialize()
