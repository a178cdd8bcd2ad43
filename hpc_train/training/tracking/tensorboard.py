"""What a run logs to TensorBoard: curves, figures, histograms, and its row in the table of runs."""

import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import yaml

from hpc_train.runfiles.headline import meaning_of
from hpc_train.training.callbacks.events import is_sampled
from hpc_train.training.hooks import Observation, View
from hpc_train.training.tracker import Tracker
from hpc_train.training.tracking.table import final_scores, hyperparameters
from hpc_train.util.errors import describe
from hpc_train.util.extras import require

_EVERY_STEPS = 10


class TensorBoard(Tracker):
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        super().__init__()
        require("tensorboard", "The option tensorboard", "tensorboard")
        self._folder = folder
        self._config = config
        self._file: Any = None
        self._best_values: Mapping[str, float] = {}  # Those that were logged last.

    def on_start(self, view: View) -> None:
        try:
            from hpc_train.training.tracking.event_file import EventFile

            self._file = EventFile(self._folder, view.position.step, self._give_up)
        except Exception as error:
            self._give_up(error)
        self._log(view, _configuration(self._config))
        self._log_best(view)

    def on_step(self, view: View, loss: float) -> None:
        at = view.position
        if at.step % _EVERY_STEPS == 0 or is_sampled(at.step):
            values = {"loss": loss, "learning_rate": at.rate, "gradient_norm": at.gradient_norm}
            self._log(view, _scalars({f"step/{name}": value for name, value in values.items()}))

    def on_observation(self, view: View, observation: Observation) -> None:
        self._log(view, _scalars(observation.values))
        self._log(view, _images(observation.figures))
        self._log_best(view)

    def on_epoch(self, view: View) -> None:
        record = view.epochs[-1]
        values = {k: v for k, v in record.metrics.items() if "_train" in k or "balance_" in k}
        self._log(view, _scalars(values | {"epoch": record.epoch, "stage": view.position.stage}))

    def histograms(self, view: View) -> Observation:
        self._log(view, _histograms(view.task.model))
        return Observation()

    def on_end(self, view: View) -> None:
        if view.finished:
            self._log(view, _outcome("STATUS_SUCCESS"))

    def on_failure(self, view: View, error: BaseException) -> None:
        self._log(view, _outcome("STATUS_FAILURE"))

    def finish(self, seconds: float) -> None:
        if self._file and not self._file.close(0 if self.has_warned else seconds):
            self._give_up(TimeoutError("the disk does not answer"))

    def _log_best(self, view: View) -> None:
        if view.position.best_values is not self._best_values:
            self._best_values = view.position.best_values
            self._log(view, _scalars(final_scores(self._best_values)))

    def _log(self, view: View, summaries: Iterable[Any]) -> None:
        """`summaries` is a generator, so that an error in making one is caught here too."""
        try:
            for summary in () if self.has_warned else summaries:
                self._file.add(summary, view.position.step)
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.warn_once(
            f"TensorBoard's events cannot be written to {self._folder} ({describe(error)}). The "
            "run goes on without them."
        )


def _configuration(config: Mapping[str, Any]) -> Iterator[Any]:
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from torch.utils.tensorboard.summary import text

    # Without a trial's id, each folder is one row. TensorBoard finds the columns by itself: if we
    # declared them, it would use those of one run for all.
    yield hparams_pb(hyperparameters(config), trial_id="")
    lines = yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True).splitlines()
    yield text("configuration", "".join(f"    {line}\n" for line in lines))  # A Markdown block.


def _outcome(status: str) -> Iterator[Any]:
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams import metadata, plugin_data_pb2

    ending = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
    content = plugin_data_pb2.HParamsPluginData(session_end_info=ending)
    value = Summary.Value(tag=metadata.SESSION_END_INFO_TAG, tensor=metadata.NULL_TENSOR)
    value.metadata.CopyFrom(metadata.create_summary_metadata(content))
    yield Summary(value=[value])


def _scalars(values: Mapping[str, float]) -> Iterator[Any]:
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.scalar.metadata import create_summary_metadata

    for tag, value in values.items():
        point = Summary.Value(tag=tag, simple_value=value)
        if meaning := meaning_of(tag.removeprefix("best/")):
            point.metadata.CopyFrom(
                create_summary_metadata(f"{tag} ({meaning})", f"The {meaning}.")
            )
        yield Summary(value=[point])


def _images(figures: Mapping[str, Path]) -> Iterator[Any]:
    for name, path in figures.items():
        from matplotlib.image import imread
        from torch.utils.tensorboard.summary import image

        yield image(name, imread(path)[..., :3], dataformats="HWC")


def _histograms(model: torch.nn.Module) -> Iterator[Any]:
    from torch.utils.tensorboard.summary import histogram

    for name, weight in model.named_parameters():
        for tag, values in ((f"weights/{name}", weight), (f"gradients/{name}", weight.grad)):
            if values is not None and values.isfinite().all():
                yield histogram(
                    tag, torch.view_as_real(values) if values.is_complex() else values, 64
                )
