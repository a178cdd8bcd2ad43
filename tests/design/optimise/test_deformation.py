import numpy as np
import pytest
import torch
from design_shapes import box_stl, naca_rows

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.design.optimise.deformation import Deformation
from hpc_train.design.optimise.measures import Measures
from hpc_train.design.optimise.seen_shapes import seen_designs
from hpc_train.geometry.shape_files import read_shape_file
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.util.errors import InputError


@pytest.fixture
def airfoil(tmp_path):
    np.savetxt(tmp_path / "a.dat", naca_rows(camber=0.04))
    return read_shape_file(tmp_path / "a.dat", [])


def box(tmp_path, **how):
    pytest.importorskip("pyvista")
    (tmp_path / "a.stl").write_text(box_stl(**how))
    return read_shape_file(tmp_path / "a.stl", [])


def drawn(deformation, seed=0, size=0.5):
    return torch.from_numpy(np.random.default_rng(seed).normal(0, size, deformation.count))


def moves(shape, deformation):
    return deformation(drawn(deformation)).numpy() - shape.nodes


def test_an_airfoil_keeps_its_nose_its_tail_and_its_fixed_parts(airfoil):
    x, y = airfoil.nodes.T
    moved = moves(airfoil, Deformation(airfoil, 6, ["0.3<x<0.5,y<0.04"]))
    is_held = (x < 1e-9) | (x > 1 - 1e-9) | ((x > 0.3) & (x < 0.5) & (y < 0.04))
    assert np.abs(moved[is_held]).max() < 1e-12 and np.abs(moved[:, 0]).max() < 1e-12
    assert np.abs(moved).max() > 0.005
    with pytest.raises(InputError, match="holds no point of the shape, whose file has x from 0 to"):
        Deformation(airfoil, 4, ["x>20"])
    with pytest.raises(InputError, match="give a region"):
        Deformation(airfoil, 4, ["nose"])
    with pytest.raises(InputError, match="nothing to deform"):
        Deformation(airfoil, 4, ["x<2"])


def test_a_free_angle_turns_the_shape_about_its_quarter_chord(airfoil):
    moved = moves(airfoil, Deformation(airfoil, 4, ["x<2"], ["angle"])) + airfoil.nodes
    before, after = ((own - [0.25, 0]) @ [1, 1j] for own in (airfoil.nodes, moved))
    assert np.abs(after) == pytest.approx(np.abs(before))
    assert np.ptp(np.angle(after / before)) < 1e-9 < abs(np.angle(after / before)[0])


def test_the_stretch_shows_each_crossing(airfoil):
    deformation = Deformation(airfoil, 6)
    designs = [drawn(deformation, seed, seed / 25) for seed in range(60)]
    crosses = np.array([deformation.crosses_itself(deformation(own).numpy()) for own in designs])
    is_sound = np.array([deformation.fold_margin(own) > 0 for own in designs])
    assert crosses.sum() > 5 and is_sound.sum() > 5 and not (crosses & is_sound).any()


def test_a_surface_keeps_its_length_its_symmetry_and_its_opening(tmp_path):
    shape = box(tmp_path, without_floor=True)
    moved = moves(shape, Deformation(shape, 4, symmetric=["z"]))
    x, y, z = shape.nodes.T
    assert np.abs(moved[y == -0.25]).max() < 1e-12 and np.abs(moved[abs(x) == 0.5, 0]).max() < 1e-12
    one, mirrored = np.lexsort([z, y, x]), np.lexsort([-z, y, x])
    assert moved[one] == pytest.approx(moved[mirrored] * [1, 1, -1], abs=1e-12)
    assert np.abs(moved).max(0).min() > 0.005


def test_a_turned_training_shape_is_found_without_its_turn(tmp_path):
    pyvista = pytest.importorskip("pyvista")
    pyvista.Icosphere(nsub=2).scale([0.5, 0.4, 0.2]).save(tmp_path / "a.stl")
    shape = read_shape_file(tmp_path / "a.stl", [])
    other = pyvista.Icosphere(nsub=2).scale([0.5, 0.25, 0.3]).rotate_z(-15).translate([1, 2, 0])
    wall = Wall.of(Polygons.regular(np.asarray(other.points, float), other.regular_faces))
    write_mesh_shot(tmp_path / "shot.nc", MeshShot(np.zeros((0, 3)), wall), {})
    deformation = Deformation(shape, 4)
    (design,) = seen_designs([tmp_path / "shot.nc"], shape, deformation, np.eye(3))
    radii = np.linalg.norm(deformation.nodes(design) / [0.5, 0.25, 0.3], axis=1)
    assert radii == pytest.approx(1, abs=0.03)


def test_the_measures(airfoil, tmp_path):
    names = ("area", "thickness", "thickness(0.7)", "chord", "perimeter")
    found = Measures(airfoil)(torch.from_numpy(airfoil.nodes), names)
    assert list(map(float, found.values())) == pytest.approx([0.0817, 0.12, 0.0727, 1, 2.048], 3e-3)
    shape = box(tmp_path, without_floor=True)
    found = Measures(shape)(torch.from_numpy(shape.nodes), ("volume", "surface", "width"))
    assert [own.item() for own in found.values()] == pytest.approx([0.3, 2.2, 0.6])
    shape = box(tmp_path)
    height = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    scale = torch.stack([height**0, height, height**0])
    thickness = Measures(shape)(torch.from_numpy(shape.nodes) * scale, ["thickness"])["thickness"]
    assert (thickness.item(), *torch.autograd.grad(thickness, height)) == pytest.approx((1, 0.5))
