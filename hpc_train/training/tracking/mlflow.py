"""The training's side of MLflow: it starts the sender, a process that reads the run's own files.

MLflow is never imported here. Its start-up, its retries and its locks then cost the training
nothing, and its telemetry can be turned off without touching the user's own use of it.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hpc_train.training.hooks import View
from hpc_train.training.tracker import Tracker
from hpc_train.util.errors import describe
from hpc_train.util.extras import require

_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    # NFS shows other hosts' writes only in a file that is opened anew.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}
_DEFAULTS = {
    "MLFLOW_ALLOW_FILE_STORE": "true",  # Without it, MLflow refuses a user's URI of a folder.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # The sender tries again by itself.
}
_AFTER_A_WARNING = 2.0  # Seconds to wait for a store that has already failed.


class MLflow(Tracker):
    def __init__(self, run: Path, fixed: Iterable[str]) -> None:
        """`fixed` names the options that cannot change when the run resumes."""
        super().__init__()
        require("mlflow", "The option mlflow", "mlflow")
        self._arguments = [str(run), *fixed]
        self._sender: subprocess.Popen[str] | None = None
        self._listener = threading.Thread(target=self._listen, daemon=True)

    def on_start(self, view: View) -> None:
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", f"{__package__}.mlflow_sender", *self._arguments]
        try:
            self._sender = subprocess.Popen(
                command,
                env=_DEFAULTS | dict(os.environ) | _SETTINGS,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                errors="replace",
                start_new_session=True,  # So that Ctrl-C does not reach it.
            )
            self._listener.start()
        except (OSError, RuntimeError) as error:
            self._warn(describe(error))

    def finish(self, seconds: float) -> None:
        if self._sender and self._sender.stdin and self._listener.is_alive():
            # The line ends it even if a forked process, such as a loader's, holds the pipe open.
            with suppress(OSError, ValueError), self._sender.stdin as pipe:
                pipe.write("\n")
            self._listener.join(min(seconds, _AFTER_A_WARNING) if self.has_warned else seconds)
            if self._listener.is_alive():
                self._warn(f"it was still busy {seconds:.0f} s after the run's end")

    def _listen(self) -> None:
        """The sender prints nothing but the causes of its failures."""
        assert self._sender and self._sender.stdout
        with self._sender.stdout as lines:
            for line in lines:
                self._warn(line.strip())
        if status := self._sender.wait():
            self._warn(f"its process ended with status {status}")

    def _warn(self, cause: str) -> None:
        self.warn_once(
            f"MLflow's record of this run may be incomplete ({cause.rstrip('.')}). The training "
            "is not affected. Repeat its command later to send what is missing."
        )
