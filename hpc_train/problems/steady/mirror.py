"""Augmentation by reflection."""

import re
from collections.abc import Sequence

import numpy as np
import torch

from hpc_train.datasets.device_prefetch import upload
from hpc_train.datasets.layout import LABELLED, Layout
from hpc_train.datasets.loader import Batch
from hpc_train.distributed.console import say
from hpc_train.util.errors import InputError

# Targets of one number that no symmetry of the set-up changes. x may be the direction of the flow.
_KEPT_NUMBERS, _KEPT_UNLESS_X = {"nu", "nusselt"}, {"cd", "drag", "drag_coefficient"}
_LIFT = re.compile(r"c_?l|lift(_?coef.*)?", re.IGNORECASE)


def kept_numbers(axis: str) -> set[str]:
    """In lower case, the targets of one number that stay the same when `axis` is reversed."""
    return _KEPT_NUMBERS | (set() if axis == "x" else _KEPT_UNLESS_X)


def check_numbers(axis: str, unstated: Sequence[str], negated: Sequence[str]) -> None:
    """Refuse those of the `unstated` targets of one number whose mirror image is not known."""
    kept = kept_numbers(axis)
    if unknown := [name for name in unstated if name not in negated and name.lower() not in kept]:
        raise InputError(
            f"mirror {axis}: it is not known what the mirror does to {', '.join(unknown)}. Pass "
            f"--mirror_negate {','.join([*negated, unknown[0]])} if {unknown[0]} changes sign, as "
            f"a lift or a moment does, --mirror_negate {','.join(negated) or 'none'} if it stays "
            "the same, or --mirror none if it does neither."
        )


def warn_of_kept_lift(axis: str, layout: Layout, negated: Sequence[str]) -> None:
    if axis == "y":
        for name in filter(_LIFT.fullmatch, layout.numbers):
            if name not in negated:
                say(
                    f"Warning: mirror_negate does not name {name}, so it keeps its sign in the "
                    "mirror. If it is a lift along y, the model learns a wrong one: add it there."
                )


class Mirror:
    """Reflects each sample in the odd or in the even epochs, as drawn from the seed."""

    def __init__(
        self, axis: str, negated: tuple[str, ...], layout: Layout, samples: int, seed: int
    ) -> None:
        self._dimension = -1 - "xyz".index(axis)
        random = np.random.RandomState([seed, 0, 1])
        self._parity = torch.from_numpy(random.randint(2, size=samples))
        self._signs = {}
        for role, names in ("given", layout.given), ("targets", layout.targets):
            signs = [-1.0 if name in negated else 1.0 for name in names]
            self._signs[role] = torch.tensor(signs).view(-1, *[1] * layout.dim)
        # With an odd side, a reflected coarse level would no longer line up with the finest.
        self._aligned = layout.grid[self._dimension] % 2 ** (layout.levels - 1) == 0
        self._levels = layout.levels

    def __call__(self, batch: Batch, epoch: int) -> Batch:
        index = batch["index"]
        self._parity = upload(self._parity, index.device)
        chosen = (self._parity[index] + epoch) % 2 == 1
        mirrored = dict(batch)
        for name, fields in batch.items():
            if name not in ("index", LABELLED):
                image = fields.flip(self._dimension)
                if (role := name.rstrip("0123456789")) in self._signs:
                    self._signs[role] = upload(self._signs[role], index.device)
                    image *= self._signs[role]
                mirrored[name] = image.where(chosen.view(-1, *[1] * (fields.dim() - 1)), fields)
        if not self._aligned:
            derive_coarse_levels(mirrored, self._levels)
        return mirrored


def derive_coarse_levels(batch: Batch, levels: int) -> None:
    """Means over the fluid cells of each block of the next finer level."""
    dim = batch["given"].dim() - 2
    pool = torch.nn.functional.avg_pool2d if dim == 2 else torch.nn.functional.avg_pool3d
    for level in reversed(range(levels - 1)):
        share = pool(batch[f"fluid{level + 1}"].float(), 2, ceil_mode=True)
        fluid = share > 0.5
        means = pool(batch[f"targets{level + 1}"], 2, ceil_mode=True) / share.clamp(min=0.5)
        batch[f"targets{level}"], batch[f"fluid{level}"] = means * fluid, fluid.to(torch.uint8)
