"""Shapes for the tests of `optimise`."""

from itertools import product

import numpy as np


def naca_rows(camber=0.0, is_blunt=False, count=41):
    """The thickness of a NACA 0012 on a parabola, in Selig's order."""
    x = (1 + np.cos(np.linspace(0, np.pi, count))) / 2
    last = 0.1015 if is_blunt else 0.1036
    half = 0.6 * (0.2969 * x**0.5 - 0.126 * x - 0.3516 * x**2 + 0.2843 * x**3 - last * x**4)
    x, half = np.r_[x, x[-2::-1]], np.r_[half, -half[-2::-1]]
    return np.column_stack([x, half + 4 * camber * x * (1 - x)])


def box_stl(without_floor=False):
    """1 by 0.5 by 0.6 round the origin, in two solids, with normals that point either way."""
    sides = []
    for axis, end in product(range(3), (-1, 1)):
        square = np.roll([[end, -1, -1], [end, 1, -1], [end, 1, 1], [end, -1, 1]], axis, 1)
        triangles = (square * [0.5, 0.25, 0.3])[[[0, 1, 2], [0, 2, 3]]]
        rows = ("".join("vertex {} {} {}\n".format(*row) for row in own) for own in triangles)
        text = "".join(f"facet normal 0 0 0\nouter loop\n{r}endloop\nendfacet\n" for r in rows)
        sides.append("" if without_floor and (axis, end) == (1, -1) else text)
    return f"solid front\n{sides[0]}endsolid front\nsolid rest\n{''.join(sides[1:])}endsolid rest\n"
