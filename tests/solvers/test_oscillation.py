import numpy as np
import pytest

from hpc_train.solvers.lbm.oscillation import find_cycles

TIME = 0.125 * np.arange(200)
PHASE = 2 * np.pi * TIME / 2.93


def test_an_offset_and_ripples_leave_the_period_as_it_is():
    cycles = find_cycles(5 + np.sin(PHASE) + 0.3 * np.sin(3 * PHASE), 0.125)
    assert cycles.period == pytest.approx(2.93, rel=1e-4)
    assert cycles.is_regular


@pytest.mark.parametrize("rate", [0.01, -0.01])
def test_a_growing_or_dying_swing_is_not_regular(rate):
    cycles = find_cycles(np.exp(rate * TIME) * np.sin(PHASE), 0.125)
    assert not cycles.is_regular and cycles.is_dying == (rate < 0)
