import numpy as np
import pytest

from hpc_train.solvers.lbm.boundaries import edge_links, wall_links, with_ghosts
from hpc_train.solvers.lbm.convergence import is_unsteady
from hpc_train.solvers.lbm.kernel import compiled, march, new_tape
from hpc_train.solvers.lbm.lattice import LATTICES


@pytest.mark.parametrize("dim", [2, 3])
def test_lattice_is_isotropic(dim):
    c, w, one = np.array(LATTICES[dim].velocities), np.array(LATTICES[dim].weights), np.eye(dim)
    assert len(w) == {2: 9, 3: 19}[dim] and w.sum() == pytest.approx(1)
    np.testing.assert_allclose(np.einsum("i,ia,ib->ab", w, c, c), one / 3, atol=1e-15)
    pairs = sum(np.einsum(f"{way}->abcd", one, one) for way in ("ab,cd", "ac,bd", "ad,bc"))
    fourth = np.einsum("i,ia,ib,ic,id->abcd", w, c, c, c, c)
    np.testing.assert_allclose(fourth, pairs / 9, atol=1e-15)


@pytest.mark.parametrize("shape", [(11, 37), (5, 7, 13)])
def test_kernel_matches_the_textbook_update(shape):
    lattice, fluid = LATTICES[len(shape)], np.ones(shape, bool)
    count = len(lattice.weights)
    history = [np.random.default_rng(0).uniform(-0.02, 0.02, (count, *shape)).astype(np.float32)]
    opposite = [lattice.opposite(i) for i in range(count)]
    for _ in range(3):
        moves = zip(history[-1], lattice.velocities, strict=True)
        f = np.stack([np.roll(old, c[::-1], range(len(shape))) for old, c in moves])
        excess = f - lattice.equilibrium(lattice.moments(f))
        history.append(f - 0.7 * (excess + excess[opposite]) - 0.3 * (excess - excess[opposite]))

    f = np.stack([with_ghosts(part) for part in history[0]])
    shifts, rates = lattice.shifts(f.shape[1:]), (np.float32(1.4), np.float32(0.6))
    edges = edge_links(lattice, fluid, lambda y, *z: 0 * y)
    walls = wall_links(lattice, fluid.astype(np.float32), fluid)
    march(f.reshape(count, -1), *new_tape(f[0].size, shifts, 3), shifts, 3, rates, edges, walls)
    # In three steps, the inlet and the outlet reach three cells in.
    inner = f[:, *[slice(1, -1)] * len(shape)][..., 3:-3]
    np.testing.assert_allclose(inner, (history[2] + history[3])[..., 3:-3] / 2, atol=1e-7)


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
