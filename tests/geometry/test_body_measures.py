import numpy as np
import pytest

from hpc_train.geometry.body_measures import measure_body, measure_on_grid
from hpc_train.geometry.canvas import Canvas, solver_canvas
from hpc_train.geometry.shapes import Circle, Geometry, Naca, Prism


def ellipse(degrees, count):
    """Nose up, with faces that crowd at one end."""
    turns = np.linspace(0, 1, count + 1) ** 1.5 * 2 * np.pi
    ring = (
        3 + 1j + (0.5 * np.cos(turns) + 0.06j * np.sin(turns)) * np.exp(-1j * np.radians(degrees))
    )
    middles = (ring[1:] + ring[:-1]) / 2
    return np.stack([middles.real, middles.imag], 1), np.abs(np.diff(ring))


@pytest.mark.parametrize("degrees", [-30, 0, 7])
def test_a_turned_body_keeps_its_other_measures(degrees):
    found = measure_body(*ellipse(degrees, 80))
    assert found["angle"] == pytest.approx(degrees, abs=0.05)
    assert found == pytest.approx(measure_body(*ellipse(0, 400)) | {"angle": degrees}, abs=0.01)
    assert (found["x"], found["y"], found["length"]) == pytest.approx((3, 1, 1), abs=0.02)


@pytest.mark.parametrize(
    "canvas", [solver_canvas(2, 64), Canvas((96, 48), (-1, -1), (1 / 48, 1 / 24))]
)
def test_an_airfoil_on_a_grid(canvas):
    airfoil = Naca(0, 0, chord=1.4, camber=0.04, crest=0.4, thickness=0.15, attack=np.radians(12))
    found = measure_on_grid(canvas.distance(Geometry((airfoil,))), canvas.axes)
    assert found["angle"] == pytest.approx(12, abs=1)
    assert (found["camber"], found["thickness"]) == pytest.approx((0.04, 0.16), abs=0.02)


def test_a_wing_in_three_dimensions():
    canvas = solver_canvas(3, 32)
    section = Naca(0, 0, chord=2, camber=0, crest=0.4, thickness=0.2, attack=np.radians(-10))
    wing = Geometry((Prism((0, 0, 0.5), (0, 0, 0), section, 1.0),))
    found = measure_on_grid(canvas.distance(wing), canvas.axes)
    assert found["angle"] == pytest.approx(-10, abs=1) and found["z"] == pytest.approx(0.5)


def test_a_circle_has_no_angle_and_an_empty_grid_no_body():
    canvas = solver_canvas(2, 64)
    found = measure_on_grid(canvas.distance(Geometry((Circle(0.3, -0.2, 0.5),))), canvas.axes)
    assert "angle" not in found
    assert (found["x"], found["y"], found["area"]) == pytest.approx((0.3, -0.2, np.pi), rel=0.01)
    assert measure_on_grid(np.ones(canvas.grid), canvas.axes) == {}
