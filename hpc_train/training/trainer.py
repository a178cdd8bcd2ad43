"""The trainer: its life cycle, and the one training loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.world import abort
from hpc_train.training.evaluation import Evaluator
from hpc_train.training.hooks import Observation
from hpc_train.training.notifier import Notifier, StopAndSaveSync
from hpc_train.training.run_folder import RunFolder
from hpc_train.training.saving import Saver
from hpc_train.training.state import TrainingState
from hpc_train.training.updates import Updater
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.float32 import float32_precision
from hpc_train.util.stall_guard import stall_guard


@dataclass(frozen=True)
class Parts:
    state: TrainingState
    updater: Updater
    sync: StopAndSaveSync
    evaluator: Evaluator
    notifier: Notifier
    saver: Saver
    run_folder: RunFolder
    stall_seconds: float | None
    calibrate: Callable[[], None]  # The error estimate of the best weights on the disk.

    def has_work(self) -> bool:
        return not self.sync.stopped and not self.state.stop_rules.finished()


class Inference(Protocol):
    def run(self) -> dict[str, float]: ...
    def finalize(self, seconds: float | None) -> None: ...


class _BaseTrainer:
    """Runs the training loop over `Parts`. To add a feature, add a part and not a subclass.

    `parts` is None in inference mode, and for a run that had finished before this start.
    Every decision rests on values that are summed over the ranks, so all ranks take the same path.
    """

    def __init__(
        self, comm: Communicator, parts: Parts | None, inference: Inference, *, trains: bool
    ) -> None:
        self._comm = comm
        self._parts = parts
        self._inference = inference
        self._trains = trains
        self._status = "built"  # Then "open", and at last "closed" or "failed".
        self._next_epoch = 0

    @property
    def rank(self) -> int:
        """The number of this process, from 0."""
        return self._comm.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._comm.size

    def initialize(self) -> None:
        """Give all ranks the same weights, open the segment's files and start the clock."""
        if self._status != "built":
            return
        self._status = "open"
        if parts := self._parts:
            parts.state.broadcast_weights()
            parts.sync.start_clock()
            parts.saver.checkpoints.open()
            with self._guarded(parts):
                parts.notifier.notify("on_start")

    def step(self, epoch: int) -> None:
        """Train, validate and test one epoch, counted from this segment's start.

        Once the run has finished or been asked to stop, it does nothing.
        """
        self._require_training()
        if epoch != self._next_epoch:
            raise InputError(
                f"step({epoch}) is out of order: epochs count from this segment's start, so "
                f"step({self._next_epoch}) is next."
            )
        self._next_epoch += 1
        if self._parts and self._parts.has_work():
            with self._guarded(self._parts):
                self._train_epoch(self._parts)
                # Any rank may load the run next, and it cannot read rank 0's unwritten checkpoints.
                if self.size > 1:
                    self._parts.saver.flush()

    def fit(self) -> None:
        """Train until the budget is used or a stop is asked for."""
        self._require_training()
        while self._parts and self._parts.has_work():
            self._next_epoch += 1
            with self._guarded(self._parts):
                self._train_epoch(self._parts)

    def infer(self) -> dict[str, float]:
        """Write the predictions of a checkpoint, by default the best, and return its scores."""
        if self._status == "open" and self._parts:
            with self._guarded(self._parts):
                self._parts.saver.flush()
        return self._inference.run()

    def finalize(self, seconds: float | None = None) -> None:
        """Complete the files. `seconds` replaces the measured duration in them."""
        # After a failure, what is in memory may be half updated, and the other ranks may be gone.
        if self._status == "open" and (parts := self._parts):
            with self._guarded(parts):
                parts.run_folder.check()
                parts.saver.flush(up_to_now=True)
                # A run that is asked to stop may have only seconds left.
                if parts.state.stop_rules.finished() or not parts.sync.stopped:
                    parts.calibrate()
                    parts.sync.read_clock()
                parts.state.loader.close()
                parts.notifier.end(seconds)
                self._comm.barrier()  # After this, the script may read every rank's file.
            self._release_folder(parts)
            parts.notifier.finish_trackers(is_finished=bool(parts.state.stop_rules.finished()))
        self._status = "closed"
        self._inference.finalize(None if self._trains else seconds)

    def _train_epoch(self, parts: Parts) -> None:
        """Until the epoch ends or the run stops: evaluate, close the epoch, save, take a step.

        Evaluation comes first, since one may still be due when a stopped run resumes.
        """
        parts.run_folder.check()
        parts.updater.end_pass()
        while True:
            self._evaluate(parts)
            record = None
            if parts.state.stop_rules.epoch_is_over():
                record = parts.updater.close_epoch()
                parts.run_folder.check()
                parts.notifier.epoch_done(record)
            parts.saver.save_if_due(closed_epoch=record)
            if record or parts.sync.stopped:
                return
            # The ranks agree on the time, on saving and on stopping in the gradient's allreduce.
            parts.updater.update()
            if parts.sync.stopped:
                return

    def _evaluate(self, parts: Parts) -> None:
        """Run the monitors and validation that are due, unless the epoch has just been closed."""
        state = parts.state
        while not state.at.is_scored and any(due := parts.evaluator.due()):
            (validation, watches), began = due, state.at.seconds
            state.stages.set_training(False)
            for watch in watches:
                parts.notifier.notify("on_observation", parts.evaluator.observe(watch))
            if validation:
                parts.updater.end_pass()  # The loader's workers serve one pass at a time.
                values = parts.evaluator.validate()
                state.stop_rules.observe(state.best_weights.update(state.meters.means("train")))
                parts.notifier.notify("on_observation", Observation(values))
            parts.sync.agree()
            if validation:
                parts.sync.time_validation(began)
            if not state.stop_rules.ended_by():  # Else loop: the final evaluation may be due.
                return

    def _require_training(self) -> None:
        if not self._trains:
            raise InputError("This trainer is in inference mode; call infer().")
        if self._status == "closed":
            raise InputError("This trainer is finalized; build a new one to continue the run.")
        if self._status == "failed":
            raise RunError(
                "This trainer has failed. Build a new one to resume from the checkpoint."
            )
        self.initialize()

    @contextmanager
    def _guarded(self, parts: Parts) -> Iterator[None]:
        """Record an error or a stall in the run folder, and save what can still be saved."""

        def on_stall(error: RunError) -> None:
            # This runs in a second thread, where the NetCDF library is not safe to use.
            self._fail(parts, error, with_results=False)
            abort(error)

        device = parts.state.clock.device
        try:
            # This precision is for the optimiser and scores. Forward and backward set their own.
            with stall_guard(parts.stall_seconds, on_stall), float32_precision(device):
                yield
        except BaseException as error:
            self._fail(parts, error, with_results=True)
            raise

    def _fail(self, parts: Parts, error: BaseException, *, with_results: bool) -> None:
        self._status = "failed"
        with suppress(Exception):  # The first error is the one to report.
            parts.saver.checkpoints.write_alone(with_results=with_results)
        parts.notifier.failure(error)
        self._release_folder(parts)
        parts.notifier.finish_trackers(is_finished=False)

    def _release_folder(self, parts: Parts) -> None:
        parts.saver.checkpoints.close()
        parts.run_folder.leave()
