"""What --angle means, for each way in which a training set may have turned its cases."""

import math

import numpy as np
import pytest

from hpc_train.problems.conditions.angles import Angles
from hpc_train.problems.conditions.evidence import SeenCase
from hpc_train.problems.conditions.placing import UsualPlace
from hpc_train.util.errors import InputError


def trained_on(inputs, body=lambda a: 0, inflow=lambda a: 0, count=20):
    """Each argument is a function of a shot's angle. `inputs` also takes a number from 1 to 2."""
    random, seen = np.random.default_rng(0), []
    for angle, other in zip(*random.uniform([-4, 1], [12, 2], (count, 2)).T, strict=True):
        measured = {"angle": body(angle) + random.normal(0.3, 0.2), "thickness": 0.11 * other}
        seen.append(SeenCase(inputs(angle, other), measured, inflow(angle)))
    return Angles(list(seen[0].inputs), seen)


def same(angle):
    return angle


def components(angle, speed):
    return {
        "ux": speed * math.cos(math.radians(angle)),
        "uy": speed * math.sin(math.radians(angle)),
    }


@pytest.mark.parametrize(("name", "unit"), [("alpha", 1), ("AoA", math.pi / 180), ("p3", -1)])
def test_an_input_that_turned_the_body(name, unit):
    angles = trained_on(lambda angle, other: {name: unit * angle, "Re": other}, body=same)
    for angle, values in ((5, {}), (None, {name: 5 * unit}), (5, {name: 5 * unit})):
        found = angles.resolve(angle, values, "airfoil")
        assert (found.turn, found.values[name]) == pytest.approx((5, 5 * unit))
    assert angles.resolve(None, {name: 5 * unit}, "polygon").turn is None
    with pytest.raises(InputError, match=f"--angle is 5, but {name} is"):
        angles.resolve(5, {name: 8 * unit}, "airfoil")
    with pytest.raises(InputError, match="this shape stays as it is"):
        angles.resolve(None, {name: 0}, "fixed", swept=[name])
    assert not list(angles.contradictions({name: 5 * unit, "Re": 1}, {"angle": 5.5}))
    assert "lies at about 10" in next(angles.contradictions({name: 5 * unit}, {"angle": 10.5}))


def test_an_input_that_turned_the_inflow_leaves_the_shape_alone():
    angles = trained_on(lambda angle, _: {"alpha": angle, **components(angle, 1)}, inflow=same)
    for kind in ("airfoil", "fixed"):
        for angle, values in ((30, {}), (None, {"alpha": 30})):
            found = angles.resolve(angle, values, kind)
            assert found.turn is None
            assert found.values == pytest.approx({"alpha": 30, "ux": 0.75**0.5, "uy": 0.5})
    assert "inflow is at 2.0" in next(angles.contradictions(found.values, {}, inflow=2))


def test_components_need_a_speed_if_that_varied():
    angles = trained_on(components, inflow=same)
    expected = pytest.approx(components(30, 5))
    assert angles.resolve(30, {"speed": 5}, "airfoil").values == expected
    assert angles.resolve(30, {}, "fixed", own={"ux": 3, "uy": 4}).values == expected
    for values in ({}, {"ux": 2}, {"ux": 2, "uy": 0}):
        with pytest.raises(InputError, match="--set speed=VALUE"):
            angles.resolve(30, values, "airfoil")


@pytest.mark.parametrize(
    "angles",
    [
        Angles(["alpha"], []),  # An older run.
        trained_on(lambda angle, _: {"alpha": angle}, body=same, count=3),
        trained_on(lambda angle, _: {"alpha": angle}, body=lambda angle: angle / 3),  # A flap.
        trained_on(lambda angle, _: {"alpha": angle}, lambda angle: 20 * np.sin(9 * angle), same),
    ],
)
def test_weak_evidence_stops_or_warns(angles):
    with pytest.raises(InputError, match="give --set alpha=VALUE without --angle"):
        angles.resolve(4, {}, "airfoil")
    found = angles.resolve(4, {"alpha": 4}, "airfoil")
    assert found.turn == 4 and "may turn the flow as well" in found.warnings[0]
    found = angles.resolve(None, {"alpha": 4}, "airfoil")
    assert found.turn is None and not found.warnings


def test_an_input_that_the_shape_contradicts():
    angles = trained_on(lambda angle, other: {"t": 0.1 * other, "Re": 100 + angle**2})
    assert not list(angles.contradictions({"t": 0.15, "Re": 5}, {"thickness": 0.17}))
    (text,) = angles.contradictions({"t": 0.19, "Re": 5}, {"thickness": 0.132})
    assert "t is 0.19, but the body's shape means about 0.12" in text


def test_a_body_goes_where_the_training_bodies_were_at_its_angle():
    def body(angle, camber, shift=0j):
        middle = shift + (0.25 + 0.6j * camber) * np.exp(-1j * math.radians(angle))
        place = {"x": middle.real, "y": middle.imag}
        return {"angle": angle, "camber": camber, "thickness": 0.1, "length": 1.0, **place}

    draws = np.random.default_rng(0).uniform([-4, 0, -1], [12, 0.06, 1], (30, 3))
    place = UsualPlace.of([body(a, c) for a, c, _ in draws])
    assert place.shift(body(-6, 0.02, 1 + 2j)) == pytest.approx([-1, -2], abs=0.003)
    assert not place.warning(body(4, 0.02)) and "-0.01" in place.warning(body(4, 0.02, 0.015j))
    assert UsualPlace.of([body(*own) for own in draws]) is None
