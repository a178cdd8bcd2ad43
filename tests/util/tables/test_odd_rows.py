"""Points in brackets, a column z, and a first row whose name is a dash."""

import pytest

from hpc_train.util.tables.points import read_points
from hpc_train.util.tables.records import read_records

TRIANGLE = [[0, 0], [1.5, 0], [0, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "(0, 0)\n(1.5, 0)\n(0, 2)\n",
        "(0,0)\n(1.5,0)\n(0,2)\n",
        "(0; 0)\n(1,5; 0)\n(0; 2)\n",
        "(0 0 0)\n(1.5 0 0)\n(0 2 0)\n",
        "[[0, 0],\n [1.5, 0],\n [0, 2]]\n",
        '"(y, x)"\n"(0, 0)"\n"(0, 1.5)"\n"(2, 0)"\n',
        "(1998, 2001)\n0,0\n1.5,0\n0,2\n",
    ],
)
def test_points_may_be_in_brackets(text):
    (table,) = read_points(text.encode(), [])
    assert table.values.tolist() == TRIANGLE


@pytest.mark.parametrize(("z", "varies"), [("0.4", True), ("0.0", False), ("-1e-17", False)])
def test_a_varying_z_is_noted(z, varies):
    notes = []
    (table,) = read_points(f"X,Y,Z\n0,0,0\n1.5,0,{z}\n0,2,0\n".encode(), notes)
    assert table.values.tolist() == TRIANGLE
    assert notes == (["From line 2, z varies. Only x and y are used."] if varies else [])


@pytest.mark.parametrize(
    ("row", "expected"), [("-,1,1", {"-": {"Re": 1, "U": 1}}), ("-,1,m/s", {}), ("-,-,-", {})]
)
def test_a_dash_names_a_case_unless_units_follow(row, expected):
    found = read_records(f"case,Re,U\n{row}\nb,20,2\n".encode(), [])
    assert found == expected | {"b": {"Re": 20, "U": 2}}
