"""A trace of some steps, for each rank."""

from pathlib import Path

import torch
from torch.profiler import ProfilerActivity

from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.hooks import Hook, View
from hpc_train.util.atomic import atomic_path, make_folder


class Profiler(Hook):
    """Steps count from 1. A segment traces the part of the window that it runs."""

    def __init__(
        self,
        window: tuple[int, int],
        folder: Path,
        clock: PhaseClock,
        comm: Communicator,
        *,
        timeline: bool,
    ) -> None:
        self._first, self._last = window
        self._folder, self._clock, self._comm, self._timeline = folder, clock, comm, timeline
        self._trace: torch.profiler.profile | None = None

    def on_start(self, view: View) -> None:
        if view.position.step >= self._last:
            say(f"Warning: the run is past step {self._last}, so nothing is profiled.")
        self.on_step(view, 0.0)

    def on_step(self, view: View, loss: float) -> None:
        done = view.position.step
        if done >= self._last:
            self._end(done)
        elif done + 1 >= self._first and self._trace is None:
            self._begin(done + 1)

    def on_end(self, view: View) -> None:
        self._end(view.position.step)
        if view.finished and view.position.step < self._first:
            say(f"Warning: the run ended before step {self._first}, so nothing is profiled.")

    def _begin(self, step: int) -> None:
        self._first = step
        make_folder(self._folder)
        if self._timeline:
            self._comm.record_timeline(str(self._folder / f"horovod_timeline_from_{step}.json"))
        on_gpu = [ProfilerActivity.CUDA] if self._clock.device.type == "cuda" else []
        self._trace = torch.profiler.profile(activities=[ProfilerActivity.CPU, *on_gpu])
        self._trace.start()
        self._clock.tracing = True

    def _end(self, step: int) -> None:
        if self._trace is None:
            return
        self._clock.tracing = False
        self._clock.switch(None)
        trace, self._trace = self._trace, None
        trace.stop()
        if self._timeline:
            self._comm.record_timeline(None)
        name = f"trace_rank{self._comm.rank}_steps_{self._first}_{step}.json"
        with atomic_path(self._folder / name) as temporary:
            trace.export_chrome_trace(str(temporary))
        say(f"The traces of steps {self._first} to {step} are in {self._folder}.")
