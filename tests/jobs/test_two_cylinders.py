import cmath

import pytest

from jobs.two_cylinders import solver


def test_no_flow_crosses_the_walls_at_the_least_gap():
    bodies = solver.cylinders(stagger=0.1, clearance=0.05, diameter=1.0)
    images = solver.doublets(bodies)
    for centre, radius in bodies:
        for normal in (cmath.rect(1, n / 10) for n in range(63)):
            assert abs((solver.velocity(centre + radius * normal, images) / normal).real) < 1e-8


def test_cylinders_far_apart_have_the_pressure_of_a_lone_one():
    text = solver.table({"stagger": 0, "clearance": 1e4, "diameter": 0.5}, solved=True)
    rows = [[float(word) for word in line.split(",")] for line in text.splitlines()[1:]]
    assert [row[5] for row in rows] == pytest.approx([0.5 - 2 * r[3] ** 2 for r in rows], abs=1e-6)
