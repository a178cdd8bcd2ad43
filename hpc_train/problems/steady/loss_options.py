"""Reading the options `losses` and `loss_args` of the flow task."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from hpc_train.config.groups import explain
from hpc_train.config.values import Positive
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.problems.steady.options import LABEL_FREE, SUPERVISED, SteadyOptions
from hpc_train.util.errors import InputError, suggest

_DEFAULT_WEIGHTS = dict.fromkeys((*SUPERVISED, "hinged"), 1.0) | dict.fromkeys(LABEL_FREE, 0.1)


def loss_weights(options: SteadyOptions) -> dict[str, float]:
    """The loss terms that are in use. If `losses` has no supervised term, `loss_type` is added."""
    named = options.losses or {}
    if name := min(named.keys() - _DEFAULT_WEIGHTS.keys(), default=None):
        raise InputError(
            f"losses: unknown term '{name}'; the terms are {', '.join(_DEFAULT_WEIGHTS)}."
            + suggest(name, _DEFAULT_WEIGHTS)
        )
    if named.keys() <= set(LABEL_FREE):
        named = {options.loss_type.removesuffix("_loss"): None, **named}
    weights = {name: _DEFAULT_WEIGHTS[name] if w is None else w for name, w in named.items()}
    if not any(weights.values()):
        raise InputError("losses: every term has the weight 0, so nothing would be learnt.")
    return {name: weight for name, weight in weights.items() if weight}


class LossArguments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    huber_delta: Positive = 0.1
    spacing: Positive | tuple[Positive, ...] | None = None
    viscosity: Positive | None = None
    monotone_input: str = SDF
    monotone_target: str | None = None
    monotone_sign: Literal[-1, 1] | None = None

    @classmethod
    def parse(cls, values: Mapping[str, Any] | None) -> "LossArguments":
        if name := min((values or {}).keys() - cls.model_fields.keys(), default=None):
            raise InputError(f"loss_args: unknown '{name}'.{suggest(name, cls.model_fields)}")
        try:
            return cls(**values or {})
        except ValidationError as error:
            raise InputError(f"loss_args: {explain(error)}") from None

    def grid_spacing(self, layout: Layout, statistics: Statistics) -> tuple[float, ...]:
        """Along each axis: as given, or by the coordinates, or by the SDF's step per cell."""
        if isinstance(self.spacing, tuple) and len(self.spacing) != layout.dim:
            raise InputError(f"loss_args: spacing needs one number, or {layout.dim} as in (y, x).")
        spacing = self.spacing or layout.spacing or statistics.spacing
        return tuple(spacing) if isinstance(spacing, tuple | list) else (spacing,) * layout.dim
