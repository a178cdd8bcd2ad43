"""Where an outline is put, for a run whose bodies were turned about their quarter chord."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import command, table, train

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.geometry.canvas import Pose
from hpc_train.geometry.loads import Reference
from hpc_train.problems.mesh.predict.bare_walls import outline_case, wall_of_corners
from hpc_train.problems.mesh.surface import Surface
from hpc_train.runs.trained import load_predictor


def ellipse(angle=0.0, thickness=0.15):
    """Closed, with its quarter chord at the origin."""
    turns = np.linspace(0, 2 * np.pi, 201)
    ring = 0.25 + 0.5 * np.cos(turns) + 0.5j * thickness * np.sin(turns)
    ring = (ring * np.exp(-1j * np.radians(angle))).round(10)
    return np.c_[ring.real, ring.imag]


def wall_of(ring):
    return wall_of_corners(np.stack([ring[:-1], ring[1:]], 1))


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    """Its one input, Re, was 100 in all shots, and no reference length gives their chord."""
    root = tmp_path_factory.mktemp("turned")
    for number, draw in enumerate(np.random.default_rng(0).uniform([-4, 0.1], [12, 0.2], (12, 2))):
        wall = wall_of(ellipse(*draw))
        own = {"parameters": {"Re": 100.0}, "reference": Reference(1.0, 1.0)}
        shot = MeshShot(np.zeros((0, 2)), wall, {}, {"p_wall": -wall.normals.sum(1)}, **own)
        (folder := root / "data" / ("train" if number else "val")).mkdir(0o777, True, True)
        write_mesh_shot(folder / f"case{number}.nc", shot, {})
    train(data_dir=root / "data", run_dir=root / "run", max_steps=1, model_args="width=16")
    return root / "run"


@pytest.mark.parametrize(
    ("name", "ring", "angle"),
    [("a.dat", ellipse() + 3, 10), ("tilted.dat", ellipse(8), 2), ("a.csv", ellipse(), 10)],
)
def test_an_outline_turns_about_the_training_bodies_pivot(turned, name, ring, angle):
    np.savetxt(name, ring, delimiter=",")
    training = load_predictor(turned, None, torch.device("cpu"))._training
    wall = outline_case("a", Path(name), Pose(angle), training).shot.wall
    assert wall.centres == pytest.approx(wall_of(ellipse(10)).centres, abs=1e-3)


def test_a_body_beside_its_place_is_warned_of_and_a_constant_needs_no_value(turned):
    Path("shapes").mkdir()
    for name, scale, up in (("placed", 1, 0), ("raised", 1, 0.015), ("scaled", 1.01, 0)):
        np.savetxt(f"shapes/{name}.csv", scale * ellipse(4) + np.array([0, up]), delimiter=",")
    command("predict", turned, "shapes", "--out", "out.csv")
    placed, raised, scaled = table("out.csv")
    assert float(placed["Re"]) == 100 and not placed["warnings"]
    assert "Move this one by (0, -0.015)" in raised["warnings"]
    assert "Scale this one by 0.99" in scaled["warnings"]


def test_a_face_without_an_area_leaves_the_merged_surface_finite():
    turns = np.linspace(0, 2 * np.pi, 501)
    ring = np.c_[np.cos(turns), np.sin(turns)]
    corners = np.concatenate([np.stack([ring[:-1], ring[1:]], 1), np.full((1, 2, 2), 1.1)])
    surface = Surface.of_wall(wall_of_corners(corners), np.zeros(2), 1.0, 1.0)
    assert surface.boxes is not None and surface.sources.isfinite().all()
