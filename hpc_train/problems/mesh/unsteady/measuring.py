"""Measuring the `Modes` of a new run, on a sample of its training frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.measuring import measure_encoding
from hpc_train.problems.mesh.scaling import TargetScaling
from hpc_train.problems.mesh.summary import ShotSummary
from hpc_train.problems.mesh.unsteady.anchors import Places, choose_anchors, places_of, stencil
from hpc_train.problems.mesh.unsteady.cases import at_anchors, geometry_code, inputs_at_anchors
from hpc_train.problems.mesh.unsteady.modes import Modes
from hpc_train.problems.mesh.unsteady.reading import (
    TrajectorySet,
    by_target,
    live_places,
    place_counts,
)
from hpc_train.problems.rollouts.trajectories import Trajectory

ReadFrames = Callable[[Shot, int, int, int], Array]  # As `Space.frames`.
_FRAMES, _FRAMES_FOR_SIZES, _MESHES = 512, 16, 8
_MOST_MODES, _MOST_INPUT_MODES = 128, 8
_LEFT_OUT = 3e-4  # The share of the variance that the modes need not hold.
_WALL_WEIGHT = 0.5  # Of a quantity on the wall in the inner product, beside one at the points.
_LEAST_VARIANCE = 1e-6  # Of a normalised value. A quantity that varies less is not magnified.
_RIDGE = 1e-3
_WIDE = 1.1  # See `ParameterScaling.wide`.


def summarised(
    data: TrajectorySet, training: Sequence[Trajectory], frames: ReadFrames, reading: ShotReading
) -> TrajectorySet:
    """A training shot's means and deviations are those of several of its training frames."""
    parts = {own.shot: own for own in training}
    splits = {"train": list(parts), "others": [s for s in data.shots if s not in parts]}
    last = {shot: own.first + own.frames - 1 for shot, own in parts.items()}
    data = replace(data, splits=splits, shown_frames=last)

    def summary(shot: Shot) -> ShotSummary:
        found = data.summarise(shot)
        if shot not in parts:
            return found
        numbers = parts[shot].first + _spread(parts[shot].frames, _FRAMES_FOR_SIZES)
        each = (by_target(frames(shot, n, 1, 1), found.points, data.layout) for n in numbers)
        moments = [[(v.mean(dtype=float), v.var(dtype=float)) for v in e.values()] for e in each]
        means, variances = np.array(moments).transpose(2, 0, 1)
        deviations = np.sqrt(variances.mean(0) + means.var(0))
        return replace(found, means=means.mean(0).tolist(), deviations=deviations.tolist())

    summaries = reading.gathered("Measuring", data.shots, summary)
    return replace(data, summaries=dict(zip(data.shots, summaries, strict=True)))


def measure_modes(
    data: TrajectorySet,
    training: Sequence[Trajectory],
    frames: ReadFrames,
    stride: int,
    reading: ShotReading,
) -> Modes:
    """For a set from `summarised`. All ranks must call it, and get the same result."""
    steady, layout = measure_encoding(data, reading, no_slip=False), data.layout
    encoding = reading.comm.on_root(lambda: _with_power_laws(steady, data))

    def places(shot: MeshShot) -> Places:
        return places_of(shot, place_counts(shot, layout), encoding.lengths)

    few = data.splits["train"][:: -(-len(training) // _MESHES)]
    anchors = reading.comm.on_root(lambda: choose_anchors([places(data.read(s)) for s in few]))
    live = live_places(tuple(map(len, anchors)), layout)
    some = training[:: -(-2 * len(training) // _FRAMES)]

    def sample(own: Trajectory) -> tuple[Array, Array, Array, Array, bool]:
        """Normalised frames, the mean square change by channel, and what describes the case."""
        shot, values, changes = data.read(own.shot), [], np.zeros(len(live))
        to_anchors, code = stencil(places(shot), anchors), geometry_code(shot, encoding)
        for number in own.first + _spread(own.frames - stride, _FRAMES // len(some)):
            pair = (
                at_anchors(frames(own.shot, number, 2, stride), to_anchors, code, encoding) * live
            )
            values.append(pair[0][live].astype(np.float32))
            changes += np.square(pair[1] - pair[0]).sum(1)
        inputs = inputs_at_anchors(shot, encoding, to_anchors, len(anchors[0]))
        is_exact = not stencil(anchors, places(shot)).gaps.any()
        return np.array(values), changes / len(values), code, inputs, is_exact

    found = list(zip(*reading.gathered("Finding modes", some, sample), strict=True))

    def combine() -> Modes:
        values, (changes, codes, inputs, is_exact) = np.vstack(found[0]), map(np.array, found[1:])
        channels = live.nonzero()[0]
        weights = _channel_weights(values, channels, layout)
        roots = np.sqrt(weights)[channels]
        mean, shapes, sizes, share = principal_components(values * roots, _MOST_MODES)
        input_mean, input_shapes, input_sizes, _ = principal_components(inputs, _MOST_INPUT_MODES)
        is_varied = input_sizes > 1e-3 * np.sqrt(inputs.shape[1])
        input_shapes = (input_shapes / input_sizes.max(initial=1e-30))[is_varied]
        codes = np.hstack([codes, (inputs - input_mean) @ input_shapes.T])
        size = float(sizes[0]) or 1.0
        swings = np.array([own.var(0) @ weights[channels] for own in found[0]])
        paces = np.sqrt(changes @ weights / swings.clip(0.01 * size**2))
        return Modes(
            encoding,
            *anchors,
            mean=(mean / roots).astype(np.float32),
            shapes=(shapes / roots * size).astype(np.float32),
            weights=weights / size**2,
            sizes=sizes / size,
            held_share=np.array(share),
            pace=fit_logarithm(codes, paces.clip(max(0.1 * paces.mean(), 1e-6))),
            input_mean=input_mean,
            input_shapes=input_shapes,
            is_exact=np.array(is_exact.all()),
        )

    return reading.comm.on_root(combine)


def _with_power_laws(encoding: Encoding, data: TrajectorySet) -> Encoding:
    """A field's size then follows a power of each positive parameter, as the pressure does with
    the inlet speed. Any other curve would leave a bend between the cases, which a blend misses."""
    summaries = [data.summaries[shot] for shot in data.splits["train"]]
    parameters = replace(encoding.parameters, wide=_WIDE)
    codes = np.array([parameters.code(own.parameters) for own in summaries])
    codes[:, np.flatnonzero(np.isin(parameters.varied, parameters.logarithmic))] = 0
    targets = TargetScaling.of(data.layout, summaries, codes)
    return replace(encoding, parameters=parameters, targets=targets)


def principal_components(samples: Array, most: int) -> tuple[Array, Array, Array, float]:
    """The mean, the unit directions, the RMS along each, and the share of the variance in them."""
    mean = samples.mean(0, dtype=float)
    centred = samples - mean
    variances, mixtures = np.linalg.eigh(centred @ centred.T)
    variances, mixtures = variances[::-1].clip(0), mixtures.T[::-1]
    shares = np.cumsum(variances) / variances.sum() if variances.any() else np.ones(1)
    count = min(most, 1 + int(np.sum(shares < 1 - _LEFT_OUT)))
    lengths = np.sqrt(variances[:count])
    directions = mixtures[:count] @ centred / lengths[:, None].clip(1e-30)
    return mean, directions, lengths / np.sqrt(len(samples)), float(shares[count - 1])


def fit_logarithm(codes: Array, values: Array) -> Array:
    """The factors by which a case's code gives the logarithm of its value. Each code has a 1."""
    centred, logs = codes - codes.mean(0), np.log(values)
    gram = centred.T @ centred + _RIDGE * len(codes) * np.eye(codes.shape[1])
    slopes = np.linalg.solve(gram, centred.T @ logs)
    slopes[(codes == 1).all(0).argmax()] += np.mean(logs - codes @ slopes)
    return np.asarray(slopes)


def _channel_weights(values: Array, channels: Array, layout: MeshLayout) -> Array:
    """With these, each quantity has a fixed share of the variance, however many anchors it has."""
    variances = np.bincount(channels, values.var(0, dtype=float) + _LEAST_VARIANCE)
    weights = np.zeros(len(variances))
    for quantity in layout.quantities:
        own = list(quantity.columns)
        share = 1.0 if own[0] < len(layout.targets.points) else _WALL_WEIGHT
        weights[own] = share / variances[own].sum()
    return weights


def _spread(frames: int, most: int) -> Array:
    """Numbers of frames. The golden ratio's multiples fall in step with no period."""
    if frames <= most:
        return np.arange(frames)
    return np.sort(np.arange(most) * (5**0.5 - 1) / 2 % 1 * frames).astype(int)
