import numpy as np
import pytest

from hpc_train.lbm.convergence import is_unsteady
from hpc_train.lbm.jit import compiled
from hpc_train.lbm.kernel import stream_collide
from hpc_train.lbm.lattice import CX, CY, OPPOSITE, equilibrium, moments


def test_kernel_matches_the_textbook_update():
    source = np.random.default_rng(0).uniform(-0.02, 0.02, (9, 12, 37)).astype(np.float32)
    target = np.zeros_like(source)
    stream_collide(source, target, np.float32(1.4), np.float32(0.6))

    f = np.stack([np.roll(source[i], (CY[i], CX[i]), axis=(0, 1)) for i in range(9)])
    excess = f - equilibrium(moments(f))
    expected = f - 0.7 * (excess + excess[OPPOSITE]) - 0.3 * (excess - excess[OPPOSITE])
    np.testing.assert_allclose(target[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-7)


@pytest.mark.parametrize(("rate", "unsteady"), [(-0.02, False), (0, True), (0.02, True)])
def test_slow_decay_is_told_from_shedding(rate, unsteady):
    time = np.arange(0, 200, 0.5)
    residuals = (np.exp(rate * time) * (1.5 + np.sin(2 * time))).tolist()
    assert any(is_unsteady(residuals[:n]) for n in range(len(time))) == unsteady


def test_compiles_where_nothing_can_be_cached():
    # Numba refuses a function without a source file just as it refuses read-only folders.
    scope = {}
    exec("def double(values): values[0] *= 2", scope)
    values = np.ones(1)
    compiled(scope["double"])(values)
    assert values[0] == 2
