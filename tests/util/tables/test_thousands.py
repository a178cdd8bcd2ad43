"""A point in a table with semicolons may set thousands apart."""

import pytest

from hpc_train.util.tables.records import read_records


def test_a_point_beside_whole_numbers_is_not_guessed():
    with pytest.raises(ValueError, match="can be read in two ways"):
        read_records(b"case;Re\na;500\nb;1.000\n", [])
    assert read_records(b"case;Re\na;0.500\nb;1.000\nc;2\n", [])["b"] == {"Re": 1.0}
