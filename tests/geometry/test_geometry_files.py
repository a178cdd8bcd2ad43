import numpy as np
import pytest
from PIL import Image

from hpc_train.datasets.geometry_files import read_onto
from hpc_train.geometry.canvas import Canvas, Pose, solver_canvas
from hpc_train.geometry.outline_files import read_airfoil, read_polygons
from hpc_train.geometry.shapes import Geometry, Naca, Polygon
from hpc_train.util.errors import InputError

CANVAS = solver_canvas(2, 32)
CORNERS = [[-0.5, 0.25], [0.75, 0.5], [-0.25, 1.0]]
TRIANGLE = Geometry((Polygon(CORNERS),))
SECTION = np.array(Naca(0.5, 0, 1, 0.04, 0.4, 0.18).outline().vertices)
UPPER, LOWER = SECTION[:41], np.vstack([SECTION[:1], SECTION[:39:-1]])


def distance(path, canvas=CANVAS, **pose):
    return canvas.distance(read_onto(path, canvas, Pose(**pose)).geometry)


def rows(points, form="{:.6f} {:.6f}"):
    return "".join(form.format(*point) + "\n" for point in points)


@pytest.mark.parametrize(
    "text",
    [
        "-0.5,0.25\n0.75,0.5\n-0.25,1",
        "\ufeffx,y\r\n-0.5,0.25\r\n\r\n0.75,0.5\r\n-0.25,1\r\n-0.5,0.25\r\n,\r\n",
        "My wedge, 2nd try\n\nX [m];Y [m]\n-0,5;0,25\n0,75;0,5\n\u22120,25;1\nEnd;\n",
        "y\tname\tx\n0.25\ta\t-0.5\n0.5\tb\t0.75\n1\tc\t-0.25\n",
        ",x,y\n0,-0.5,0.25\n1,0.75,0.5\n2,-0.25,1\n",
        '"-0,5","0,25"\n"0,75","0,5"\n"-0,25","1"\n',
        "# x y\n  -5.0D-01   0,25 # nose\n 0.75 .5\n-0.25 +1.\n",
        "1, -0.5, 0.25, 0\n2, 0.75, 0.5, 0\n3, -0.25, 1, 0\n",
    ],
)
def test_polygon_as_people_save_it(text):
    for encoded in (text.encode(), text.lstrip("\ufeff").encode("utf-16")):
        assert [ring.tolist() for ring in read_polygons(encoded)] == [CORNERS]


def test_winding_does_not_matter_and_a_closed_ring_ends_a_body(tmp_path):
    other = np.subtract(CORNERS, (0, 1.5))
    (path := tmp_path / "two.csv").write_text(rows([*CORNERS, CORNERS[0], *other[::-1]], "{},{}"))
    both = Geometry((*TRIANGLE.shapes, Polygon(other)))
    np.testing.assert_allclose(distance(path), CANVAS.distance(both), atol=1e-6)
    turn = np.linspace(0, 2 * np.pi, 41)
    circle = 0.25 * np.column_stack([np.cos(turn), np.sin(turn)])
    np.savetxt(path, np.vstack([circle, circle[:1], circle + np.array([1, 0])]), delimiter=",")
    assert [len(ring) for ring in read_polygons(path.read_bytes())] == [40, 40]


AIRFOILS = {
    "selig": "NACA 4418\n" + rows([*UPPER[::-1], *LOWER[1:]]),
    "clockwise, per cent": rows(100 * np.array([*LOWER[::-1], *UPPER[1:]])),
    "lednicer": f"NACA 4418\n 41. 41.\n\n{rows(UPPER)}\n{rows(LOWER)}",
    "no counts": f"4418\n{rows(UPPER)}\n{rows(LOWER)}".replace(".", ","),
    "mses": "NACA 4418\n-2.0 3.0 -2.5 3.5\n" + rows([*UPPER[::-1], *LOWER[1:]]),
}


@pytest.mark.parametrize("kind", AIRFOILS)
def test_airfoil_is_placed_and_turned_nose_up(tmp_path, kind):
    (path := tmp_path / "wing.dat").write_text(AIRFOILS[kind])
    exact = Naca(0, 0, 1.25, 0.04, 0.4, 0.18, np.radians(15))
    np.testing.assert_allclose(distance(path, angle=15), CANVAS.distance(exact), atol=8e-3)
    moved = Naca(-0.5, 0.3, 2, 0.04, 0.4, 0.18)
    found = distance(path, chord=2, position=(-0.5, 0.3))
    np.testing.assert_allclose(found, CANVAS.distance(moved), atol=0.012)


def test_outline_is_drawn_out_in_3d(tmp_path):
    (path := tmp_path / "a.csv").write_text(rows(CORNERS, "{},{}"))
    canvas = solver_canvas(3, 32)
    found = distance(path, canvas, span=1.0)
    np.testing.assert_array_equal((found <= 0).any(axis=(1, 2)), np.abs(canvas.axes[0]) < 0.5)
    np.testing.assert_array_equal(found[16] <= 0, CANVAS.distance(TRIANGLE) <= 0)


def picture(side=200):
    return np.uint8(255) * (solver_canvas(2, side).distance(TRIANGLE) > 0)[::-1]


def cut_out(path, colour):
    grey = np.full_like(picture(), colour)
    Image.fromarray(np.dstack([grey, grey, grey, 255 - picture()])).save(path)


def lying(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(picture())).save(path, exif=exif)


IMAGES = {
    "plain.png": lambda path: Image.fromarray(picture(700)).save(path),
    "white.jpg": lambda path: Image.fromarray(255 - picture()).convert("RGB").save(path),
    "deep.tif": lambda path: Image.fromarray(picture().astype("u2") * 200).save(path),
    "bits.bmp": lambda path: Image.fromarray(picture() > 0).save(path),
    "labels.png": lambda path: Image.fromarray(picture() // 255).save(path),
    "wide.PNG": lambda path: Image.fromarray(picture()[30:-30]).save(path),
    "black_on_nothing.png": lambda path: cut_out(path, 0),
    "white_on_nothing.png": lambda path: cut_out(path, 255),
    "turned.jpeg": lying,
}


@pytest.mark.parametrize("name", IMAGES)
def test_image_has_its_top_row_at_the_top(tmp_path, name):
    IMAGES[name](tmp_path / name)
    np.testing.assert_allclose(distance(tmp_path / name), CANVAS.distance(TRIANGLE), atol=0.05)


def test_solids_may_touch_the_edge_where_the_domain_has_walls(tmp_path):
    mask = np.zeros((16, 48), bool)
    mask[:2] = mask[-2:] = mask[:8, 10:14] = True
    np.save(path := tmp_path / "channel.npy", mask)
    canvas = Canvas((16, 48), (0.05, 0.05), (0.1, 0.1), has_walls=True)
    np.testing.assert_array_equal(distance(path, canvas) <= 0, mask)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "has 0 points"),
        ("a.csv", "x,y\n", "has 0 points"),
        ("a.csv", "0,0\n0.5,0.5\n1,1\n", "no obstacle"),
        ("a.csv", "0,0\n1,0\n1,O.5\n0,1\n", "line 3 has 'O.5' for y"),
        ("a.csv", "x,y\n#DIV/0!,0\n1,0\n1,1\n0,1\n", "line 2 has '#DIV/0!' for x"),
        ("a.csv", "NaN,0\n1,0\n1,1\n0,1\n", "line 1 has 'NaN' for x"),
        ("a.csv", "0.5,\n1,0\n1,1\n0,1\n", "line 1"),
        ("a.csv", "x,y\n0,0\n0,5,0,1\n1,1\n", "line 3 has 4 columns"),
        ("a.csv", "0,1,0,2\n0,7,0,1\n0,5,0,9\n", "semicolons"),
        ("a.csv", "0,0\n1,1\n1,0\n0,1\n", r"crosses itself at \(0.5, 0.5\)"),
        ("a.csv", "10,0\n11,0\n11,1\n", "outside the domain.*x from -2 to 2.*--position"),
        ("a.csv", "0,0\n3,0\n1,1\n", "clear of the domain's edge"),
        ("a.csv", "0,0\n0.01,0\n0,0.01\n", "cover none.*measure 0.01 x 0.01.*--chord"),
        ("a.dat", rows(SECTION * [1, 0.01]), "too thin.*--chord"),
        ("a.dat", f"cut\n41. 41.\n{rows(UPPER)}{rows(LOWER[:9])}", "announces 41 upper"),
        ("a.dat", rows(UPPER[::-1]), "a part is missing"),
        ("a.png", np.full((20, 20), 255), "no obstacle"),
        ("a.png", np.tile(np.arange(256), (20, 1)), "grey"),
        ("a.png", picture()[70:], "touches the array's border"),
        ("a.png", "text", "no whole PNG"),
        ("a.stl", "solid", "must end in"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    if isinstance(content, str):
        (tmp_path / name).write_text(content)
    else:
        Image.fromarray(content.astype("u1")).save(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        distance(tmp_path / name)


def test_slightly_crossed_trailing_edge_is_accepted():
    points = np.array([*UPPER[::-1], *LOWER[1:]])
    points[0, 1], points[-1, 1] = -0.002, 0.002
    assert len(read_airfoil(rows(points).encode())) == len(points)
