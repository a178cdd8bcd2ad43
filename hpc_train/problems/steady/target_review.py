"""Refusing targets from which nothing can be learnt, and warning of doubtful ones."""

from collections.abc import Mapping, Sequence

from hpc_train.datasets.layout import Layout
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.console import say
from hpc_train.util.errors import InputError

_SHOWN = 5
# A lone component that varies by less than this share of its mean may be a scalar with an offset.
_LEAST_VARIATION = 0.02
_IF_ROUNDED = (
    "If the flow does vary, the files' number type has rounded that away: store it as float64, or "
    "relative to a reference value."
)


def review_targets(layout: Layout, statistics: Statistics, shots: Sequence[Shot]) -> None:
    """`shots` are those of the training split."""
    fields = {name: statistics.fields[name] for name in layout.targets}
    if not any(field["low"] or field["high"] for field in fields.values()):
        raise InputError(
            f"The targets {', '.join(fields)} are zero everywhere in every training shot, so the "
            "set holds no flow."
        )
    constants = []
    groups = layout.quantities
    for quantity in groups:
        components = (layout.targets[column] for column in quantity.columns)
        own = {name: fields[name] for name in components}
        if all(field["low"] == field["high"] for field in own.values()):
            constants.append(", ".join(f"{name} is {f['low']:.9g}" for name, f in own.items()))
        elif quantity.is_vector and len(own) == 1:
            _warn_if_scalar(*own.popitem())
    found = f"{' and '.join(constants)} in every fluid cell of every training shot"
    if len(constants) == len(groups):
        raise InputError(f"{found}, so there is nothing to learn. {_IF_ROUNDED}")
    if constants:
        say(f"Warning: {found}, so there is nothing to learn of that. {_IF_ROUNDED}")
    for name, indices in (statistics.resting or {}).items():
        if indices:
            names = ", ".join(shots[index].name for index in indices[:_SHOWN])
            more = f" and {len(indices) - _SHOWN} more" if len(indices) > _SHOWN else ""
            say(
                f"Warning: {name} is at or near rest in {names}{more}. There its error is relative "
                "to its typical size. Remove any such shot that its solver left unwritten."
            )


def _warn_if_scalar(name: str, field: Mapping[str, float]) -> None:
    if field["std"] < _LEAST_VARIATION * abs(field["mean"]):
        say(
            f"Warning: by its name {name} is a vector's component, so its error is relative to its "
            f"value, {field['mean']:.4g}, and not to its variation, {field['std']:.2g}. If it is a "
            f"scalar, pass --rename {name}=NAME and name that in --targets."
        )
