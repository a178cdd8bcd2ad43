"""Writing TensorBoard's event files in a thread. A resumed run logs no step twice.

torch's SummaryWriter would block the training when its queue is full, and prints a traceback when
a write fails.
"""

import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.metadata import PLUGIN_NAME as HPARAMS
from tensorboard.summary.writer.record_writer import RecordWriter

from hpc_train.util.atomic import atomic_path

MOST_WAITING = 100_000  # Events. It bounds the memory while the disk does not answer.


class EventFile:
    """One segment's file in `folder`. The segment starts at `step`."""

    def __init__(self, folder: Path, step: int, on_error: Callable[[Exception], None]) -> None:
        self._folder = folder
        self._on_error = on_error
        self._step = step
        self._written: set[str] = set()  # The tags that are already logged at `_step`.
        self._waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    def add(self, summary: Any, step: int) -> None:
        """`summary` holds one value."""
        if self._waiting.qsize() >= MOST_WAITING:
            raise TimeoutError("the disk does not answer")
        self._waiting.put(Event(wall_time=time.time(), step=step, summary=summary))

    def close(self, seconds: float) -> bool:
        """Return whether the thread has ended within that time."""
        self._waiting.put(None)
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _write_all(self) -> None:
        try:
            self._folder.mkdir(exist_ok=True)
            for path in self._folder.glob("events.out.tfevents.*"):
                self._drop_outdated_events(path)
                # Readers take the files in the order of their names, which start with the second.
                time.sleep(1.0 if f".{int(time.time()):010}." in path.name else 0)
            name = f"events.out.tfevents.{int(time.time()):010}.{socket.gethostname()}"
            # Unbuffered, or a kill would leave a gap before the checkpoint.
            with (self._folder / f"{name}.{os.getpid()}").open("wb", buffering=0) as file:
                writer = RecordWriter(file)
                first = Event(wall_time=time.time(), file_version="brain.Event:2")
                writer.write(first.SerializeToString())
                while (event := self._waiting.get()) is not None:
                    if self._is_new(event):
                        writer.write(event.SerializeToString())
        except Exception as error:
            self._on_error(error)

    def _is_new(self, event: Any) -> bool:
        if event.step != self._step:
            self._step, self._written = event.step, set()
        tag = event.summary.value[0].tag
        is_new = tag not in self._written
        self._written.add(tag)
        return is_new

    def _drop_outdated_events(self, path: Path) -> None:
        """Drop the events after the checkpoint, and the earlier segment's hyperparameters.

        TensorBoard shows the first hyperparameters that it finds, even if the budget has grown.
        """
        records, kept = list(RawEventFileLoader(str(path)).Load()), []
        for record in records:
            event = Event.FromString(record)
            plugins = {value.metadata.plugin_data.plugin_name for value in event.summary.value}
            if event.step <= self._step and HPARAMS not in plugins:
                kept.append(record)
                if event.step == self._step:
                    self._written |= {value.tag for value in event.summary.value}
        if len(kept) < len(records):
            with atomic_path(path.with_name("kept")) as temporary, temporary.open("wb") as file:
                for record in kept:
                    RecordWriter(file).write(record)
            path.with_name("kept").replace(path)  # A stray "tfevents" file would be read too.
