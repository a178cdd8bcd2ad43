"""The parts of an ensemble that are particular to the ragged prediction files of meshes."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.prediction_writer import Schema
from hpc_train.runfiles.predictions import Predictions

SHARED_ATTRIBUTES = ("data_dir", "error_fields", "case_parameters", "regression")


def shared_names(member: Predictions) -> list[str]:
    """The variables that all members have alike: geometry, parameters, scales and regression."""
    fields = {name + kind for name in member.targets for kind in ("", "_hat")}
    regressed = json.loads(member.attributes["regression"])["degrees"]
    return [
        *(name for name in member.ragged if name not in fields),
        *json.loads(member.attributes["case_parameters"]),
        *(f"{name}_scale" for name in member.error_fields),
        *(f"{name}_regression" for name in regressed if name in member.targets),
    ]


def scored_targets(member: Predictions) -> list[str]:
    """The model's own targets, without the loads and coefficients that follow from them."""
    errors = (name for name in member.error_fields if name.startswith(HEADLINE))
    return [target for name in errors for target in member.error_fields[name]]


def ragged_schema(member: Predictions, scores: list[str]) -> Schema:
    stored = member.ragged_variables()
    fields = {name: stored[name] for name in shared_names(member)}
    for name in member.targets:
        predicted = stored[f"{name}_hat"]
        text = f"calibrated standard deviation of the {predicted.attributes['long_name']}"
        spread = replace(predicted, attributes={**predicted.attributes, "long_name": text})
        fields |= {name: stored[name], f"{name}_hat": predicted, f"{name}_std": spread}
    return Schema(fields=fields, scores=scores)


def stated_errors(
    member: Predictions,
    found: Mapping[str, Array],
    truth: Mapping[str, Array],
    shared: Mapping[str, Array],
) -> dict[str, float]:
    """One sample's errors as the member's file defines them, and the mean over the quantities."""
    errors, varying = {}, []
    for name, fields in member.error_fields.items():
        square = sum(np.mean((found[own] - truth[own]) ** 2) for own in fields)
        errors[name] = float(np.sqrt(square) / (scale := shared[f"{name}_scale"]))
        if name.startswith(HEADLINE) and scale > 0:
            varying.append(errors[name])
    return {HEADLINE: sum(varying) / len(varying) if varying else math.nan} | errors
