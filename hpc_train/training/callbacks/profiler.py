"""A trace of some steps, for each rank."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity

from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.hooks import Hook, View
from hpc_train.util.atomic import atomic_path, make_folder


@dataclass
class Profiler(Hook):
    """Traces the steps `first` to `last`, counted from 1, as far as this segment runs them."""

    first: int
    last: int
    folder: Path
    clock: PhaseClock
    comm: Communicator
    timeline: bool  # Whether to record Horovod's timeline too.
    _trace: "torch.profiler.profile | None" = None

    def on_start(self, view: View) -> None:
        if view.position.step >= self.last:
            say(f"Warning: the run is past step {self.last}, so nothing is profiled.")
        self.on_step(view, 0.0)

    def on_step(self, view: View, loss: float) -> None:
        done = view.position.step
        if done >= self.last:
            self._end(done)
        elif done + 1 >= self.first and self._trace is None:
            self._begin(done + 1)

    def on_end(self, view: View) -> None:
        self._end(view.position.step)
        if view.finished and view.position.step < self.first:
            say(f"Warning: the run ended before step {self.first}, so nothing is profiled.")

    def _begin(self, step: int) -> None:
        self.first = step
        make_folder(self.folder)
        if self.timeline:
            self.comm.record_timeline(str(self.folder / f"horovod_timeline_from_{step}.json"))
        on_gpu = [ProfilerActivity.CUDA] if self.clock.device.type == "cuda" else []
        self._trace = torch.profiler.profile(activities=[ProfilerActivity.CPU, *on_gpu])
        self._trace.start()
        self.clock.tracing = True

    def _end(self, step: int) -> None:
        if self._trace is None:
            return
        self.clock.tracing = False
        self.clock.switch(None)
        trace, self._trace = self._trace, None
        trace.stop()
        if self.timeline:
            self.comm.record_timeline(None)
        name = f"trace_rank{self.comm.rank}_steps_{self.first}_{step}.json"
        with atomic_path(self.folder / name) as temporary:
            trace.export_chrome_trace(str(temporary))
        say(f"The traces of steps {self.first} to {step} are in {self.folder}.")
