"""Finding a set's shots, their splits and their layout, from a folder and the user's options."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.dimension import space_dimension
from hpc_train.datasets.files import Fault, Variable, blaming
from hpc_train.datasets.find_files import find_files, manifest_options, set_folder
from hpc_train.datasets.fluid_side import with_fluid_side, with_side_for_prediction
from hpc_train.datasets.layout import SDF, Layout, derived_levels, grid_text
from hpc_train.datasets.mixed_grids import is_coarse, on_finest_grid, without_coarse_scores
from hpc_train.datasets.options import GridOptions
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.reading_warnings import check_spacing, reading_warnings, unused_options
from hpc_train.datasets.resplit import Splits, divided, with_distinct_names
from hpc_train.datasets.shot_file import READING_REVISION, Shot, ShotFile
from hpc_train.datasets.walls import SIDES
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import periodic_axes
from hpc_train.util.errors import InputError

_COMPARED_FILES = 5  # These vote on the layout, so that one odd file cannot decide it.
_OF_STORAGE = ("grid", "levels", "patched", "spacing")


class UnreadableSetError(InputError):
    """No file gives a layout. The message is the first file's."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__(faults[0])
        self.faults = faults


@dataclass(frozen=True)
class Survey:
    options: GridOptions  # With `dim` and those of the set's dataset.yaml filled in.
    layout: Layout
    shots: dict[str, list[Shot]]  # Of each split that has any.
    by_ratio: bool
    warnings: tuple[str, ...] = ()  # These have been printed already.

    @property
    def all_shots(self) -> list[Shot]:
        return [shot for shots in self.shots.values() for shot in shots]


def survey(
    options: GridOptions,
    *,
    unlabelled: bool = False,
    regroup: Callable[[Splits, Layout], Splits] | None = None,
    trained: Layout | None = None,
    is_other_data: bool = False,
    keeps_coarse: bool = False,
) -> Survey:
    """Detect the set from a few of its files. The faults of the others show when they are read.

    With `unlabelled`, training shots may lack their flow. `regroup` may amend splits that were
    drawn by ratio or from a seed. `trained` is a stored run's layout, so that shots are read as in
    that run. With `is_other_data`, which side of the walls is fluid is detected again.

    A set that mixes resolutions gets the layout of its finest training shots. Its coarse shots are
    kept out of validation and test, unless `keeps_coarse` is set.
    """
    files = shot_files(options.data_dir)
    paths = [path for split in files.values() for path in split]
    asked, options = options, with_fields(options)
    read = partial(layout_of, options=options, trained=trained, is_many=len(paths) > 3)
    layout = replace(commonest_layout(paths, options, trained, read), unlabelled=unlabelled)
    shots = {split: list_samples(paths, layout) for split, paths in files.items() if paths}
    every = [shot for split in shots.values() for shot in split]
    usual = [shot for shot in every if not shot.storage]
    by_ratio = "" in shots  # A set without split folders has all its shots under "".
    layout, warnings = with_fluid_side(layout, usual, trained, is_other_data=is_other_data)
    warnings += [] if trained else unused_options(asked, layout, paths, by_ratio=by_ratio)
    warnings += reading_warnings(layout, usual)
    layout, shots = on_finest_grid(layout, shots, shots.get("train", every))
    if not keeps_coarse:
        shots, of_coarse = without_coarse_scores(shots, layout)
        warnings += of_coarse
    for warning in warnings:
        say(f"Warning: {warning}")
    if by_ratio or is_resplit(options):
        shots = with_distinct_names(shots)
        pool = [*shots.get("", ()), *shots.get("train", ())]
        unscored = _without_flow(pool, layout) | set(filter(is_coarse, pool))
        shots = divided(shots, unscored, options)
        if regroup and options.folds is None:
            shots = regroup(shots, layout)
    if "train" in shots:
        shots["train"] = _for_training(shots["train"], layout, options.max_labelled)
    options = options.updated({"dim": layout.dim})
    return Survey(options, layout, shots, by_ratio, tuple(warnings))


def shot_files(folder: Path) -> dict[str, list[Path]]:
    """The files of each split. A folder without any is refused."""
    files = find_files(folder)
    if not any(files.values()):
        raise InputError(
            f"{folder} holds no shots. They are .h5, .hdf5, .nc or .mat files in its train, val "
            "and test folders or, in a set without those, in the folder itself."
        )
    return files


def is_resplit(options: GridOptions) -> bool:
    return options.split_seed is not None or options.folds is not None


def _without_flow(shots: list[Shot], layout: Layout) -> set[Shot]:
    found: set[Shot] = set()
    if not layout.unlabelled:
        return found
    with closing(Reader(layout)) as reader:
        for shot in shots:
            with suppress(InputError), reader.opened(shot) as file:
                if not reader.holds_flow(file, replace(shot, flow="optional")):
                    found.add(shot)
    return found


def _for_training(shots: list[Shot], layout: Layout, most: int | None) -> list[Shot]:
    """Keep `most` flows. Later shots are dropped, or kept as geometry if training can use that."""
    no_flow = _without_flow(shots, layout) if most else set()
    flows = sorted((shot for shot in shots if shot not in no_flow), key=is_coarse)
    ignored = set(flows[most:] if most else ())
    if not layout.unlabelled:
        return [shot for shot in shots if shot not in ignored]
    return [replace(shot, flow="ignored" if shot in ignored else "optional") for shot in shots]


def geometries(source: Path, trained: Layout) -> tuple[Layout, list[Shot]]:
    """The shots in a file or a folder, with or without their flow, for a model of `trained`."""
    paths = [source] if source.is_file() else list(chain(*find_files(source).values()))
    if not paths:
        raise InputError(f"{source} holds no shots (.h5, .hdf5 or .nc files).")
    with blaming(paths[0]), closing(ShotFile(paths[0], (), dict(trained.rename))) as file:
        levels = max(map(file.levels, trained.given), default=0)
    recorded = manifest_options(set_folder(source))
    side = SIDES.get(recorded.get("fluid_side", ""), 0)
    layout = replace(trained, patched=bool(levels), levels=levels or 1)
    layout = replace(layout, fluid_side=side or 1, side_is_given=bool(side))
    shots = [replace(shot, flow="optional") for shot in list_samples(paths, layout)]
    own = shots[0].layout(layout)
    alike = [shot.as_stored() for shot in shots if shot.layout(layout) == own]
    own = with_side_for_prediction(own, alike, trained)
    for warning in reading_warnings(own, alike):
        say(f"Warning: {warning}")
    return replace(own, **{name: getattr(layout, name) for name in _OF_STORAGE}), shots


def require_training_shots(found: Survey) -> None:
    folder = found.options.data_dir
    if not all(map(is_coarse, found.shots.get("train", ()))):
        return
    if "train" in found.shots:
        raise InputError(
            f"Validation and test take all the shots of {folder} that have "
            f"{grid_text(found.layout.grid)} cells, so the model would learn from coarse flows "
            "alone. Add fine shots, or set --validation_ratio or --test_ratio to 0."
        )
    if found.by_ratio:
        raise InputError(
            f"{folder} has no training samples: validation and test take all "
            f"{len(found.all_shots)}. Add shots, or set --validation_ratio or --test_ratio to 0."
        )
    raise InputError(f"{folder} has no training samples. They belong in its train folder.")


def with_fields(options: GridOptions) -> GridOptions:
    defaults: dict[str, Any] = {"inputs": [SDF], "targets": ["u", "v"]}
    values = defaults | manifest_options(options.data_dir, type(options)) | options.given()
    values["inputs"] = [SDF if name.upper() == SDF else name for name in values["inputs"]]
    if "rename" in values:
        values["rename"] = {k: SDF if v.upper() == SDF else v for k, v in values["rename"].items()}
    if both := set(values["inputs"]) & set(values["targets"]):
        raise InputError(f"{', '.join(sorted(both))} cannot be both an input and a target.")
    return options.parse(values)


def commonest_layout(
    paths: Sequence[Path],
    options: GridOptions,
    trained: Layout | None,
    read: Callable[[ShotFile], tuple[Layout, bool]],
) -> Layout:
    """`read` gives one file's layout, and whether its dimension was guessed."""
    votes: Counter[Layout] = Counter()
    revision = trained.reading_revision if trained else READING_REVISION
    fields = (*(options.inputs or ()), *(options.targets or ()))
    refusals, is_guessed = [], False
    for path in paths:
        try:
            with blaming(path), closing(ShotFile(path, fields, options.rename, revision)) as file:
                layout, is_guessed = read(file)
            votes[replace(layout, reading_revision=revision)] += 1
        except InputError as error:
            refusals.append(str(error))
        if votes.total() == _COMPARED_FILES or (votes and len(refusals) > _COMPARED_FILES):
            break
    if not votes:
        raise UnreadableSetError(refusals)
    layout = votes.most_common(1)[0][0]
    if is_guessed:
        meaning = "one 3-D flow" if layout.dim == 3 else "many 2-D flows"
        say(f"Fields on three axes without a z are read as {meaning}. --dim overrules that.")
    named = getattr(options, "periodic", None)  # It is among the network's options.
    return replace(
        layout, periodic=trained.periodic if trained else periodic_axes(named, layout.dim)
    )


def layout_of(
    file: ShotFile, options: GridOptions, trained: Layout | None, *, is_many: bool
) -> tuple[Layout, bool]:
    assert options.inputs and options.targets
    numbers = tuple(filter(file.is_number, options.targets))
    fields = tuple(name for name in options.targets if name not in numbers)
    levels, target = _grid_field(file, options.inputs, fields)
    dim, is_guessed = space_dimension(file, target, patched=bool(levels))
    may_be_samples = dim == 3 and not levels and not any(target.axis_names()[:1])
    if options.dim and (is_guessed or may_be_samples):  # The user knows what such an axis is.
        dim, is_guessed = options.dim, False
    if dim is None and is_many and len(set(target.shape) - {1}) == 1:
        dim = 3  # Many files, each a cube.
    if dim is None:
        raise Fault(
            f"{target.name} has the shape {target.stored_shape} and no axis names, so one axis may "
            "be z, count samples or be time. Pass --dim 3 for z, or --dim 2 for samples, or "
            "--history 1 for time"
        )
    if options.dim not in (None, dim):
        raise Fault(f"dim is {options.dim}, but its fields are {dim}-D")
    grid = file.grid(target, dim, patched=bool(levels))
    if not levels and (trained is None or trained.reading_revision > 1):
        check_spacing(file, target, dim)  # Refuses a stretched grid.
    layout = Layout(
        options.inputs,
        fields + numbers,
        grid,
        levels or derived_levels(grid),
        patched=bool(levels),
        masked=False,
        rename=tuple((options.rename or {}).items()),
        fluid_side=SIDES.get(str(options.fluid_side), 1),
        side_is_given=options.fluid_side in SIDES,
        spacing=file.arrangement(target, dim, patched=bool(levels)).spacing,
        numbers=numbers,
    )
    return replace(layout, masked=_has_walls(file, layout, trained)), is_guessed


def _grid_field(
    file: ShotFile, inputs: tuple[str, ...], fields: tuple[str, ...]
) -> tuple[int, Variable]:
    """The number of stored levels, and the variable that `ShotFile.grid_field` will give."""
    levels = file.levels(fields[0]) if fields else max(map(file.levels, (SDF, *inputs)))
    level = levels - 1 if levels else None
    if fields:
        return levels, file.require(fields[0], level)
    if found := file.largest_input(inputs, level):
        return levels, found
    raise Fault(
        "no input and no target is a field, so there is no grid; its fields are "
        f"{', '.join(file.field_names()) or 'none'}. Name one with --inputs or --rename"
    )


def _has_walls(file: ShotFile, layout: Layout, trained: Layout | None) -> bool:
    """Whether solids are masked: by the SDF, or by a mask that is not an input or a target."""
    walls = file.walls(level := layout.stored_level)
    if walls is None or SDF in layout.inputs or file.find(SDF, level):
        return walls is not None
    if trained:
        return trained.masked
    fields = [file.find(name, level) for name in layout.inputs + layout.targets]
    return walls not in fields and len(walls.shape) > 1


def list_samples(paths: list[Path], layout: Layout) -> list[Shot]:
    """List the shots. A file within 1% of a single-shot file's size is taken as one, unopened."""
    shots: list[Shot] = []
    single_size = 0.0
    with closing(Reader(layout)) as reader:
        for path in paths:
            found = [Shot(path, path.stem)]
            with suppress(InputError, OSError):
                if (size := path.stat().st_size) > single_size or size < single_size / 1.02:
                    with reader.opened(found[0]) as file:
                        found = _samples_in(file, path, layout)
                    # Two short trajectories may take as much room as a long one.
                    is_single = found == [Shot(path, path.stem)] and not layout.has_time
                    single_size = 1.01 * size if is_single and not found[0].storage else 0.0
            shots += found
    seen: dict[str, Shot] = {}
    for shot in shots:
        if seen.setdefault(shot.name, shot) is not shot:
            raise InputError(f"{seen[shot.name]} and {shot} name the same shot. Keep one.")
    return shots


def _samples_in(file: ShotFile, path: Path, layout: Layout) -> list[Shot]:
    storage = None
    with suppress(Fault):  # Reading the shot names the fault.
        storage = None if layout.has_time else file.storage(layout)
    first = Shot(
        path, path.stem, storage=storage if storage and storage.grid != layout.grid else None
    )
    layout = first.layout(layout)
    level = layout.stored_level
    target = file.grid_field(layout) or file.walls(level)
    target = target or file.require((layout.inputs or layout.targets)[0], level)
    count = file.arrangement(target, layout.dim, patched=layout.patched).samples
    names = [f"{path.stem}_{index:06}" for index in range(count)] if count > 1 else [path.stem]
    stored = file.file.variable("shot")
    if stored and stored.shape == (count,) and stored.dtype.kind in "OS":
        texts = [np.asarray(name).item() for name in stored.raw()]
        texts = [t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in texts]
        names = texts if all(texts) and len(set(texts)) == count else names
    return [replace(first, name=name, position=n, count=count) for n, name in enumerate(names)]
