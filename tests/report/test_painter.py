"""The colour scales of field pictures."""

import numpy as np
import pytest

from hpc_train.geometry.coordinates import unlocated
from hpc_train.problems.painter import PredictedFlow, paint_flow, scales_of

RAMP = np.linspace(0, 1, 8) * np.ones((4, 1))


def flow(level, predicted_level):
    truth, predicted = {"p": level + RAMP}, {"p": predicted_level + RAMP}
    return PredictedFlow(unlocated((1.0, 1.0)), None, predicted, truth)


@pytest.mark.parametrize(
    ("other_level", "predicted_level", "limits"),
    [
        (101, 100.5, [(100, 102), (100, 102)]),
        (500, 100.5, [(100, 101.5), (100, 101.5)]),
        (500, 300, [(100, 101), (300, 301)]),
    ],
)
def test_scales_are_shared_unless_the_truth_would_look_flat(other_level, predicted_level, limits):
    flows = [flow(100, predicted_level), flow(other_level, other_level)]
    figure = paint_flow(flows[0], scales_of(flows, ["p"]))
    truth, predicted, _ = (axes for axes in figure.axes if axes.images)
    assert [axes.images[0].get_clim() for axes in (truth, predicted)] == limits
    assert ("another scale" in predicted.get_title("left")) == (limits[0] != limits[1])


def test_a_deviation_without_a_truth_has_a_scale_of_its_own():
    alone = PredictedFlow(unlocated((1.0, 1.0)), RAMP - 0.2, {"p": RAMP}, {}, {"p": 0.01 * RAMP})
    _, deviation = (image for axes in paint_flow(alone).axes for image in axes.images)
    assert deviation.get_clim() == pytest.approx((0, 0.01))
