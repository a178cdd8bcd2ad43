"""The compiled time step: boundaries, streaming and two-relaxation-time collision.

Streaming moves no data. All populations lie in one long array, the `tape`, and a step only shifts
the offset `at` where each direction's grid begins. Collision then works in place, which halves the
memory traffic. Solid and ghost cells collide like any other, so that the grid is one branch-free
loop. The boundary conditions overwrite every population that the fluid takes from those cells.
"""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, cast

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from hpc_train.solvers.lbm.boundaries import EdgeLinks, WallLinks
from hpc_train.solvers.lbm.lattice import LATTICES, SOUND_SPEED, Field, Lattice
from hpc_train.solvers.lbm.simd import WIDTH, Lanes

Offsets = NDArray[np.uint64]
P = ParamSpec("P")

DAMPING = 0.5  # The share of the density's departure from its running mean that a damping removes.
MEAN_WEIGHT = 0.5  # The weight of the newest density in that mean.


def compiled(function: Callable[P, None]) -> Callable[P, None]:
    """Compile on first call, and cache the result on disk where that is possible.

    The cache only notices edits to a function's own file, so all compiled code is in this file.
    After a change to the lattices, the lanes or the links' fields, touch this file too.
    """
    try:
        dispatcher = njit(cache=True, error_model="numpy")(function)
    except RuntimeError:  # Neither the install folder nor the user's cache folder is writable.
        dispatcher = njit(error_model="numpy")(function)
    return cast(Callable[P, None], dispatcher)


def new_tape(cells: int, shifts: Sequence[int], steps: int) -> tuple[Field, NDArray[np.int64]]:
    """Return a tape with room to slide for `steps`, and where each direction starts on it."""
    travel = steps * np.array(shifts)
    lengths = cells + WIDTH + np.abs(travel)
    return np.zeros(lengths.sum(), np.float32), lengths.cumsum() - lengths + np.maximum(travel, 0)


@compiled
def march(
    f: Field,
    tape: Field,
    starts: NDArray[np.int64],
    shifts: tuple[int, ...],
    steps: int,
    rates: tuple[np.float32, np.float32],
    edges: EdgeLinks,
    walls: WallLinks,
) -> None:
    """Take two or more steps from `f`, on (direction, cell), and leave the mean of the last two.

    The mean removes a checkerboard of momentum that flips sign at every step, and that the lattice
    conserves. A steady state passes through unchanged.
    """
    at = np.empty(len(shifts), np.uint64)
    for i in range(len(at)):
        at[i] = starts[i]
        _copy(f[i], tape[starts[i] :], f.shape[1])
    first = max(shifts) - 1
    blocks = (f.shape[1] - 2 * first + WIDTH - 1) // WIDTH
    for step in range(1, steps + 1):
        _fill_edges(tape, at, edges)
        _bounce_back(tape, at, walls)
        for i in range(len(at)):
            at[i] = starts[i] - step * shifts[i]
        _sweep(tape, at, shifts, first, blocks, rates[0], rates[1])  # type: ignore[call-arg]
        if step < steps - 1:
            continue
        for i in range(len(at)):
            grid, row = tape[starts[i] - step * shifts[i] :], f[i]
            if step < steps:
                _copy(grid, row, len(row))
            else:
                for k in range(len(row)):
                    row[k] = np.float32(0.5) * (row[k] + grid[k])


@compiled
def damp_sound(f: Field, weights: Field, mean_density: Field) -> None:
    """Relax the density to its running mean. A steady state passes through unchanged.

    Sound between the periodic sides never reaches the outlet, and viscosity damps it slowly.
    """
    sound = np.empty(len(mean_density), np.float32)
    for k in range(len(sound)):
        sound[k] = -mean_density[k]
    for i in range(len(f)):
        for k in range(len(sound)):
            sound[k] += f[i, k]
    for k in range(len(sound)):
        mean_density[k] += np.float32(MEAN_WEIGHT) * sound[k]
    for i in range(len(f)):
        share = np.float32(DAMPING) * weights[i]
        for k in range(len(sound)):
            f[i, k] -= share * sound[k]


@register_jitable
def _copy(source: Field, target: Field, count: int) -> None:
    for k in range(count):  # Assigning a slice takes seconds to compile.
        target[k] = source[k]


@register_jitable(error_model="numpy")
def _fill_edges(tape: Field, at: Offsets, edges: EdgeLinks) -> None:
    """Put the populations that stream in next into the ghost cells."""
    sides, inlet, outlet, last = edges.sides, edges.inlet, edges.outlet, edges.last_cells
    for k in range(len(sides)):
        grid = at[sides[k, 0]]
        tape[grid + sides[k, 1]] = tape[grid + sides[k, 2]]
    for k in range(len(inlet)):
        tape[at[inlet[k, 0]] + inlet[k, 1]] = tape[at[inlet[k, 2]] + inlet[k, 3]] + edges.push[k]

    # The outlet's pressure follows the excess of outflow over inflow as it does in a plane sound
    # wave, so such waves leave without an echo. In a steady flow it is a constant, of no effect.
    outflow, momentum, density = 0.0, 0.0, edges.last_density
    for k in range(len(last)):
        mass = flux = np.float32(0)
        for i in range(len(at)):
            mass += tape[at[i] + last[k]]
            flux += tape[at[i] + last[k]] * edges.downstream[i]
        density[k] = mass
        outflow += float(flux)
        momentum += float(flux) ** 2
    level = np.float32((outflow - edges.inflow) / len(last) / SOUND_SPEED)
    if edges.is_unsteady:
        # A passing vortex trades pressure for momentum flux. Holding the pressure against that
        # would send sound upstream, and shake the bodies.
        level -= np.float32((momentum / len(last) - (outflow / len(last)) ** 2) / SOUND_SPEED**2)
    # The velocity leaves unchanged. Extrapolating it is unstable where the wake flows back in.
    for k in range(len(outlet)):
        i, slot = outlet[k, 0], outlet[k, 2]
        jump = np.float32(2) * (level - density[slot])  # The edge lies halfway to the ghost cell.
        tape[at[i] + outlet[k, 1]] = tape[at[i] + last[slot]] + edges.weights[i] * jump


@register_jitable(error_model="numpy")
def _bounce_back(tape: Field, at: Offsets, walls: WallLinks) -> None:
    """Put the reflected populations into the solid cells, from where they stream to the fluid."""
    links = walls.links
    for body in range(len(walls.bounds) - 1):
        gained, moved = np.float32(0), np.float32(1e-30)
        for k in range(walls.bounds[body], walls.bounds[body + 1]):
            out, back, cell = at[links[k, 0]], at[links[k, 1]], links[k, 2]
            extra = walls.slopes[k] * (tape[out + links[k, 4]] - tape[back + cell])
            tape[back + links[k, 3]] = tape[out + cell] + extra
            walls.shares[k] = abs(extra)
            gained += extra
            moved += abs(extra)
        # Interpolation does not conserve mass. Correcting each link would cost an order of
        # accuracy, since most of it is flow along the wall; only a body's total is a true error.
        # Each link is corrected in proportion to what it moved, so fluid at rest stays at rest.
        for k in range(walls.bounds[body], walls.bounds[body + 1]):
            tape[at[links[k, 1]] + links[k, 3]] -= walls.shares[k] * (gained / moved)


def _collide(lattice: Lattice, f: Sequence[Lanes], even: Lanes, odd: Lanes) -> list[Lanes]:
    """Relax the sums of opposite populations at the rate `even`, their differences at `odd`."""
    forward = lattice.velocities[1::2]
    sums = [one + other for one, other in zip(f[1::2], f[2::2], strict=True)]
    nets = [one - other for one, other in zip(f[1::2], f[2::2], strict=True)]
    density = _total([f[0], *sums])
    velocity = [_signed_total(signs, nets) for signs in zip(*forward, strict=True)]
    isotropic = density - _total([part * part for part in velocity]) * 1.5
    keep_even, keep_odd = even * -0.5 + 0.5, odd * -0.5 + 0.5
    moving, halves = [], []
    for c, weight, both, net in zip(forward, lattice.weights[1::2], sums, nets, strict=True):
        along = _signed_total(c, velocity)
        half = (
            keep_even * both + even * weight * isotropic + even * (4.5 * weight) * (along * along)
        )
        skew = keep_odd * net + odd * (3 * weight) * along
        moving += [half + skew, half - skew]
        halves.append(half)
    # The rest population takes the remainder, so rounded weights cannot create mass.
    return [density - _total(halves) * 2, *moving]


def _total(terms: Sequence[Lanes]) -> Lanes:
    """Pairwise summation, so that the additions need not wait for each other."""
    middle = len(terms) // 2
    return _total(terms[:middle]) + _total(terms[middle:]) if middle else terms[0]


def _signed_total(signs: Sequence[int], terms: Sequence[Lanes]) -> Lanes:
    plus, minus = ([t for s, t in zip(signs, terms, strict=True) if s == sign] for sign in (1, -1))
    return _total(plus) - _total(minus) if minus else _total(plus)


@intrinsic
def _sweep(
    typing: Any, tape: Any, at: Any, shifts: Any, first: Any, blocks: Any, even: Any, odd: Any
) -> Any:
    """Collide `blocks` blocks of cells in place. The number of `shifts` selects the lattice."""
    (lattice,) = (each for each in LATTICES.values() if len(each.weights) == len(shifts))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(tape)(context, builder, values[0]).data
        places = context.make_array(at)(context, builder, values[1]).data
        grids = [
            builder.gep(data, [builder.load(cgutils.gep(builder, places, i))])
            for i in range(len(shifts))
        ]
        rates = [Lanes.repeat(builder, rate) for rate in values[5:]]
        with cgutils.for_range(builder, values[4]) as loop:
            cell = builder.add(values[3], builder.mul(loop.index, loop.index.type(WIDTH)))
            pointers = [builder.gep(grid, [cell]) for grid in grids]
            before = [Lanes.load(builder, pointer) for pointer in pointers]
            for after, pointer in zip(_collide(lattice, before, *rates), pointers, strict=True):
                after.store(pointer)

    index, real = types.intp, types.float32
    return types.void(tape, at, shifts, index, index, real, real), emit
