"""A timer that counts a device's queued work."""

import time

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
