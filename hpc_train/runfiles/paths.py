"""The names of everything in a run folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

SPLITS = ("train", "validation", "test")


def default_run_dir(model_name: str, run_number: int | None, ranks: int) -> Path:
    """For a user's network, given as `package.module:Name`, the folder is called `Name`."""
    parent = "runs" if run_number is None else f"torch_model_MPI{ranks}"
    return Path(parent, model_name.rpartition(":")[2]).absolute()


class _InRun:
    """An attribute of `RunPaths` that gives the path of this name in the run's folder."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, paths: "RunPaths", owner: type) -> Path:
        return paths.root / self._name


@dataclass(frozen=True)
class RunPaths:
    root: Path

    config = _InRun("config.yaml")
    status = _InRun("status.json")
    checkpoints = _InRun("checkpoints")
    calibration = _InRun("calibration")
    inference = _InRun("inference")
    study = _InRun("study.json")  # Only a study has it. Its runs are in subfolders.
    lock = _InRun("run.lock")
    stop = _InRun("stop.json")
    slurm = _InRun("slurm")
    slurm_jobs = _InRun("slurm/jobs.json")
    events = _InRun("events.jsonl")
    curves = _InRun("curves.png")
    figures = _InRun("figures")
    inferencer = _InRun("inferencer")
    tensorboard = _InRun("tensorboard")
    mlflow = _InRun("mlflow.json")
    profile = _InRun("profile")

    @classmethod
    def containing(cls, folder: Path) -> "RunPaths":
        """The run, given its folder, its `checkpoints`, or `rank{r}` in it.

        The published AMR-Net keeps each rank's weights in `rank{r}`, and its scripts name that
        folder. Here all ranks share the checkpoints, so it does not exist.
        """
        if cls(folder).checkpoints.is_dir() or cls(folder).has_published_weights():
            return cls(folder)
        inner = folder.name == "checkpoints" or (
            re.fullmatch(r"rank\d+", folder.name) and cls(folder.parent).checkpoints.is_dir()
        )
        return cls(folder.parent if inner else folder)

    def has_published_weights(self) -> bool:
        """Whether the folder holds state files that the published AMR-Net code has saved."""
        return any(self.root.glob("model_[0-9]*_[0-9][0-9][0-9]*.pt"))

    def result(self, rank: int, segment: int) -> Path:
        return self.root / f"flow_cnn_result_rank{rank}_rst{segment:03}.h5"

    def log(self, segment: int) -> Path:
        return self.root / f"log_rst{segment:03}.txt"

    def results(self) -> dict[int, dict[int, Path]]:
        """The result files by segment, then by rank, both ascending."""
        found: dict[int, dict[int, Path]] = {}
        for path in self.root.glob("flow_cnn_result_*.h5"):
            if match := re.fullmatch(r"flow_cnn_result_rank(\d+)_rst(\d+)\.h5", path.name):
                found.setdefault(int(match[2]), {})[int(match[1])] = path
        return {segment: dict(sorted(found[segment].items())) for segment in sorted(found)}

    def last_segment(self) -> int:
        """The highest segment that has left a file, or -1."""
        # The names are searched as one text, since each segment may have a thousand ranks' files.
        names = "/".join([*os.listdir(self.root), ""]) if self.root.is_dir() else ""
        return max(map(int, set(re.findall(r"_rst(\d+)\.(?:h5|txt)/", names))), default=-1)


@dataclass(frozen=True)
class InferencePaths:
    """The outputs of scoring the weights of one epoch."""

    folder: Path
    epoch: int

    @classmethod
    def found_in(cls, folder: Path) -> list["InferencePaths"]:
        """The inferences in `folder`, sorted by epoch."""
        names = (re.fullmatch(r"inference_(\d+)\.h5", p.name) for p in folder.glob("inference_*"))
        return [cls(folder, epoch) for epoch in sorted(int(name[1]) for name in names if name)]

    @property
    def summary(self) -> Path:
        return self.folder / f"inference_{self.epoch:03}.h5"

    @property
    def log(self) -> Path:
        return self.folder / f"log_inference_{self.epoch:03}.txt"

    def predictions(self, split: str, rank: int) -> Path:
        return self.folder / f"predictions_{split}_rank{rank}_{self.epoch:03}.h5"

    def all_predictions(self, split: str) -> list[Path]:
        return sorted(self.folder.glob(f"predictions_{split}_rank*_{self.epoch:03}.h5"))
