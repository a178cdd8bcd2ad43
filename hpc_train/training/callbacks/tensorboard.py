"""Logging to TensorBoard. A resumed run logs no step twice."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml

from hpc_train.runfiles.headline import meaning_of
from hpc_train.training.callbacks.events import is_sampled
from hpc_train.training.hooks import Hook, Observation, View
from hpc_train.util.atomic import atomic_path
from hpc_train.util.extras import require

_EVERY_STEPS = 10


class TensorBoard(Hook):
    """For rank 0."""

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        require("tensorboard", "The option tensorboard", "tensorboard")
        self._folder = folder
        self._config = config
        self._step = -1
        self._written: set[str] = set()  # The tags that are already logged at `_step`.
        self._writer: Any = None

    def on_start(self, view: View) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._step = view.position.step
        for path in self._folder.glob("events.out.tfevents.*"):
            self._drop_later_events(path)
            # Readers take the files in the order of their names, which start with the second.
            time.sleep(1.0 if f".{int(time.time()):010}." in path.name else 0)
        self._writer = SummaryWriter(str(self._folder), flush_secs=10)
        if self._is_new("configuration/text_summary", view):
            text = yaml.safe_dump(dict(self._config), sort_keys=False, allow_unicode=True)
            code = "".join(f"    {line}\n" for line in text.splitlines())  # A Markdown code block.
            self._writer.add_text("configuration", code, view.position.step)

    def on_step(self, view: View, loss: float) -> None:
        at = view.position
        if at.step % _EVERY_STEPS == 0 or is_sampled(at.step):
            values = {"loss": loss, "learning_rate": at.rate, "gradient_norm": at.gradient_norm}
            self._scalars(view, {f"step/{name}": value for name, value in values.items()})

    def on_observation(self, view: View, observation: Observation) -> None:
        self._scalars(view, observation.values)
        for name, path in observation.figures.items():
            from matplotlib.image import imread

            if self._is_new(name, view):
                self._writer.add_image(name, imread(path)[..., :3], self._step, dataformats="HWC")

    def on_epoch(self, view: View) -> None:
        at, metrics = view.position, view.epochs[-1].metrics
        self._scalars(view, {k: v for k, v in metrics.items() if "_train" in k or "balance_" in k})
        self._scalars(view, {"epoch": view.epochs[-1].epoch, "stage": at.stage})

    def histograms(self, view: View) -> Observation:
        for name, weight in view.task.model.named_parameters():
            for tag, values in ((f"weights/{name}", weight), (f"gradients/{name}", weight.grad)):
                if values is not None and values.isfinite().all() and self._is_new(tag, view):
                    real = torch.view_as_real(values) if values.is_complex() else values
                    self._writer.add_histogram(tag, real, self._step, bins=64)
        return Observation()

    def on_save(self, view: View) -> None:
        self._writer.flush()  # Or a kill would leave a gap before the checkpoint.

    def on_end(self, view: View) -> None:
        self._writer.close()

    def on_failure(self, view: View, error: BaseException) -> None:
        self._writer.close()

    def _scalars(self, view: View, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            if not self._is_new(tag, view):
                continue
            if meaning := meaning_of(tag):
                self._add_described(tag, value, meaning)
            else:
                self._writer.add_scalar(tag, value, self._step)

    def _add_described(self, tag: str, value: float, meaning: str) -> None:
        """torch's `add_scalar` takes no description."""
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.plugins.scalar.metadata import create_summary_metadata

        metadata = create_summary_metadata(f"{tag} ({meaning})", f"The {meaning}.")
        point = Summary.Value(tag=tag, simple_value=value, metadata=metadata)
        self._writer.file_writer.add_summary(Summary(value=[point]), self._step)

    def _is_new(self, tag: str, view: View) -> bool:
        if view.position.step != self._step:
            self._step, self._written = view.position.step, set()
        is_new = tag not in self._written
        self._written.add(tag)
        return is_new

    def _drop_later_events(self, path: Path) -> None:
        """Drop the events after the checkpoint. Readers other than TensorBoard would show them."""
        from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        records = [(raw, Event.FromString(raw)) for raw in RawEventFileLoader(str(path)).Load()]
        for _, event in records:
            if event.step == self._step:
                self._written |= {value.tag for value in event.summary.value}
        if any(event.step > self._step for _, event in records):
            with atomic_path(path.with_name("kept")) as temporary, temporary.open("wb") as file:
                for raw in (raw for raw, event in records if event.step <= self._step):
                    RecordWriter(file).write(raw)
            path.with_name("kept").replace(path)  # A stray "tfevents" file would be read too.
