"""Dividing a set's shots into splits: by ratio, from a seed, or with one fold held out."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum

from hpc_train.datasets.options import DataOptions
from hpc_train.datasets.shot_file import Shot
from hpc_train.runfiles.paths import SPLITS
from hpc_train.util.errors import InputError

Splits = dict[str, list[Shot]]  # A set without split folders starts with the one key "".


class Seen(IntEnum):
    """Whether earlier runs trained on a shot. Many sets use the same names, so a name is a hint."""

    NEVER = 0
    BY_NAME = 1
    BY_VALUES = 2


def with_distinct_names(shots: Splits) -> Splits:
    """Prefix a name that occurs twice with its split, so that the splits can be mixed."""
    counts = Counter(shot.name for own in shots.values() for shot in own)
    return {
        split: [replace(s, name=f"{split}/{s.name}") if counts[s.name] > 1 else s for s in own]
        for split, own in shots.items()
    }


def divided(shots: Splits, unscored: set[Shot], options: DataOptions) -> Splits:
    """The splits that the options ask for. `unscored` shots have no flow, and stay in training."""
    shots = {split: [shot for shot in own if shot not in unscored] for split, own in shots.items()}
    if "" in shots:
        shots = split_by_ratio(shots[""], options.validation_ratio, options.test_ratio)
    if options.split_seed is not None:
        shots = redrawn(shots, options.split_seed)
    if options.folds is not None:
        shots = holding_out(shots, options.fold or 0, options.folds)
    return in_file_order(shots | {"train": [*shots.get("train", ()), *unscored]})


def redrawn(shots: Splits, seed: int) -> Splits:
    """Splits of the same sizes, drawn from `seed`."""
    pool = _shuffled([shot for own in shots.values() for shot in own], f"split {seed}")
    drawn = {}
    for split, own in shots.items():
        drawn[split], pool = pool[: len(own)], pool[len(own) :]
    return in_file_order(drawn)


def holding_out(shots: Splits, fold: int, folds: int) -> Splits:
    """The fold is the test split, and the set's own test split is left out.

    The rest is divided in the set's proportions, so that validation never sees the fold.
    """
    validation = shots.get("validation", [])
    pool = _shuffled([*shots.get("train", []), *validation], "folds")
    if folds > len(pool):
        raise InputError(
            f"folds is {folds}, and the set has only {len(pool)} training and validation samples. "
            "Each fold needs one."
        )
    rest = _shuffled([shot for n, shot in enumerate(pool) if n % folds != fold], f"fold {fold}")
    count = max(1, round(len(rest) * len(validation) / len(pool))) if validation else 0
    count = min(count, len(rest) - 1)
    return in_file_order(
        {"train": rest[count:], "validation": rest[:count], "test": pool[fold::folds]}
    )


def sparing_trained(
    shots: Splits, seen: Callable[[Shot], Seen], can_score: Callable[[Shot], bool], seed: int | None
) -> Splits:
    """Swap validation and test shots that earlier runs trained on for unseen training shots.

    If those run out, shots seen `BY_VALUES` still move to training, and those seen `BY_NAME` stay.
    """
    train = set(shots.get("train", ()))
    # Without a seed this is `split_by_ratio`'s order: shots that it would hold out come first.
    pool = _shuffled(list(train), "" if seed is None else f"spare {seed}")
    held_out = {split: list(shots.get(split, ())) for split in ("test", "validation")}
    for replacement in (Seen.NEVER, Seen.BY_NAME):
        spare = (s for s in pool if s in train and seen(s) == replacement and can_score(s))
        places = [(own, index) for own in held_out.values() for index in range(len(own))]
        # `BY_VALUES` first, alternating between the splits so that a shortage cannot empty one.
        for own, index in sorted(places, key=lambda at: (-seen(at[0][at[1]]), at[1])):
            if seen(own[index]) > replacement and (other := next(spare, None)):
                train ^= {own[index], other}  # Adds the first and removes the second.
                own[index] = other
    kept = {split: [s for s in own if seen(s) < Seen.BY_VALUES] for split, own in held_out.items()}
    train |= {shot for own in held_out.values() for shot in own if seen(shot) == Seen.BY_VALUES}
    return in_file_order(kept | {"train": list(train)})


def split_by_ratio(shots: list[Shot], validation_ratio: float, test_ratio: float) -> Splits:
    """A split that depends on the names alone, so runs with other seeds share their test set."""
    order = _shuffled(shots)
    n_test, n_validation = (
        max(1, round(ratio * len(shots))) if ratio else 0
        for ratio in (test_ratio, validation_ratio)
    )
    held_out = n_test + n_validation
    return {"train": order[held_out:], "validation": order[n_test:held_out], "test": order[:n_test]}


def in_file_order(shots: Splits) -> Splits:
    return {
        split: sorted(shots[split], key=lambda shot: (shot.path, shot.position))
        for split in SPLITS
        if shots.get(split)
    }


def _shuffled(shots: list[Shot], salt: str = "") -> list[Shot]:
    """Ordered by a hash of the names, so that no library's random stream can change a split."""
    prefix = f"{salt}:" if salt else ""
    return sorted(shots, key=lambda shot: hashlib.sha256(os.fsencode(prefix + shot.name)).digest())
