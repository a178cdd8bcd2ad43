"""What a run knows of its shots, and of those that its weights were trained on before it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpc_train.datasets.resplit import Seen, in_file_order, sparing_trained
from hpc_train.datasets.shot_file import Shot
from hpc_train.distributed.console import say
from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.summary import ShotSummary
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.stored import from_stored, to_stored
from hpc_train.training.checkpoint import Checkpoint, load_checkpoint

ENTRY = "mesh_shots"


@dataclass(frozen=True)
class ShotHistory:
    summaries: dict[str, ShotSummary]  # By `split/name`.
    trained: list[str]  # The checksums of all shots that the weights have been trained on.
    import_options: dict[str, str]  # Those of the set's import, with which new cases are read too.

    @classmethod
    def of(cls, saved: Checkpoint) -> "ShotHistory":
        return from_stored(cls, json.loads(saved.entries[ENTRY]), saved.path)

    @property
    def training(self) -> list[ShotSummary]:
        return [own for key, own in self.summaries.items() if key.startswith("train/")]

    def entry(self) -> dict[str, str]:
        return {ENTRY: json.dumps(to_stored(self))}  # As text, it loads far faster than a dict.

    def regrouped(self, data: MeshSet, others: str | None) -> MeshSet:
        """Each of the run's shots in the split that it had, and any other in the split `others`."""
        by_name = {(k.partition("/")[2], own.checksum): k for k, own in self.summaries.items()}
        by_values = {own.checksum: key for key, own in self.summaries.items()}

        def split_of(shot: Shot) -> str | None:
            checksum = data.summaries[shot].checksum
            key = by_name.get((shot.name, checksum)) or by_values.get(checksum)
            return key.partition("/")[0] if key else others

        splits = {split: [s for s in data.shots if split_of(s) == split] for split in SPLITS}
        return replace(data, splits=in_file_order(splits))


def mesh_sources(sources: Sequence[str]) -> list[Checkpoint]:
    """The mesh runs among those of `init_from`. One that is missing is refused later."""
    places = [Path(own if Path(own).exists() else own.rpartition(":")[0] or own) for own in sources]
    found = [load_checkpoint(place) for place in places if place.exists()]
    return [saved for saved in found if saved.problem == "mesh"]


def without_trained_held_out(data: MeshSet, trained: Sequence[str]) -> MeshSet:
    """For splits that were drawn: shots that the weights have seen go to the training split."""
    known = set(trained)

    def seen(shot: Shot) -> Seen:
        return Seen.BY_VALUES if data.summaries[shot].checksum in known else Seen.NEVER

    splits = sparing_trained(data.splits, seen, lambda _: True, data.options.split_seed)
    return replace(data, splits=splits)


def warn_of_trained_shots(data: MeshSet, trained: Sequence[str]) -> None:
    known = set(trained)
    for split, shots in data.splits.items():
        same = [shot for shot in shots if data.summaries[shot].checksum in known]
        if same and split != "train":
            say(
                f"Warning: the weights are trained on {len(same)} of the {len(shots)} {split} "
                f"shots, such as {same[0]}, so the {split} scores are too good."
            )
