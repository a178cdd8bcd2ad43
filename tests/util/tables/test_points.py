import itertools

import numpy as np
import pytest

from hpc_train.geometry.outline_files import is_section, read_airfoil, read_polygons
from hpc_train.util.tables import numbers
from hpc_train.util.tables.points import read_points

CORNERS = [[-0.5, 0.125], [0.25, 0.375], [0.75, 0.0], [0.25, -0.25], [-1.0, -2.0]]
STATIONS = [1, 0.7, 0.4, 0.1, 0, 0.1, 0.4, 0.7, 1]
HEIGHTS = [0.002, 0.04, 0.07, 0.045, 0, -0.03, -0.045, -0.02, -0.002]
SECTION = [list(point) for point in zip(STATIONS, HEIGHTS, strict=True)]
LAYOUTS = [
    (separator, mark, has_header, has_names)
    for separator, mark, has_header, has_names in itertools.product(
        (",", ", ", ";", "\t", " ", "|"), ".,", (False, True), (False, True)
    )
    if mark not in separator
]


def table(points, separator=" ", mark=".", has_header=False, has_names=False):
    cells = [[f"{c:g}" if not isinstance(c, str) else c for c in point] for point in points]
    rows = [[f"pt_{n}", *(c.replace(".", mark) for c in row)] for n, row in enumerate(cells)]
    rows = [["name", "x", "y"], *rows] if has_header else rows
    return "".join(separator.join(row if has_names else row[1:]) + "\n" for row in rows)


def polygons(text, notes=None):
    return [ring.tolist() for ring in read_polygons(text.encode(), notes)]


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("", ""),
        ("NACA 2412\n", "End\n"),
        ("Re = 100, Ma = 0.3\n", "\n20 nov 2005\n"),
        ("# made 2020; v 1.5\n", "Source: report 824, 1945\n"),
        ("My wedge, 2nd try\n\n", "\nThickness: 11,5 %\nCamber 1.25\n0.1 0.2 -> 0.1 0.3\n"),
    ],
)
def test_titles_and_notes_leave_the_points_alone(above, below):
    for layout in LAYOUTS:
        assert polygons(above + table(CORNERS, *layout) + below) == [CORNERS], layout


@pytest.mark.parametrize("value", ["", "NaN", "O.5", "about 0.5", "0.5-", "#DIV/0!", "0.5mm", "?"])
def test_a_bad_cell_is_never_dropped(value):
    for layout, row, column in itertools.product(LAYOUTS, (0, 2, 4), (0, 1)):
        points = [list(point) for point in CORNERS]
        points[row][column] = value
        with pytest.raises(ValueError, match=f"line {row + 1 + layout[2]} "):
            polygons(table(points, *layout))


@pytest.mark.parametrize("first", ['"nose; tip"', '"nose\nof it"', "#1", 'a 2" bar', "Größe"])
@pytest.mark.parametrize("last", ["corner #5", "#5", "5", "low!"])
def test_names_may_hold_any_sign(first, last):
    text = table(CORNERS, ",", ".", True, True).replace("pt_0", first).replace("pt_4", last)
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        assert read_polygons(text.encode(encoding))[0].tolist() == CORNERS


def test_a_stray_quote_swallows_no_row():
    text = 'x,y,note\n0,0,first\n1,0,"\n1,1,"\n0,1,last\n'
    assert polygons(text) == [[[0, 0], [1, 0], [1, 1], [0, 1]]]


@pytest.mark.parametrize(
    "text",
    [
        "x [m] y [m]\n0 0\n1250 0\n# 5 5\n0 2.5 ! top\n",
        "y\t\tx\n\t0\t0\n0\t\t1250\n2.5\t0\n",
        "id\tnote\tx\ty\n1\t\t0\t0\n2\t\t1250\t0\n3\t\t0\t2.5\n",
        "sep=;\nx;y\nmm;mm\n0;0\n1.250,0;0\n0;2,5\n",
        'x,y\n0,0\n"1,250.0",0\n0,2.5\n',
        "0;0\n1\xa0250;0\n0;2,5\n",
        "0, 0\n1250 0\n0,2.5\n",
    ],
)
def test_other_spellings(text):
    assert polygons(text) == [[[0, 0], [1250, 0], [0, 2.5]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y\n0,0\n"1,250",0\n0,2.5\n', "line 3 has '1,250' for x.*1250 or 1,2500"),
        ("x;y\n0;0\n1.250;0\n0;2,5\n", "line 3 has '1.250' for x.*two ways"),
        ("x,y\n0,0\n1,(0.5)\n0,1\n", "line 3 has '.0.5.' for y; brackets"),
        ("0 0\n1 0\nsee below\n1 1\n0 1\n", "line 3 has 'see below' among the points"),
        ("0 0\n1 0\n1 1\n\nThe rest\n0.5 2\n0 1\n", "second table begins in line 6"),
        ("name,x,y\na,0,0\nb,1,0\nc,1,1\nTotal,2,1\n", "line 5 .* no point"),
        ("x,y\n0,0\n1,0\n1,1\n0,0\nx,y\n2,?\n3,0\n3,1\n4,4\n", "line 7 has '.' for y"),
        ("x [mm],y [m]\n0,0\n1,0\n1,1\n", "in m and mm"),
        ("0,0\n1e999,0\n1,1\n", "line 2 .* too large"),
    ],
)
def test_what_is_ambiguous_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        polygons(text)


def test_airfoil_with_brackets_and_stations_without_an_ordinate():
    points = [[1, "......"], [1, "(0.002)"], *SECTION[1:4], [0, "......"], *SECTION[4:-1]]
    notes = []
    found = read_airfoil(("Section\n" + table([*points, [1, "(-0.002)"]])).encode(), notes)
    assert found.tolist() == SECTION
    assert notes == ["Lines with dots for y are left out: 2, 7."]


def test_camber_and_chord_lines_are_left_out_and_another_body_is_not():
    def titled(title, points):
        return f",\n{title},\nX(mm),Y(mm)\n{table(points, ',')}"

    text = "Name,Wing\nChord(mm),100\nPitch(deg),0\n" + titled("Airfoil surface", SECTION)
    lines = titled("Camber line", [[0, 0], [0.5, 0.01], [1, 0]]) + titled("Chord", [[0, 0], [1, 0]])
    notes = []
    assert polygons(text + lines, notes) == [SECTION] and "line 19" in notes[0] and len(notes) == 2
    assert read_airfoil((text + lines).encode()).tolist() == SECTION
    flap = np.add(CORNERS, 5).tolist()
    assert polygons(titled("Main", [*CORNERS, CORNERS[0]]) + titled("Flap", flap)) == [
        CORNERS,
        flap,
    ]
    with pytest.raises(ValueError, match="keep one section"):
        read_airfoil((text + titled("Flap", flap)).encode())


@pytest.mark.parametrize("below", ["tail,,\n", "\nPolar\n1,2,3,4\n5,6,7,8\n"])
def test_text_that_might_hold_points_is_not_left_out_in_silence(below):
    notes = []
    assert polygons(table(CORNERS, ",", ".", True, True) + below, notes) == [CORNERS]
    assert "the text is left out" in notes[0]


def test_a_title_that_might_be_a_point_is_named():
    notes = []
    assert polygons("Chord,100\n" + table(CORNERS, ","), notes) == [CORNERS]
    assert notes == ["Line 1, 'Chord,100', is taken for a title."]


def test_surfaces_under_their_own_titles():
    text = f"Upper surface\n{table(SECTION[4::-1])}\nLower surface\n{table(SECTION[4:])}"
    assert read_airfoil(text.encode()).tolist() == SECTION


def test_a_section_is_told_from_a_polygon():
    assert is_section(table(SECTION).encode())
    assert is_section(table(100 * np.array(SECTION)).encode())
    assert not is_section(table(np.add(SECTION, -0.5)).encode())
    assert not is_section(table([[1, 0], [0, 0.2], [0, -0.2], [1, -0.1]]).encode())


def test_work_is_linear_in_the_rows(monkeypatch):
    class Counted:
        calls, pattern = 0, numbers._NUMBER

        def fullmatch(self, cell):
            self.calls += 1
            return self.pattern.fullmatch(cell)

    def calls(rows):
        monkeypatch.setattr(numbers, "_NUMBER", counted := Counted())
        text = "x,y\n" + "0.5,1.5\n" * rows + "\n" + "A note 1\n" * rows
        assert len(read_points(text.encode(), [])[0].values) == rows
        return counted.calls

    assert calls(2000) <= 10 * calls(200)
