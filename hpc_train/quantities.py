"""Targets as physical quantities, and an error that depends on no unit and no offset.

A vector's components are one quantity, whose size in a sample is its RMS length. A scalar's size is
its standard deviation. Both count fluid cells only.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

NEAR_REST = 0.05  # Of a quantity's typical size in the training samples.

_JOINT = r"[ _:.\-\[(]?"
_VELOCITY = r"(?:u|v|vel|velocity)"
_MOMENTUM = r"(?:mom|momentum|rho_?[uv])"
# These name a component even where the others are no targets.
_KNOWN = {
    "velocity": rf"[uvw]|{_VELOCITY}{_JOINT}[xyz][\])]?|(?:u|vel|velocity){_JOINT}[0-3][\])]?"
    rf"|[xyzuvw]{_JOINT}vel(?:ocity)?|vel(?:ocity)?{_JOINT}[uvw]",
    "momentum": rf"rho_?[uvw]|{_MOMENTUM}{_JOINT}[xyz0-3][\])]?|[xyz]{_JOINT}mom(?:entum)?",
}
# Other names are components where two or three differ only in the letter of an axis.
_PATTERNS = (
    rf"(?P<stem>.+?){_JOINT}[xyz][\])]?",
    rf"[xyz]{_JOINT}(?P<stem>.+)",
    rf"[uvw]{_JOINT}(?P<stem>.+)",
    r"(?P<stem>.+?)_[uvw]",
)


@dataclass(frozen=True)
class Quantity:
    name: str
    columns: tuple[int, ...]  # Among the targets.
    is_vector: bool


def quantities(targets: Sequence[str]) -> list[Quantity]:
    """In the order of the targets: `u, v, p` gives `velocity` and `p`."""
    left, vectors = dict(enumerate(targets)), []
    for name, pattern in _KNOWN.items():
        if columns := [n for n, own in left.items() if re.fullmatch(pattern, own, re.IGNORECASE)]:
            vectors.append((name, {n: left.pop(n) for n in columns}))
    for pattern in _PATTERNS:
        stems: dict[str, list[int]] = {}
        for column, target in left.items():
            if match := re.fullmatch(pattern, target, re.IGNORECASE):
                stems.setdefault(match["stem"], []).append(column)
        vectors += [(s, {n: left.pop(n) for n in own}) for s, own in stems.items() if len(own) > 1]
    found = [Quantity(name, (column,), False) for column, name in left.items()]
    for name, parts in vectors:
        is_taken = any(name == other.name for other in found)
        found.append(Quantity("_".join(parts.values()) if is_taken else name, tuple(parts), True))
    return sorted(found, key=lambda quantity: quantity.columns)


def relative_errors(
    targets: Sequence[str],
    prediction: NDArray[Any],
    truth: NDArray[Any],
    fluid: NDArray[np.bool_],
    typical: Mapping[str, float],
) -> dict[str, float]:
    """`rel_error` and `rel_error_{quantity}` of one sample, whose fields are `(target, *grid)`.

    `typical` holds each quantity's size in training, which takes over as a sample comes to rest.
    A quantity with neither size has the error NaN, and is left out of the mean.
    """
    found = {}
    for quantity in quantities(targets):
        own, true = (f[list(quantity.columns)][:, fluid].astype(float) for f in (prediction, truth))
        size = np.linalg.norm(true) / math.sqrt(fluid.sum())
        if not quantity.is_vector:
            size = (true - true[0, 0]).std()
        size = max(size, typical.get(quantity.name, 0.0) - size / NEAR_REST)
        error = np.nan_to_num(np.linalg.norm(own - true), nan=np.inf, posinf=np.inf)
        error /= math.sqrt(fluid.sum())
        found[f"rel_error_{quantity.name}"] = float(error / size) if size else math.nan
    known = [error for error in found.values() if not math.isnan(error)]
    return {"rel_error": sum(known) / len(known) if known else math.nan} | found
