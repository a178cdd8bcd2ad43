import numpy as np
import pytest
from design_shapes import box_stl, naca_rows

from hpc_train.geometry.outline_files import read_airfoil
from hpc_train.geometry.shape_files import read_shape_file
from hpc_train.geometry.simplices import count_crossings, offsets_from, rim_nodes
from hpc_train.util.errors import InputError

SELIG = naca_rows(camber=0.03)
BLUNT = naca_rows(camber=0.03, is_blunt=True)
NOSE = len(SELIG) // 2


def text_of(rows):
    return "".join(f"{x:.7f} {y:.7f}\n" for x, y in rows)


def enclosed(shape):
    corners = shape.nodes[shape.faces]
    return np.linalg.det(corners).sum() / (2 if shape.dim == 2 else 6)


@pytest.mark.parametrize(
    ("rows", "head"),
    [
        (SELIG, ""),
        (SELIG[::-1], ""),
        (BLUNT, ""),
        (BLUNT[::-1], ""),
        (100 * SELIG + [3, 7], ""),
        (np.vstack([BLUNT[NOSE::-1], BLUNT[NOSE:]]), f"{NOSE + 1}. {NOSE + 1}.\n\n"),
        (np.vstack([SELIG[NOSE::-1], SELIG[NOSE:]]), ""),
    ],
)
def test_an_airfoil_is_written_in_its_own_order_and_for_the_solver_in_seligs(tmp_path, rows, head):
    (path := tmp_path / "a.dat").write_text(f"A section\n{head}{text_of(rows)}")
    shape = read_shape_file(path, [])
    assert enclosed(shape) > 0
    shape.write(out := tmp_path / "b.dat", shape.nodes * [1, 2])
    written = np.loadtxt(out, skiprows=1)
    assert written[-len(rows) :] == pytest.approx(rows * [1, 2], abs=1e-6)
    assert len(written) == len(rows) + bool(head)
    assert read_airfoil(out.read_bytes()) == pytest.approx(read_airfoil(path.read_bytes()) * [1, 2])

    shape.write_for_solver(out, shape.nodes)
    selig = np.loadtxt(out, skiprows=1)
    expected = SELIG if len(shape.nodes) < len(SELIG) else BLUNT
    assert selig - selig[NOSE] == pytest.approx(expected, abs=1e-6)
    assert selig[NOSE, 0] == 0


def test_a_square_gets_points_to_bend_at_and_a_container_is_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n0,0\n0,2\n2,2\n2,0\n")
    shape = read_shape_file(path, notes := [])
    assert len(shape.nodes) > 100 and "more points" in notes[0]
    assert enclosed(shape) == pytest.approx(4)
    shape.write(path, shape.nodes)
    assert read_shape_file(path, []).nodes == pytest.approx(shape.nodes)
    path.write_text("0,0\n0,9\n9,9\n9,0\n0,0\n1,1\n2,1\n2,2\n1,1\n")
    with pytest.raises(InputError, match="holds another"):
        read_shape_file(path, [])


def test_an_stl_file_keeps_its_solids_and_stays_closed(tmp_path):
    pytest.importorskip("pyvista")
    (path := tmp_path / "a.stl").write_text(box_stl())
    shape = read_shape_file(path, [])
    assert enclosed(shape) == pytest.approx(0.3) and not len(rim_nodes(shape.faces))
    shape.write(path, 2 * shape.nodes)
    again = read_shape_file(path, [])
    assert again.names == ("front", "rest")
    assert enclosed(again) == pytest.approx(2.4)
    assert (again.nodes[again.faces[again.rows == 0], 0] == -1).all()
    path.write_text("solid a\nendsolid a\n")
    with pytest.raises(InputError, match="0 triangles"):
        read_shape_file(path, [])


def test_crossings_and_offsets():
    square = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
    ring = np.array([[0, 1], [1, 2], [2, 3], [3, 0]])
    assert (count_crossings(square, ring), count_crossings(square[[0, 2, 1, 3]], ring)) == (0, 1)
    offsets, _ = offsets_from(np.array([[0.4, -0.1], [0.8, 0.5]]), square[ring])
    assert offsets == pytest.approx([0.1, -0.2])
