"""Applying `split_seed` and `folds` to any task's splits, by the index of each sample."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpc_train.datasets.loader import Samples
from hpc_train.datasets.options import DataOptions
from hpc_train.datasets.resplit import holding_out, redrawn
from hpc_train.datasets.shot_file import Shot


def sample_name(split: str, index: int) -> str:
    return f"{split}_{index:06}"


class RegroupedSamples:
    """Samples drawn from several splits. Each is named by where it came from."""

    def __init__(self, source: Mapping[str, Samples], chosen: Sequence[Shot]) -> None:
        self._places = [(source[shot.path.name], shot.position) for shot in chosen]
        self.sample_names = [shot.name for shot in chosen]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int, /) -> Any:
        samples, position = self._places[index]
        return samples[position]


def regrouped(splits: Mapping[str, Samples], options: DataOptions) -> Mapping[str, Samples]:
    """The draw depends only on the options and on the sizes of the splits."""
    if options.split_seed is None and options.folds is None:
        return splits
    # Each split stands in for one file that holds many shots.
    drawn = {
        split: [
            Shot(path=Path(split), position=n, name=sample_name(split, n)) for n in range(len(data))
        ]
        for split, data in splits.items()
    }
    if options.split_seed is not None:
        drawn = redrawn(drawn, options.split_seed)
    if options.folds is not None:
        drawn = holding_out(drawn, options.fold or 0, options.folds)
    return {split: RegroupedSamples(splits, chosen) for split, chosen in drawn.items()}
