"""The edges of the domain. Each fills ghost cells with the populations that stream in next."""

from hpc_train.lbm.jit import compiled
from hpc_train.lbm.lattice import Field


@compiled
def pressure_outlet(f: Field, speed: float, sound_speed: float) -> None:
    """Hold the right edge at a uniform pressure, and let the velocity leave unchanged.

    The pressure follows the excess of outflow over inflow as it does in a plane sound wave, so
    such waves leave without an echo. In a steady flow it is a constant, which has no effect.
    Linear extrapolation would be more accurate, but is unstable where the wake flows back in.
    """
    rows, last = f.shape[1] - 2, f.shape[2] - 2
    outflow = 0.0
    for y in range(1, rows + 1):
        outflow += f[1, y, last] + f[5, y, last] + f[8, y, last]
        outflow -= f[2, y, last] + f[6, y, last] + f[7, y, last]
    level = (outflow / rows - speed) / sound_speed
    for y in range(1, rows + 1):
        density = 0.0
        for i in range(9):
            density += f[i, y, last]
        jump = 2 * (level - density)  # The edge lies halfway to the ghost cell.
        f[2, y, last + 1] = f[2, y, last] + jump / 9
        f[6, y, last + 1] = f[6, y, last] + jump / 36
        f[7, y, last + 1] = f[7, y, last] + jump / 36


@compiled
def periodic_sides(f: Field) -> None:
    """Join the top to the bottom."""
    top = f.shape[1] - 2
    for i in (3, 5, 7):
        for x in range(f.shape[2]):
            f[i, 0, x] = f[i, top, x]
    for i in (4, 6, 8):
        for x in range(f.shape[2]):
            f[i, top + 1, x] = f[i, 1, x]


@compiled
def velocity_inlet(f: Field, speed: float) -> None:
    """Impose the inflow on the left edge, by bounce-back from a moving wall."""
    for y in range(1, f.shape[1] - 1):
        f[1, y, 0] = f[2, y, 1] + speed * (2 / 3)
        f[5, y - 1, 0] = f[6, y, 1] + speed / 6
        f[8, y + 1, 0] = f[7, y, 1] + speed / 6
