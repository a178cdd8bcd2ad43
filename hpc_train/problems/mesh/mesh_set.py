"""The shots of a mesh data set: finding them, reading each once, and splitting them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from hpc_train.datasets.find_files import find_files, manifest_options
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.resplit import (
    Splits,
    divided,
    with_distinct_names,
)
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.staging import stamp
from hpc_train.geometry.loads import WALL_PRESSURE
from hpc_train.problems.mesh.kept_shots import KeptShots
from hpc_train.problems.mesh.layout import MeshLayout, choose_layout
from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.problems.mesh.summary import ShotSummary, summarise
from hpc_train.problems.mesh.wall_signs import reversed_signs
from hpc_train.util.errors import InputError


@dataclass(frozen=True)
class MeshSet:
    options: MeshOptions  # With those that the set records for itself.
    layout: MeshLayout
    splits: Splits  # Under "" until a set without split folders has been divided.
    summaries: Mapping[Shot, ShotSummary] = field(default_factory=dict)
    _kept: KeptShots = field(default_factory=KeptShots, compare=False, repr=False)

    @property
    def shots(self) -> list[Shot]:
        return [shot for own in self.splits.values() for shot in own]

    def named(self) -> Iterator[tuple[str, Shot]]:
        """Each shot with its key in a checkpoint."""
        return ((f"{split}/{s.name}", s) for split, own in self.splits.items() for s in own)

    @property
    def checksums(self) -> dict[str, str]:
        return {key: self.summaries[shot].checksum for key, shot in self.named()}

    def extent(self) -> str:
        """Such as "2-D meshes of 2,300 to 3,800 points and 64 wall faces"."""
        summaries, parts = [self.summaries[shot] for shot in self.shots], []
        for name, counts in (
            ("points", [own.points for own in summaries]),
            ("wall faces", [own.faces for own in summaries]),
        ):
            ends = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
            parts += [f"{ends} {name}"] if max(counts) else []
        return f"{self.layout.dim}-D meshes" + (f" of {' and '.join(parts)}" if parts else "")

    def read(self, shot: Shot, *, drawing: bool = False) -> MeshShot:
        path, rename = shot.path, self.options.rename
        read = partial(self.layout.read, path, rename, drawing=drawing)
        return self._kept.get(path, (self.layout, rename, drawing), read)

    def summarise(self, shot: Shot) -> ShotSummary:
        before = stamp(shot.path)
        own = self.read(shot)
        is_reversed = reversed_signs(own)
        if is_reversed.normals and WALL_PRESSURE in own.face_fields:
            raise InputError(
                f"{shot}: its normals point away from its points, which would reverse the pressure "
                "force. Negate them, so that they point into the fluid."
            )
        return replace(summarise(own, self.layout, before), has_reversed_shear=is_reversed.shear)

    def summarised(self, reading: ShotReading, known: Mapping[str, ShotSummary]) -> "MeshSet":
        """`known` are a run's summaries by key. A file that has not changed is not read again."""
        by_name = {key.partition("/")[2]: own for key, own in known.items()}

        def work(shot: Shot) -> ShotSummary:
            own = by_name.get(shot.name)
            return own if own and own.stamp == stamp(shot.path) else self.summarise(shot)

        shots = self.shots
        found = reading.gathered("Reading", shots, work)
        return replace(self, summaries=dict(zip(shots, found, strict=True)))

    @property
    def is_drawn(self) -> bool:
        """Whether the run, and not the set's folders, says which split a shot is in."""
        return "" in self.splits or self.options.split_seed is not None or bool(self.options.folds)

    def divided(self) -> "MeshSet":
        options = self.options
        splits = divided(self.splits, set(), options)
        if not splits.get("train"):
            raise InputError(
                f"{options.data_dir} has no training shots. Put some in its train folder or, in a "
                "set without split folders, lower validation_ratio and test_ratio."
            )
        return replace(self, splits=splits)


def open_set(
    options: MeshOptions,
    layout: MeshLayout | None = None,
    choose: Callable[[Path, MeshOptions], MeshLayout] = choose_layout,
) -> MeshSet:
    """List the shots. Without a stored run's `layout`, the first shot gives one."""
    files = {split: paths for split, paths in find_files(options.data_dir).items() if paths}
    if not files:
        raise InputError(f"{options.data_dir} holds no shots.")
    options = options.updated(manifest_options(options.data_dir, MeshOptions) | options.given())
    splits = {split: _shots(paths) for split, paths in files.items()}
    if layout is None:
        first = next(iter(files.values()))[0]
        layout = choose(first, options)
    return MeshSet(options, layout, with_distinct_names(splits))


def _shots(paths: Sequence[Path]) -> list[Shot]:
    stems = [path.stem for path in paths]
    names = stems if len(set(stems)) == len(stems) else [path.name for path in paths]
    return [Shot(path, name) for path, name in zip(paths, names, strict=True)]
