"""The player's clips: which frames and pixels of a rollout fit into the page."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hpc_train.problems.painter import MOST_TARGETS, with_units
from hpc_train.problems.rollouts.report.coarsening import Coarsener
from hpc_train.problems.rollouts.report.pictures import colour_scales
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import PREDICTED, TRUE, View
from hpc_train.runfiles.names import HEADLINE
from hpc_train.util.plotting.player import Clip, Film, PlayedField, Player
from hpc_train.util.plotting.style import counted, number

MOST_BYTES = 3_500_000  # Of all clips in the page.
# Of all frames of all panels. A trial with few pixels shows how well they compress.
_TRIAL_PIXELS, _MOST_PIXELS = 3_000_000, 30_000_000
_ERROR_STEP = 3  # An error is often noise, which takes much room, so it gets every third colour.
_LONGEST_SIDE = 400  # A panel is about as wide on a screen.
_FEWEST_FRAMES, _MOST_FRAMES = 40, 300  # Pictures get coarser before fewer frames are shown.
_FRAMES_PER_PERIOD = 6  # With fewer, an oscillation would flicker, stand still or run backwards.


def make_player(rollouts: Rollouts, views: Mapping[str, Sequence[View]]) -> Player | None:
    """`views` are those of each of the rollouts' picks."""
    played = [(pick, view) for pick, own in views.items() for view in own]
    if not played:
        return None
    panels = sum(3 * len(view.fields[:MOST_TARGETS]) for _, view in played)
    pixels, is_trial = float(_TRIAL_PIXELS), True
    while True:
        clips = [_clip(rollouts, pick, view, pixels / panels) for pick, view in played]
        size = sum(clip.size for clip in clips)
        if size <= MOST_BYTES and not is_trial:
            return Player(clips)
        used = sum(3 * len(c.fields) * len(c.captions) * c.rows * c.columns for c in clips)
        pixels = min(_MOST_PIXELS, 0.97 * min(pixels, used) * MOST_BYTES / size)
        is_trial = False


def chosen_frames(steps: int, middle: int, most: int, longest_stride: float) -> list[range]:
    """At most `most` frames: evenly spread, or else in stretches that keep to `longest_stride`.

    The stretches lie at the start, before the step `middle` if there is room, and at the end.
    """
    stride = math.ceil(steps / most)
    if stride <= longest_stride:
        return [range((steps - 1) % stride, steps, stride)]
    stride = max(1, int(longest_stride))
    reach = most // 3 * stride
    ends = [middle, steps] if 2 * reach <= middle <= steps - reach else [steps]
    reach = most // (1 + len(ends)) * stride
    return [range(0, reach, stride), *(range(e - reach + stride - 1, e, stride) for e in ends)]


def _clip(rollouts: Rollouts, pick: str, view: View, pixels: float) -> Clip:
    """`pixels` is the most for all frames of one panel."""
    shot, plane = view.shot, view.plane
    steps, known = rollouts.steps(shot), rollouts.true_steps(shot)
    shape = plane.cut(plane.solid).shape
    factor = math.ceil(max(shape) / _LONGEST_SIDE)
    while _pixels(shape, factor) * min(steps, _FEWEST_FRAMES) > pixels and factor < max(shape):
        factor += 1
    most = int(np.clip(pixels // _pixels(shape, factor), _FEWEST_FRAMES, _MOST_FRAMES))
    has_blown_up, period = shot in rollouts.blown_up, rollouts.period(shot)
    # No period is measured of a rollout that blew up, and it may have a quick one.
    longest = 1 if has_blown_up else math.inf if math.isnan(period) else period / _FRAMES_PER_PERIOD
    middle = steps // 2 if has_blown_up and not 0 < known < steps else known
    stretches = chosen_frames(steps, middle, most, max(1, longest))
    frames = [frame for stretch in stretches for frame in stretch]
    fields, coarse = [], Coarsener(plane.cut(plane.solid), factor)
    for name in view.fields[:MOST_TARGETS]:
        predicted, truth = (
            np.reshape(
                [coarse(plane.cut(view.field(name, kind, n))) for n in frames if n < end],
                (-1, *coarse.shape),
            )
            for kind, end in ((PREDICTED, steps), (TRUE, known))
        )
        scale, of_error = colour_scales(truth, predicted, has_blown_up)
        error = predicted[: len(truth)] - truth
        parts = ((truth, scale, 1), (predicted, scale, 1), (error, of_error, _ERROR_STEP))
        films = [Film.of(values, s.colours, s.low, s.high, step) for values, s, step in parts]
        fields.append(PlayedField(with_units(plane.frame, name), films))
    errors = view.files.read(shot, f"{HEADLINE}_by_step")
    captions = [_caption(rollouts, shot, frame, errors[frame]) for frame in frames]
    name = "; ".join(filter(None, (rollouts.title(pick), plane.title)))
    note, (rows, columns) = _note(view, stretches, steps), coarse.shape
    if factor > 1:
        note += f" The pictures are averaged to {rows} x {columns} pixels."
    return Clip(name, rows, columns, plane.aspect, captions, note, fields)


def _pixels(shape: tuple[int, ...], factor: int) -> int:
    return math.prod(math.ceil(side / factor) for side in shape)


def _caption(rollouts: Rollouts, shot: str, frame: int, error: float) -> str:
    text = rollouts.moment(frame).replace("step", "Step", 1)
    if math.isfinite(error):
        text += f": {HEADLINE} {number(error, HEADLINE)}"
    if frame + 2 == rollouts.blown_up.get(shot):
        text += ". The next step blows up"
    return f"{text}."


def _note(view: View, stretches: Sequence[range], steps: int) -> str:
    (upright, horizontal), ((bottom, top), (left, right)) = view.plane.axes, view.plane.edges
    text = (
        f"{horizontal} runs from {left:.4g} to {right:.4g}, and {upright} upwards from "
        f"{bottom:.4g} to {top:.4g}."
    )
    stride = stretches[0].step
    if len(stretches) > 1:
        parts = ", ".join(f"{own[0] + 1:,} to {own[-1] + 1:,}" for own in stretches)
        text += f" Of {counted(steps, 'step')}, these are shown: {parts}"
        text += f", and of them one in {stride}." if stride > 1 else "."
    elif stride > 1:
        text += f" One in {stride} of the {counted(steps, 'step')} is shown."
    if view.fields[MOST_TARGETS:]:
        text += f" Not played: {', '.join(view.fields[MOST_TARGETS:])}."
    return text
