"""The data set that a run was trained on. It is only ever read."""

import shutil
from functools import cached_property
from pathlib import Path

from hpc_train.datasets.find_files import MANIFEST, find_files
from hpc_train.datasets.resplit import divided, with_distinct_names
from hpc_train.datasets.shot_file import Shot
from hpc_train.problems.predictor import Weights
from hpc_train.runfiles.campaign import Campaign, is_campaign
from hpc_train.runs.options import parse_options
from hpc_train.training.checkpoint import load_checkpoint
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError


class TrainingData:
    def __init__(self, weights: Weights, folder: Path | None) -> None:
        """`folder` is where the user says that it is now."""
        self.stored = load_checkpoint(weights.checkpoint).options
        self._options = parse_options(self.stored)
        own = self._options.data_dir
        if is_campaign(weights.run.parent):  # It may have been moved, with its data.
            own = Campaign.read(weights.run.parent).data_dir
        self.folder = (folder or own).absolute()
        if not self.folder.is_dir():
            raise InputError(
                f"optimise needs the shapes that the run was trained on, and {self.folder} is not "
                "there. Name that data set with --data_dir."
            )

    @cached_property
    def splits(self) -> dict[str, list[Path]]:
        """As the run divided it."""
        files = find_files(self.folder)
        shots = {split: [Shot(path, path.stem) for path in own] for split, own in files.items()}
        splits = divided(with_distinct_names(shots), set(), self._options)
        if not splits.get("train"):
            raise InputError(f"{self.folder} has no training shots. Name the run's own data set.")
        return {split: [shot.path for shot in own] for split, own in splits.items()}

    def link_to(self, folder: Path) -> None:
        """Make a set of links to the training and validation shots, unless it is there."""
        if folder.is_dir():
            return
        shutil.rmtree(draft := folder.with_name(f".{folder.name}"), ignore_errors=True)
        for split in self.splits.keys() - {"test"}:
            make_folder(draft / split)
            for number, path in enumerate(self.splits[split]):
                (draft / split / f"shot{number:06}{path.suffix}").symlink_to(path)
        if (self.folder / MANIFEST).is_file():
            shutil.copyfile(self.folder / MANIFEST, draft / MANIFEST)
        draft.rename(folder)
