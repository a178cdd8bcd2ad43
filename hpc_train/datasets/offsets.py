"""Finding the fields, such as an absolute pressure, whose variation float32 would round away."""

import math
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.util.errors import InputError
from hpc_train.util.quantities import quantities

_FAR = 50  # A field gets an offset if it lies this many times its range from zero.
_MOST_SHOTS, _MOST_BYTES = 8, 2**27  # Limits on what is read to find the offsets.
_NOTICED = 0.01  # A rounding error above this share of the variation is warned of.


def with_offsets(layout: Layout, shots: Sequence[Shot], signed: Collection[str] = ()) -> Layout:
    """`layout` with an offset for each scalar that needs one, judged by a few of the `shots`.

    `signed` are the fields that a reflection negates. They get none, and nor do vectors.
    """
    # In the order of the files, so that runs on other splits of a set get the same offsets.
    ordered = sorted(shots, key=lambda shot: (shot.path, shot.position))
    count = max(2, min(_MOST_SHOTS, _MOST_BYTES // layout.sample_bytes()))
    probes = ordered[:: math.ceil(len(ordered) / count)]
    # Where few shots have a flow, they are the first of the training split.
    probes += list(shots[:2]) if layout.unlabelled else []
    groups = (*quantities(layout.given), *layout.quantities)
    scalars = {quantity.name for quantity in groups if not quantity.is_vector} - {SDF, *signed}
    offsets = {}
    for name, values in _values(layout, probes, scalars).items():
        low, high = float(values.min()), float(values.max())
        if abs(middle := float(np.float32((low + high) / 2))) > _FAR * (high - low):
            offsets[name] = middle
    shifted = replace(layout, offsets=tuple(offsets.items()))
    for name, values in _values(shifted, probes, offsets).items():
        if name in layout.targets:
            _warn_of_rounding(name, shifted.restored(name, values))
        elif values.min() == values.max():
            del offsets[name]
    return replace(layout, offsets=tuple(offsets.items()))


def float32_error(value: float) -> float:
    """The RMS error of rounding numbers near `value` to float32."""
    return float(np.spacing(np.float32(abs(value)))) / math.sqrt(12)


def _values(layout: Layout, shots: Sequence[Shot], names: Collection[str]) -> dict[str, Array]:
    """The cells of all `shots`, without the zeros in solids. A faulty shot is refused later."""
    if not names:
        return {}
    found: dict[str, list[Array]] = {}
    targets = f"targets{layout.levels - 1}"
    with closing(Reader(layout)) as reader:
        for shot in shots:
            with suppress(InputError):
                sample = reader.read(replace(shot, flow="optional"))
                fluid = layout.fluid_cells(sample)
                fields = dict(zip(layout.given, sample["given"], strict=True))
                if reader.has_flow:
                    fields |= zip(layout.targets, sample[targets], strict=True)
                for name, field in fields.items():
                    if name in names:
                        found.setdefault(name, []).append(field[fluid | (field != 0)])
    return {name: np.concatenate(parts) for name, parts in found.items()}


def _warn_of_rounding(name: str, values: Array) -> None:
    if values.min() == values.max() or (values != values.astype(np.float32)).any():
        return
    if (share := float32_error(values[0]) / values.std()) > _NOTICED:
        say(
            f"Warning: {name} is stored as float32 near {values.mean():.7g}, where rounding is "
            f"{share:.0%} of its variation. No model can regain that. Store it as float64, or "
            "relative to a reference value."
        )
