"""Lists, ranges and tables of conditions."""

from pathlib import Path

import pytest

from hpc_train.problems.conditions.table import read_conditions
from hpc_train.problems.conditions.values import ANGLE, REYNOLDS, Sweep, parse_values
from hpc_train.util.errors import InputError


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("-4:12:4", [-4, 0, 4, 8, 12]),
        ("0:0.4:0.1", [0, 0.1, 0.2, 0.3, 0.4]),
        ("2:-2:-2", [2, 0, -2]),
        ("0:10:4", [0, 4, 8]),
        ("50, 100,1e3", [50, 100, 1000]),
        ("-1,0:2:1,2,0.5", [-1, 0, 1, 2, 0.5]),
    ],
)
def test_lists_and_ranges(text, values):
    assert parse_values("--angle", text) == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("10:40", "FIRST:LAST:STEP"),
        ("0:2:10", "larger than the range"),  # MATLAB's order.
        ("4:0:1", "below 0"),
        ("0:4:0", "above 0"),
        ("0:1:1e-9", "more than 10,000"),
        ("1,000", "a comma separates"),
        ("1,,2", "not a finite"),
        ("0:nan:1", "not a finite"),
    ],
)
def test_bad_ranges(text, message):
    with pytest.raises(InputError, match=message):
        parse_values("--angle", text)


def read(text, inputs=("Re", "heat")):
    Path("c.csv").write_text(text, encoding="utf-8")
    return read_conditions(Path("c.csv"), inputs)


@pytest.mark.parametrize(
    "text",
    [
        "angle,Re\n-2.5,50\n4,100\n",
        "\ufeffPolar 3\n\nAoA [deg];Reynolds number\n-2,5;50\n4;100\n",
        "alpha  re\n(deg) (-)\n-2.5  50\n4  100\n",
        "alpha_rad,Re,remark\n-0.04363323129986,50,slow\n0.06981317007977,100,\n",
    ],
)
def test_tables_as_people_save_them(text):
    rows = [row.values for row in read(text).rows]
    assert rows == [{ANGLE: -2.5, REYNOLDS: 50}, {ANGLE: 4, REYNOLDS: 100}]


def test_one_column_and_an_input_that_is_named_like_the_angle():
    assert [row.values for row in read("angle\n0\n2\n4\n").rows] == [{ANGLE: n} for n in (0, 2, 4)]
    assert read("alpha\n0.1\n", ["alpha"]).rows[0].values == {"alpha": 0.1}


def test_a_bad_row_loses_no_others():
    table = read("name,angle,heat\na,1,2\nb,#N/A,2\nc,3,\nd,4,5\nTotal,8,9\n")
    assert [row.label for row in table.rows] == ["a", "d"]
    assert "line 3 has '#N/A' for angle" in table.failures[0] and "line 4" in table.failures[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("angel,Re\n1,2\n", "Did you mean 'angle'"),
        ("alpha,angle\n1,2\n", "two columns"),
        ("1,2\n3,4\n", "names the columns"),
        ("angle\n2,5\n3,5\n", "2 columns"),
    ],
)
def test_bad_tables(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_product_and_its_limit():
    rows = read("heat\n1\n2\n").rows
    found = Sweep({ANGLE: [0, 5], REYNOLDS: [9]}).conditions(rows)
    assert [(own.values["heat"], own.values[ANGLE]) for own in found] == [
        (1, 0),
        (1, 5),
        (2, 0),
        (2, 5),
    ]
    with pytest.raises(InputError, match="say the same thing"):
        Sweep({"heat": [0, 5]}).conditions(rows)
    with pytest.raises(InputError, match="10,201 conditions"):
        Sweep({ANGLE: range(101), "heat": range(101)}).conditions()
