"""The file of a mesh shot, as the importer writes it and as a user does."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import plain_fields, write_h5

from hpc_train import InputError
from hpc_train.datasets.meshes.reader import is_mesh_shot, read_mesh_shot
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.geometry.loads import Reference
from hpc_train.geometry.wall import Polygons, Wall

PATH = Path("shot.h5")
SQUARE = np.array([[0.0, 0], [2, 0], [2, 2], [0, 2]])
WALL = Wall.of(
    Polygons.regular(SQUARE, np.array([[0, 1], [1, 2], [2, 3], [3, 0]])),
    np.array([0, 0, 1, 1]),
    ["lower right", "upper left"],
)


def users_fields():
    faces = {"face_x": WALL.centres[:, 0], "face_y": WALL.centres[:, 1], "area": WALL.areas}
    faces |= {"normal_x": 3 * WALL.normals[:, 0], "normal_y": 3 * WALL.normals[:, 1]}
    points = {"x": np.arange(4.0), "y": np.full(4, -1.0), "u": np.ones(4)}
    return points | faces | {"p_wall": np.arange(4.0), "Re": np.array(20.0)}


def test_loads_by_hand():
    fields = {"p_wall": np.array([1.0, 1, 1, 4]), "tau_x": np.array([0.5, 0, 0, 0])}
    fields["tau_y"] = np.zeros(4)
    reference = Reference(speed=2, area=2, length=0.5, density=3, pressure=1)
    shot = MeshShot(np.zeros((0, 2)), WALL, face_fields=fields, reference=reference)
    expected = {"force_x": 7, "force_x_friction": 1, "force_y": 0, "moment_z": -6, "Cd": 7 / 12}
    assert {name: shot.loads()[name] for name in expected} == pytest.approx(expected)
    assert shot.loads()["Cm"] == pytest.approx(-1)
    shot.wall = replace(WALL, in_forces=WALL.patches == 0)
    assert shot.loads()["force_x"] == 1


def test_a_written_shot_is_read_back_whole():
    cells = Polygons(SQUARE, np.array([3, 3]), np.array([0, 1, 2, 0, 2, 3]))
    shot = MeshShot(
        cells.mean(SQUARE),
        replace(WALL, in_forces=WALL.patches == 0),
        {"u": np.array([1 / 3, 2])},
        {"p_wall": np.arange(4.0)},
        {"Re": 20.0},
        {"Nu": 3.0},
        Reference(speed=2, drag_direction=(0.0, 1.0, 0.0)),
        np.array([2.0, 2]),
        cells,
    )
    write_mesh_shot(PATH, shot, {})
    assert is_mesh_shot(PATH) and xr.load_dataset(PATH).p_wall.dims == ("face",)
    np.testing.assert_equal(asdict(read_mesh_shot(PATH, drawing=True)), asdict(shot))


def test_a_users_file_needs_no_dimensions_or_unit_normals():
    write_h5(PATH, users_fields())
    shot = read_mesh_shot(PATH)
    assert is_mesh_shot(PATH) and (shot.wall.normals == WALL.normals).all()
    assert [*shot.point_fields, *shot.face_fields, *shot.parameters] == ["u", "p_wall", "Re"]
    assert read_mesh_shot(PATH, ["u"]).parameters == {"Re": 20}
    write_h5(Path("grid.h5"), plain_fields(0) | {"x": np.arange(16.0), "y": np.arange(16.0)})
    assert not is_mesh_shot(Path("grid.h5"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normal_y": None}, "it lacks normal_y"),
        ({"area": np.zeros(4)}, "an area above 0"),
        ({"y": np.zeros(3)}, "x, y must be lists of one length"),
        ({"u": np.full(4, np.nan)}, "u has 4 values that are missing"),
        ({"u": np.ones((4, 2))}, r"u has the shape \(4, 2\)"),
    ],
)
def test_a_bad_file_is_refused(change, message):
    write_h5(PATH, {n: own for n, own in (users_fields() | change).items() if own is not None})
    with pytest.raises(InputError, match=f"shot.h5: .*{message}"):
        read_mesh_shot(PATH, ["u"])
