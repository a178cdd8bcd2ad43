"""Other splits of a set's shots: redrawn from a seed, or with one fold held out."""

import hashlib
import os
from collections import Counter
from dataclasses import replace

from hpc_train.data.shot_file import Shot
from hpc_train.errors import InputError
from hpc_train.paths import SPLITS

Splits = dict[str, list[Shot]]


def with_distinct_names(shots: Splits) -> Splits:
    """Shots of two splits may share a name, and must still be told apart once they are mixed."""
    counts = Counter(shot.name for own in shots.values() for shot in own)
    return {
        split: [replace(s, name=f"{split}/{s.name}") if counts[s.name] > 1 else s for s in own]
        for split, own in shots.items()
    }


def redrawn(shots: Splits, seed: int) -> Splits:
    """Splits of the same sizes."""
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


def in_file_order(shots: Splits) -> Splits:
    return {
        split: sorted(shots[split], key=lambda shot: (shot.path, shot.position))
        for split in SPLITS
        if shots.get(split)
    }


def _shuffled(shots: list[Shot], salt: str) -> list[Shot]:
    """By the names alone, so that no library's random stream can change a stored run's split."""
    return sorted(shots, key=lambda s: hashlib.sha256(os.fsencode(f"{salt}:{s.name}")).digest())
