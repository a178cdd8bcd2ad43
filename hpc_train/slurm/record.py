"""`slurm/jobs.json`: the Slurm jobs that work on a run."""

import json
import os
from dataclasses import dataclass, field

from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.runfiles.stored import from_stored, to_stored, write_record
from hpc_train.slurm.sbatch import clusters_in
from hpc_train.util.atomic import check_format, make_folder


@dataclass
class Record:
    jobs: dict[str, str] = field(default_factory=dict)  # The current job of each stage.
    requeues: int = 0
    progress: list[int] = field(default_factory=list)  # When the job was last queued.
    stopped: bool = False  # By `hpc-train stop`.
    note: str = ""  # Why an unfinished run was not queued again.
    cluster: str = ""  # Of all the jobs. Empty where that is not known.
    folder: str = ""  # That they work on. A copy of that folder has no jobs.

    @classmethod
    def read(cls, paths: RunPaths) -> "Record":
        path = paths.slurm / "jobs.json"
        try:
            content = json.loads(path.read_bytes())
            check_format(content.pop("format_version"), path)
            if "cluster" not in content:
                content["cluster"] = _cluster_of_scripts(paths)
            record = from_stored(cls, content, path)
            # By inode: two mounts of one file system differ in their device numbers.
            is_copy = os.path.isdir(record.folder) and (
                os.stat(record.folder).st_ino != paths.root.stat().st_ino
            )
            return cls() if is_copy else record
        except (OSError, ValueError, KeyError, TypeError):
            return cls()

    def write(self, paths: RunPaths) -> None:
        make_folder(paths.slurm)
        write_record(paths.slurm / "jobs.json", to_stored(self) | {"folder": str(paths.root)})


def _cluster_of_scripts(paths: RunPaths) -> str:
    """For a record from a release that did not note the cluster."""
    of_study = RunPaths(paths.root.parent).slurm.glob("members.sbatch")
    scripts = [*paths.slurm.glob("*.sbatch"), *of_study]
    named = clusters_in(scripts[0].read_text()) if scripts else ""
    return named or os.environ.get("SBATCH_CLUSTERS", "")


def progress(paths: RunPaths) -> list[int]:
    """Grows with each step, and with an evaluation that no step follows."""
    status = read_status(paths.status)
    return [status.get("step", 0), status.get("epochs_done", 0)]
