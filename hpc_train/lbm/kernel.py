"""Streaming and two-relaxation-time collision, fused into one pass over memory."""

import numpy as np

from hpc_train.lbm.jit import compiled
from hpc_train.lbm.lattice import Field


@compiled
def stream_collide(source: Field, target: Field, even: np.float32, odd: np.float32) -> None:
    """Pull populations from `source`, collide them, and store them in `target`.

    Solid and ghost cells are updated like any other, so that the grid is one branch-free loop
    that vectorises. The boundaries overwrite all that the fluid reads from those cells.
    """
    row = source.shape[2]
    old, new = source.reshape(9, -1), target.reshape(9, -1)
    first = row + 1
    # Slices let the loop count from zero, which spares it the checks for negative indices.
    s0, s1, s2 = old[0, first:], old[1, first - 1 :], old[2, first + 1 :]
    s3, s4 = old[3, first - row :], old[4, first + row :]
    s5, s6 = old[5, first - row - 1 :], old[6, first + row + 1 :]
    s7, s8 = old[7, first - row + 1 :], old[8, first + row - 1 :]
    t0, t1, t2 = new[0, first:], new[1, first:], new[2, first:]
    t3, t4, t5 = new[3, first:], new[4, first:], new[5, first:]
    t6, t7, t8 = new[6, first:], new[7, first:], new[8, first:]

    half, three_halves, nine_halves = np.float32(0.5), np.float32(1.5), np.float32(4.5)
    keep_even, keep_odd = half - half * even, half - half * odd
    axis_even, axis_odd = even / np.float32(9), odd / np.float32(3)
    corner_even, corner_odd = even / np.float32(36), odd / np.float32(12)

    for k in range(old.shape[1] - 2 * first):
        sum_x, sum_y, sum_up, sum_down = s1[k] + s2[k], s3[k] + s4[k], s5[k] + s6[k], s8[k] + s7[k]
        net_x, net_y, net_up, net_down = s1[k] - s2[k], s3[k] - s4[k], s5[k] - s6[k], s8[k] - s7[k]
        density = s0[k] + (sum_x + sum_y) + (sum_up + sum_down)
        u, v = net_x + (net_up + net_down), net_y + (net_up - net_down)
        up, down = u + v, u - v
        isotropic = density - three_halves * (u * u + v * v)

        even_x = keep_even * sum_x + axis_even * (isotropic + nine_halves * u * u)
        even_y = keep_even * sum_y + axis_even * (isotropic + nine_halves * v * v)
        even_up = keep_even * sum_up + corner_even * (isotropic + nine_halves * up * up)
        even_down = keep_even * sum_down + corner_even * (isotropic + nine_halves * down * down)
        odd_x, odd_y = keep_odd * net_x + axis_odd * u, keep_odd * net_y + axis_odd * v
        odd_up = keep_odd * net_up + corner_odd * up
        odd_down = keep_odd * net_down + corner_odd * down

        # The rest population takes the remainder, so rounded weights cannot create mass.
        moving = (even_x + even_y) + (even_up + even_down)
        t0[k] = density - (moving + moving)
        t1[k], t2[k] = even_x + odd_x, even_x - odd_x
        t3[k], t4[k] = even_y + odd_y, even_y - odd_y
        t5[k], t6[k] = even_up + odd_up, even_up - odd_up
        t8[k], t7[k] = even_down + odd_down, even_down - odd_down
