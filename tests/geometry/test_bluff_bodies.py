import numpy as np
import pytest

from hpc_train.geometry.bluff_bodies import BLUFF_KINDS, FRONTAL_SIZES, frontal_span, random_body


@pytest.mark.parametrize("kind", BLUFF_KINDS)
def test_the_frontal_size_is_the_height_of_the_bodys_shadow(kind):
    x, y = np.meshgrid(np.linspace(-1, 1, 51), np.linspace(-1, 1, 201))
    for seed in range(3):
        body = random_body(np.random.default_rng(seed), [kind])
        assert FRONTAL_SIZES[0] <= frontal_span(body) <= FRONTAL_SIZES[1]
        shadow = np.ptp(y[body.signed_distance(x, y) <= 0])
        assert frontal_span(body) == pytest.approx(shadow + 0.01, abs=0.015)
