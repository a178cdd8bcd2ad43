"""Measuring a run's error on its solved shots, to calibrate its error estimate."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np
import torch

from hpc_train.datasets.shots import Shots
from hpc_train.datasets.summary import is_labelled
from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.task import FlowTask
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.problems.steady.trust.traits import fluid_of, stacked, traits_of
from hpc_train.problems.trust.traits import SolvedCase, evenly
from hpc_train.util.quantities import relative_errors

# By split: the fewest and the most shots, and between those as many as have so many cells.
_LIMITS = {"train": (24, 192, 2**21), "validation": (8, 64, 2**19)}


def calibration_cases(
    task: FlowTask, training: TrainingRange, usable: Collection[str]
) -> list[Callable[[], SolvedCase]]:
    """`usable` names as `split/name` the shots that the weights were trained or validated on."""
    cases: list[Callable[[], SolvedCase]] = []
    for split, (fewest, most, cells) in _LIMITS.items():
        if data := task.splits.get(split):
            rows = [n for n, shot in enumerate(data.shots) if f"{split}/{shot.name}" in usable]
            count = min(most, max(fewest, cells // math.prod(training.layout.grid)))
            for place, index in enumerate(evenly(rows, count)):
                # The network knows the mirror images as well as the shots themselves.
                is_mirrored = split == "train" and place % 2 == 1
                cases.append(partial(_solved_case, task, training, data, index, split, is_mirrored))
    return cases


def _solved_case(
    task: FlowTask, training: TrainingRange, data: Shots, index: int, split: str, is_mirrored: bool
) -> SolvedCase:
    model, layout, name = task.model, training.layout, data.shots[index].name
    sample = {key: own.numpy() for key, own in data[index].items()}
    data.reader.close()
    fields = zip(layout.given, sample["given"], strict=True)
    given = {own: layout.restored(own, field) for own, field in fields}
    fields = zip(layout.targets, sample[f"targets{layout.levels - 1}"], strict=True)
    truth = {own: layout.restored(own, field, layout.fluid_cells(sample)) for own, field in fields}
    if is_mirrored and training.options.mirror in ("x", "y", "z"):
        given, truth = (_mirrored(training, own) for own in (given, truth))
        name += " in the mirror"

    physical = torch.from_numpy(np.stack(list(given.values())))[None].to(model.input_unit.device)
    found = model.by_name(model(model.shifted(physical)))
    predicted = {own: values[0].cpu().numpy() for own, values in found.items()}
    held_out, fluid = split != "train", fluid_of(training, given)
    traits = traits_of(training, given, predicted, with_signals=held_out)
    if not is_labelled(sample):  # It shows what is familiar, and has no error to measure.
        return SolvedCase(name, False, traits, 0.0)
    typical = training.statistics.typical(layout.targets)
    both = stacked(training, predicted), stacked(training, truth)
    error = relative_errors(layout.targets, *both, fluid, typical, layout.numbers)["rel_error"]
    misses = {
        own: float(predicted[own] - truth[own][fluid][0]) / scale
        for own, scale in training.number_scales.items()
    }
    return SolvedCase(name, held_out, traits, error, misses)


def _mirrored(training: TrainingRange, values: Mapping[str, Array]) -> dict[str, Array]:
    axis, negated = -1 - "xyz".index(str(training.options.mirror)), training.options.mirror_negate
    return {
        name: np.flip(-own if name in (negated or ()) else own, axis)
        for name, own in values.items()
    }
