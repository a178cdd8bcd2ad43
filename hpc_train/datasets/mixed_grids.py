"""A set that mixes resolutions: which grid it is read on, and which of its shots are scored."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from hpc_train.datasets.layout import Layout, grid_text
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.resplit import Splits
from hpc_train.datasets.shot_file import Shot, Storage
from hpc_train.geometry.grids import Grid
from hpc_train.geometry.same_domain import OtherDomainError, PlacedGrid, match
from hpc_train.util.errors import InputError

_MEASURED = 5  # So many shots of a grid show where it lies.


def grid_of(shot: Shot, layout: Layout) -> Grid:
    return shot.storage.grid if shot.storage else layout.grid


def is_coarse(shot: Shot) -> bool:
    """Whether it is resampled to more cells than it has."""
    own, onto = shot.storage, shot.onto
    return bool(own and onto and math.prod(own.grid) < math.prod(onto.grid))


def coarseness(shot: Shot) -> float:
    """0 for a shot on its set's grid, and 0.5 for one with half as many cells per side."""
    if not (shot.storage and shot.onto and is_coarse(shot)):
        return 0.0
    share = math.prod(shot.storage.grid) / math.prod(shot.onto.grid)
    return 1 - math.pow(share, 1 / len(shot.onto.grid))


def first_as_stored(shots: Sequence[Shot]) -> Shot:
    """The first that is not resampled, so that its coordinates are those of the layout."""
    return next((shot for shot in shots if not shot.onto), shots[0])


def placed_grid(shots: Sequence[Shot], layout: Layout) -> PlacedGrid | None:
    """Where the first few of these shots lie, which share a grid. None if none can be read."""
    found: list[PlacedGrid] = []
    for shot in shots[: 4 * _MEASURED]:
        reader = Reader(shot.layout(layout))
        with suppress(InputError), closing(reader), reader.opened(shot) as file:
            sample = reader.sample(file, replace(shot.as_stored(), flow="optional"))
            found.append(reader.placed(file, sample))
        if len(found) == _MEASURED:
            break
    if not found:
        return None
    return replace(found[0], sdf_steps=tuple(np.median([f.sdf_steps for f in found], 0).tolist()))


def on_finest_grid(
    layout: Layout, shots: Splits, deciding: Sequence[Shot]
) -> tuple[Layout, Splits]:
    """The layout of the finest grid among `deciding`, and the shots, to be read on that grid.

    The commonest grid gives the domain. So a stray shot of another domain decides nothing, and is
    refused when it is read.
    """
    groups: dict[Grid, list[Shot]] = {}
    for shot in deciding:
        groups.setdefault(grid_of(shot, layout), []).append(shot)
    if not groups or not any(shot.storage for own in shots.values() for shot in own):
        return layout, shots
    ranked = sorted(groups.values(), key=len, reverse=True)
    places = [place for own in ranked if (place := placed_grid(own, layout))]
    if not places:
        return layout, shots
    fitting = [places[0], *(own for own in places[1:] if _is_same_domain(places[0], own, layout))]
    finest = max(fitting, key=lambda place: math.prod(place.grid))
    new, usual = groups[finest.grid][0].layout(layout), Storage.of(layout)

    def moved(shot: Shot) -> Shot:
        storage = shot.storage or usual
        if storage.grid == new.grid:
            return shot.as_stored()
        return replace(shot, storage=storage, onto=finest)

    return new, {split: [moved(shot) for shot in own] for split, own in shots.items()}


def _is_same_domain(own: PlacedGrid, other: PlacedGrid, layout: Layout) -> bool:
    with suppress(OtherDomainError):
        return match(own, other, layout.periodic).is_confirmed
    return False


def without_coarse_scores(shots: Splits, layout: Layout) -> tuple[Splits, list[str]]:
    """Validation and test without their coarse shots, and warnings.

    A score against a coarse flow would reward a model for the solver's error on that grid.
    """
    kept, warnings = dict(shots), []
    for split in ("validation", "test"):
        coarse = [shot for shot in shots.get(split, ()) if is_coarse(shot)]
        if not coarse:
            continue
        with closing(Reader(layout)) as reader:  # A shot of another domain is a fault, so it stays.
            coarse = [shot for shot in coarse if _can_read(reader, shot)]
        cells = grid_text(layout.grid)
        if len(coarse) == len(shots[split]):
            warnings.append(
                f"No {split} shot has {cells} cells, so the {split} scores are against resampled "
                "coarse flows, and say little of the accuracy on the fine grid."
            )
        elif left_out := set(coarse):
            kept[split] = [shot for shot in shots[split] if shot not in left_out]
            warnings.append(
                f"{len(coarse)} {split} shots, such as {coarse[0]}, have fewer than {cells} cells, "
                "and are left out, so that the scores are those of the fine grid. Move them to "
                "the training split."
            )
    return kept, warnings


def _can_read(reader: Reader, shot: Shot) -> bool:
    with suppress(InputError):
        return bool(reader.read(shot))
    return False


def describe_grids(shots: Splits, layout: Layout) -> Iterator[str]:
    """A line for a set that mixes resolutions, and none for any other."""
    if not any(shot.onto for own in shots.values() for shot in own):
        return
    parts = []
    for split, own in shots.items():
        counts = Counter(grid_of(shot, layout) for shot in own)
        grids = sorted(counts, key=math.prod, reverse=True)
        parts.append(f"{split} " + " and ".join(f"{counts[g]} on {grid_text(g)}" for g in grids))
    yield f"Resolutions: {'; '.join(parts)}. All are read on {grid_text(layout.grid)} cells."
