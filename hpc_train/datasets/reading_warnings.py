"""Warnings of how a set is read: options without effect, and what its first shot holds besides."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from hpc_train.datasets.files import Fault, blaming
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.options import GridOptions
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import READING_REVISION, Shot, ShotFile
from hpc_train.datasets.unused_variables import doubt_of_spacing, ignored_masks
from hpc_train.datasets.walls import SIDES
from hpc_train.util.errors import InputError, suggest

_RATIOS = ("validation_ratio", "test_ratio")
_FILES = 5


def idle_options(
    asked: GridOptions, layout: Layout, paths: Sequence[Path], *, by_ratio: bool
) -> list[str]:
    """`asked` is without the set's own options."""
    given = asked.given()
    ratios = [name for name in _RATIOS if name in given and not by_ratio]
    if len(ratios) == len(_RATIOS):  # A run's config.yaml lists both, chosen or not.
        ratios = [name for name in ratios if given[name] != GridOptions.model_fields[name].default]
    lines = [
        f"{name} has no effect, since {asked.data_dir} is split already. Move shots between its "
        "splits instead."
        for name in ratios
    ]
    if asked.fluid_side in SIDES and not layout.masked:
        lines.append("fluid_side has no effect, since no SDF or mask gives the set solids.")
    return lines + _idle_renames(layout, paths) if layout.rename else lines


def _idle_renames(layout: Layout, paths: Sequence[Path]) -> list[str]:
    idle, names = dict(layout.rename), []
    for path in paths[:: -(-len(paths) // _FILES)]:
        with suppress(InputError), blaming(path), closing(ShotFile(path)) as file:
            names += file.field_names()
            attributes = {name.lower() for name in file.file.attributes()}
            idle = {
                old: new
                for old, new in idle.items()
                if not (old.lower() in attributes or file.find(old) or file.find(old, 0))
            }
    return [
        f"rename {old}={new} has no effect, since the shots have no {old}.{suggest(old, names)}"
        for old, new in idle.items()
    ]


def doubts_of_reading(layout: Layout, shots: Sequence[Shot]) -> list[str]:
    """From the first shot that can be read."""
    with closing(Reader(layout)) as reader:
        for shot in shots[:_FILES]:
            with suppress(InputError), reader.opened(shot) as file:
                fluid = reader.sample(file, shot)[f"fluid{layout.levels - 1}"][0].view(bool)
                doubts = [*ignored_masks(file, shot, layout, fluid), _of_axes(file, shot, layout)]
                return [f"{shot}: {doubt}" for doubt in doubts if doubt]
    return []


def _of_axes(file: ShotFile, shot: Shot, layout: Layout) -> str | None:
    """A stored run goes on reading coordinates as it did, so it is told what a new one would do."""
    if layout.patched or not (target := file.find(layout.targets[0])):
        return None
    fields = layout.given + layout.targets
    with closing(ShotFile(shot.path, fields, dict(layout.rename), READING_REVISION)) as anew:
        try:
            twin = anew.require(layout.targets[0])
            doubt = doubt_of_spacing(anew, twin, layout.dim)
            new = anew.arrangement(twin, layout.dim, patched=False)
        except Fault as fault:
            return f"this run treats the grid as uniform, but {fault}."
    old = file.arrangement(target, layout.dim, patched=False)
    if (old.order, old.descending) != (new.order, new.descending):
        return (
            "its coordinates show that its axes are exchanged or reversed. This run was trained "
            "without regard to them, and goes on so. A new run would follow them."
        )
    return doubt
