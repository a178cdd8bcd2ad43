"""A hook that logs to another program, such as TensorBoard. `tracking` has those that exist."""

import threading

from hpc_train.distributed.console import say
from hpc_train.training.hooks import Hook

# The longest waits for a tracker's last writes, in seconds. A stop or a failure is in more haste.
WAIT_WHEN_FINISHED, WAIT_OTHERWISE = 30.0, 5.0


class Tracker(Hook):
    """For rank 0. It writes in the background, so its events only hand work over."""

    def __init__(self) -> None:
        self._warned = threading.Lock()

    def finish(self, seconds: float) -> None:
        """Wait this long at most for the last writes. The run's own files are complete by then."""
        raise NotImplementedError

    @property
    def has_warned(self) -> bool:
        return self._warned.locked()

    def warn_once(self, text: str) -> None:
        if self._warned.acquire(blocking=False):
            say(f"Warning: {text}")
