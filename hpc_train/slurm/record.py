"""`slurm/jobs.json`: the Slurm jobs that work on a run."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.runfiles.stored import from_stored, to_stored, write_record
from hpc_train.slurm import queue
from hpc_train.slurm.queue import clusters_in, sbatch
from hpc_train.slurm.script import script_path
from hpc_train.util.atomic import check_format, make_folder


@dataclass
class Record:
    jobs: dict[str, str] = field(default_factory=dict)  # The current job by role, such as "train".
    requeues: int = 0
    progress: list[int] = field(default_factory=list)  # Steps and epochs done when last queued.
    stopped: bool = False  # Whether `hpc-train stop` has ended the jobs.
    note: str = ""  # Why an unfinished run was not queued again.
    cluster: str = ""  # The one that has all the jobs. Empty where that is not known.
    folder: str = ""  # The folder that the jobs work on. A copy of it has no jobs.

    @classmethod
    def read(cls, paths: RunPaths) -> Self:
        """An empty record if the file is missing or damaged, or was copied with its folder."""
        try:
            content = json.loads(paths.slurm_jobs.read_bytes())
            check_format(content.pop("format_version"), paths.slurm_jobs)
            if "cluster" not in content:
                content["cluster"] = _cluster_of_scripts(paths)
            record = from_stored(cls, content, paths.slurm_jobs)
            # Only the inodes are compared, since two mounts of a file system differ in device.
            is_copy = os.path.isdir(record.folder) and (
                os.stat(record.folder).st_ino != paths.root.stat().st_ino
            )
            return cls() if is_copy else record
        except (OSError, ValueError, KeyError, TypeError):
            return cls()

    def write(self, paths: RunPaths) -> None:
        make_folder(paths.slurm)
        write_record(paths.slurm_jobs, to_stored(self) | {"folder": str(paths.root)})

    def submit(
        self, paths: RunPaths, role: str, after: str | None = None, flags: Sequence[str] = ()
    ) -> str:
        """Queue the folder's script for `role` on the jobs' cluster, and record the new job."""
        script = script_path(paths, role)
        self.jobs[role], self.cluster = sbatch(script, self.cluster, after, flags=flags)
        self.write(paths)
        return self.jobs[role]

    def queued(self) -> dict[str, queue.QueuedJob]:
        return queue.look_up(self.jobs.values(), self.cluster)

    def cancel(self, *, only_pending: bool = False) -> None:
        queue.cancel(list(self.jobs.values()), self.cluster, only_pending=only_pending)


def _cluster_of_scripts(paths: RunPaths) -> str:
    """The cluster that the batch scripts name, for an old record that does not store it."""
    of_study = RunPaths(paths.root.parent).slurm.glob("members.sbatch")
    scripts = [*paths.slurm.glob("*.sbatch"), *of_study]
    named = clusters_in(scripts[0].read_text()) if scripts else ""
    return named or os.environ.get("SBATCH_CLUSTERS", "")


def progress(paths: RunPaths) -> list[int]:
    """The steps and epochs done. Epochs count too, since a job may only finish an evaluation."""
    status = read_status(paths.status)
    return [status.get("step", 0), status.get("epochs_done", 0)]
