"""Targets as physical quantities, and an error that depends on no unit and no offset.

A vector's components are one quantity, whose size in a sample is its RMS length. A scalar's size is
its standard deviation. Both count fluid cells only. A target of one number, which is given as a
uniform field, has the typical size: its standard deviation among the training shots.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

NEAR_REST = 0.05  # A sample is near rest below this share of a quantity's size in training.

_JOINT = r"[ _:.\-\[(]?"
_VELOCITY = r"(?:u|v|vel|velocity)"
_MOMENTUM = r"(?:mom|momentum|rho_?[uv])"
# These names are vector components even if the other components are not among the targets.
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
_COMPONENT = re.compile(r"([uvw])(_?inf)?|(?:u|v|vel|velocity)_?([xyz])")
_AXIS_OF = {"u": "x", "v": "y", "w": "z"}


@dataclass(frozen=True)
class Quantity:
    name: str
    columns: tuple[int, ...]  # Its indices among the targets.
    is_vector: bool
    is_field: bool = True  # If not, it is one number per sample.


def quantities(targets: Sequence[str], numbers: Sequence[str] = ()) -> list[Quantity]:
    """In the order of the targets: `u, v, p` gives `velocity` and `p`.

    `numbers` are the targets of one number. Each is a quantity of its own, whatever its name.
    """
    left, vectors = {n: name for n, name in enumerate(targets) if name not in numbers}, []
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
    found += [Quantity(name, (targets.index(name),), False, is_field=False) for name in numbers]
    for name, parts in vectors:
        is_taken = any(name == other.name for other in found)
        found.append(Quantity("_".join(parts.values()) if is_taken else name, tuple(parts), True))
    return sorted(found, key=lambda quantity: quantity.columns)


def component_axis(name: str) -> str | None:
    """The axis along which a velocity of this name points."""
    found = _COMPONENT.fullmatch(name.lower())
    return found and (found[3] or _AXIS_OF[found[1]])


def sizes(
    targets: Sequence[str],
    truth: NDArray[Any],
    fluid: NDArray[Any],
    typical: Mapping[str, float],
    numbers: Sequence[str] = (),
) -> dict[str, float]:
    """What each quantity's error is relative to, in one sample whose `truth` is `(target, *grid)`.

    `typical` has each quantity's size in training. It is used for a sample that is near rest.
    """
    found = {}
    for quantity in quantities(targets, numbers):
        true = truth[list(quantity.columns)][:, fluid].astype(float)
        size = _rms(true) if quantity.is_vector else float((true - true[0, 0]).std())
        found[quantity.name] = max(size, typical.get(quantity.name, 0.0) - size / NEAR_REST)
    return found


def relative_errors(
    targets: Sequence[str],
    prediction: NDArray[Any],
    truth: NDArray[Any],
    fluid: NDArray[Any],
    typical: Mapping[str, float],
    numbers: Sequence[str] = (),
) -> dict[str, float]:
    """`rel_error` and `rel_error_{quantity}` of one sample, with the arguments of `sizes`.

    A quantity whose size is 0 has the error NaN, and is left out of the mean.
    """
    errors = prediction[:, fluid].astype(float) - truth[:, fluid]
    judged, found = sizes(targets, truth, fluid, typical, numbers), {}
    for quantity in quantities(targets, numbers):
        error, size = _rms(errors[list(quantity.columns)]), judged[quantity.name]
        error = math.inf if math.isnan(error) else error
        found[f"rel_error_{quantity.name}"] = error / size if size else math.nan
    known = [error for error in found.values() if not math.isnan(error)]
    return {"rel_error": sum(known) / len(known) if known else math.nan} | found


def _rms(cells: NDArray[Any]) -> float:
    """The RMS length of the vectors in an array of the shape `(component, cell)`."""
    return float(np.linalg.norm(cells)) / math.sqrt(cells.shape[1])
