"""The logs by which chained AMR-Net scripts find their next `run_number`.

Those scripts count the files `log_rst*.txt` in the working folder. So a segment gets one there
only once it has finished, and the job after a kill or a stop repeats the unfinished segment.
"""

from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.training.hooks import Hook, View
from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import RunError


class ChainLog(Hook):
    """For rank 0 of a start with an explicit `run_number`."""

    def __init__(self, paths: RunPaths) -> None:
        self._paths = paths
        self._working_folder = Path.cwd()

    def on_end(self, view: View) -> None:
        if view.finished:
            self.write_up_to(view.position.segment)

    def write_up_to(self, last_finished: int) -> None:
        """Write the logs that the working folder lacks. A file that is there is left alone."""
        for segment in self._paths.results():
            full_log = self._paths.log(segment)
            path = self._working_folder / full_log.name
            if segment > last_finished or path.exists():
                continue
            try:
                write_atomic(path, f"Segment {segment} is over. Its log is {full_log}\n")
            except RunError as error:
                say(f"Warning: {error} A script that counts these logs will repeat this segment.")
                return
