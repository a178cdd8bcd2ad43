"""Gradients on meshes: of `load_surrogate`'s results, and of `loads_of_shape`."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mesh_flows import ball_flow, directions, mesh_set
from scipy.spatial import ConvexHull
from support import command, run, table, train

from hpc_train import load_surrogate
from hpc_train.geometry.canvas import Pose
from hpc_train.geometry.outline_files import read_airfoil
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import best_weights, read_status
from hpc_train.runs.trained import load_predictor
from hpc_train.util.errors import InputError

REFERENCE = "speed=speed,area=1,length=1"


def predictor_of(run_dir):
    return load_predictor(Path(run_dir), None, torch.device("cpu"))


def ball(count, dim=2):
    """The faces of a ball of radius 1."""
    corners = directions(count, dim)[ConvexHull(directions(count, dim)).simplices]
    is_turned = (np.linalg.det(corners) < 0)[:, None, None]
    return torch.tensor(np.where(is_turned, corners[:, ::-1], corners))


def assert_gradient_is_the_slope(function, start, step=2e-3):
    given = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(function(given), given)
    with torch.no_grad():
        steps = step * torch.eye(len(start))
        slopes = [(function(given + own) - function(given - own)) / (2 * step) for own in steps]
    assert min(map(abs, slopes)) > 1e-3 * max(map(abs, slopes)) > 0
    np.testing.assert_allclose(gradient, slopes, rtol=0.01, atol=1e-4 * float(gradient.abs().max()))


@pytest.fixture(scope="module")
def sphere_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spheres")
    data = mesh_set(folder / "data", (5, 1), 3)
    train(data_dir=data, run_dir=folder / "run", max_steps=10, model_args="width=16,depth=1")
    return folder / "run"


@pytest.mark.parametrize("name", ["Cd", "p_wall", "u"])
def test_tensors_give_the_same_values_and_their_gradients(ball_run, name):
    surrogate, weights = load_surrogate(ball_run), torch.linspace(1, 2, 24)

    def call(radius, speed, height, convert=lambda own: own):
        faces = ball(24) * radius
        points = torch.cat([faces[:1].mean(1), torch.stack([0.6 + 0 * height, height])[None]])
        given = {"faces": faces, "points": points, "speed": speed}  # One point is on the wall.
        reference = {"speed": "speed", "area": convert(2 * radius + height)}
        return surrogate(**{k: convert(v) for k, v in given.items()}, reference=reference)

    start = torch.tensor([0.5, 1.5, 0.3], dtype=torch.float64)
    tensors, arrays = call(*start), call(*start, convert=lambda own: own.numpy())
    assert tensors.keys() >= {"points", "face_normals", "force_y_friction", "Cf"}
    for key, values in tensors.items():
        np.testing.assert_allclose(values.numpy(), arrays[key], atol=1e-5)
    scalar = {"Cd": lambda v: v, "p_wall": lambda v: v @ weights.double(), "u": torch.sum}[name]
    if name == "p_wall":  # It does not depend on the point.
        assert_gradient_is_the_slope(lambda x: scalar(call(*x, start[2])[name]), [0.5, 1.5])
    else:
        assert_gradient_is_the_slope(lambda x: scalar(call(*x)[name]), start.tolist())


def test_a_coefficient_follows_the_direction_that_it_is_taken_along(ball_run):
    surrogate, angle = load_surrogate(ball_run), torch.tensor(20.0, requires_grad=True)
    found = surrogate(
        faces=ball(24) / 2, speed=1.5, reference={"speed": 1, "area": 1, "angle": angle}
    )
    found["Cd"].backward()
    assert angle.grad == pytest.approx(np.radians(found["Cl"].item()), rel=1e-5)


@pytest.mark.filterwarnings("ignore:speed is set to")
def test_a_case_and_a_wall_without_corners_have_gradients(ball_run, balls):
    surrogate, wall = load_surrogate(ball_run), ball_flow().wall
    case = balls / "test/case18.nc"
    assert_gradient_is_the_slope(lambda x: surrogate(case, speed=x[0])["force_x"], [1.5])

    def drag(x):
        centres, areas = (x[0] * torch.tensor(own) for own in (wall.centres, wall.areas))
        faces = {"face_centres": centres, "face_normals": wall.normals, "face_areas": areas}
        return surrogate(**faces, speed=1.5)["force_x"]

    assert_gradient_is_the_slope(drag, [1.0])


def test_the_loads_of_a_placed_outline_are_those_of_predict(ball_run):
    np.savetxt("a.dat", [0.5, 0] + [0.5, 0.45] * directions(30, 2))
    flags = ("--set", "speed=1.2", "--angle", 10, "--reference", REFERENCE)
    command("predict", ball_run, "a.dat", *flags, "--out", "a.csv")
    (row,), predictor = table(Path("a.csv")), predictor_of(ball_run)
    placement = predictor.placement(Path("a.dat"), Pose(angle=10), {})
    matrix, offset = placement.matrix, placement.offset
    ring = torch.tensor(read_airfoil(Path("a.dat").read_bytes()) @ matrix.T + offset)
    faces = torch.stack([ring, ring.roll(-1, 0)], 1)
    for own in (faces, faces.flip(1)):
        found = predictor.loads_of_shape(own, {"speed": 1.2}, REFERENCE)
        for name in ("Cd", "Cl", "Cm", "force_x_friction"):
            assert float(found[name]) == pytest.approx(float(row[name]), rel=1e-4, abs=1e-5)
    with pytest.raises(InputError, match="needs a value for speed"):
        predictor.loads_of_shape(faces, {})


@pytest.mark.parametrize("dim", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_the_loads_of_a_shape_are_smooth(request, dim):
    predictor = predictor_of(request.getfixturevalue("ball_run" if dim == 2 else "sphere_run"))
    faces = ball(20 if dim == 2 else 700, dim)

    def drag(x):
        values, like = {"speed": x[dim]}, faces / 2
        return predictor.loads_of_shape(faces * x[:dim], values, REFERENCE, like)["Cd"]

    assert_gradient_is_the_slope(drag, [0.5] * dim + [1.5])


@pytest.mark.slow
def test_an_ensemble_has_the_mean_of_its_members_gradients(ball_run, balls):
    shutil.copytree(ball_run, "both/a")
    train(data_dir=balls, run_dir="both/b", max_steps=20, seed=1, model_args="width=32")
    weights = {n: best_weights(read_status(RunPaths(Path("both", n)).status)) for n in "ab"}
    Ensemble(weights, {}).write(Path("both"))
    faces = (ball(20) / 2).requires_grad_()
    a, b, both = (
        predictor_of(name).loads_of_shape(faces, {"speed": 1.5})
        for name in ("both/a", "both/b", "both")
    )
    slopes = [
        torch.autograd.grad(own["force_x"], faces, retain_graph=True)[0] for own in (a, b, both)
    ]
    np.testing.assert_allclose(slopes[2], (slopes[0] + slopes[1]) / 2, atol=1e-5)
    assert torch.autograd.grad(both["force_x_std"], faces)[0].isfinite().all()


@pytest.mark.slow
def test_the_gradient_by_100_000_triangles_needs_under_2_gb(sphere_run):
    torch.save(ball(50_002, 3) / 2, "faces.pt")
    script = (
        "import resource, sys, torch; from hpc_train import load_surrogate; "
        "faces = torch.load('faces.pt').requires_grad_(); "
        "load_surrogate(sys.argv[1])(faces=faces, speed=1.5)['force_x'].backward(); "
        "assert faces.grad.isfinite().all() and faces.grad.any(); "
        "print('peak', resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    output = run(sys.executable, "-c", script, sphere_run, timeout=600)
    assert int(output.split("peak")[-1]) * 1024 < 2e9


@pytest.mark.slow
def test_a_run_on_grids_names_the_way_to_gradients(tiny):
    train(data_dir=tiny, run_dir="run", max_steps=1)
    with pytest.raises(InputError, match="import the solver's cases without --grid"):
        predictor_of("run").loads_of_shape(ball(20), {})
