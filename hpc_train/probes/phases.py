"""Timing work on a device: a timer for users, and a clock for the phases of every step."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


class Timer:
    """Wall time from `start` to `stop`, including CUDA kernels that were queued in between."""

    def __init__(self, device: str | torch.device = "cpu") -> None:
        self._device = torch.device(device)
        self._started: float | None = None
        self._stopped: float | None = None

    def start(self) -> None:
        self._started, self._stopped = self._now(), None

    def stop(self) -> None:
        if self._started is None:
            raise RuntimeError("Timer.stop() was called before start().")
        self._stopped = self._now()

    def elapsed_seconds(self) -> float:
        """The last interval or, while the timer runs, the time so far."""
        if self._started is None:
            raise RuntimeError("The timer was never started.")
        return (self._now() if self._stopped is None else self._stopped) - self._started

    def elapsed_ms(self) -> float:
        return 1000 * self.elapsed_seconds()

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


class PhaseClock:
    """Adds up the time spent in each phase. Phases never overlap.

    On CUDA it records events in the stream and reads them once they are done, so no step waits.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.tracing = False  # Whether phases are also named ranges, for a profiler.
        self._profiler_range = ExitStack()
        self._marks: deque[tuple[str | None, Any]] = deque()
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def switch(self, phase: str | None) -> None:
        """End the current phase and begin `phase`. Time under None is not counted."""
        self._profiler_range.close()
        if self.tracing and phase is not None:
            if self.device.type == "cuda":
                # Unlike pushed ranges, these may end on the thread that runs the backward pass.
                nvtx = torch.cuda.nvtx
                self._profiler_range.callback(nvtx.range_end, nvtx.range_start(phase))
            self._profiler_range.enter_context(torch.profiler.record_function(phase))
        if self.device.type == "cuda":
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self.device))
            self._marks.append((phase, event))
        else:
            self._marks.append((phase, time.perf_counter()))
        self._add_finished_phases()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.switch(name)
        try:
            yield
        finally:
            self.switch(None)

    def totals(self) -> dict[str, float]:
        """Seconds per phase since the last `reset`."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
            self._add_finished_phases()
        return dict(self._seconds)

    def reset(self, seconds: dict[str, float] | None = None) -> None:
        self._marks.clear()
        self._seconds = defaultdict(float, seconds or {})

    def _add_finished_phases(self) -> None:
        on_cuda = self.device.type == "cuda"
        while len(self._marks) > 1 and (not on_cuda or self._marks[1][1].query()):
            (phase, start), (_, end) = self._marks.popleft(), self._marks[0]
            if phase is not None:
                self._seconds[phase] += start.elapsed_time(end) / 1000 if on_cuda else end - start
