import pytest

from hpc_train.importers.meshes.parameters import case_parameters
from hpc_train.util.errors import InputError

RIGHT = {"a": {"Re": 100, "angle": 2.5}, "Flügel": {"Re": 150, "angle": -1.25}}


def read(path, text, cases=RIGHT, encoding="utf-8"):
    (table := path / "table.csv").write_bytes(text.encode(encoding))
    return {case: {n: float(v) for n, v in case_parameters(table, case).items()} for case in cases}


@pytest.mark.parametrize(
    "text",
    [
        "Wing study\n\ncase;Re;angle;note\na;100;2,5;coarse mesh\nFlügel;150;-1,25;\n",
        "wing, Re, angle\n7, 200, 3\na, 100, 2.5\nFlügel, 150, -1.25\n",
        ",Re,angle\na,1e2,2.5\nFlügel,150,-1.25\n\nSource: report 824, 1945\n",
        "Name,Study\nRuns,2\n\nwing,Re,angle\ntext,-,deg\na,100,2.5\nFlügel,150,-1.25\n",
        "Details,Values,\ncase,Re,angle\n,1,deg\na,100,2.5\nFlügel,150,-1.25\nTotal,250,\n",
        'note,angle,Re,case\n"two\nlines",2.5,100,a\n3,"-1,25",150,Flügel\n',
        ",case,Re,angle,model\n0,a,100,2.5,SST\n1,Flügel,150,-1.25,SA\n",
        "# case Re angle\na 100 2,5 # coarse\n#b 1 1\nFlügel 150 -1,25\n",
        "case\tRe\tangle\t\r\na\t100\t2.5\t\r\n\t\t\t\r\nFlügel\t150\t-1.25\t\r\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_table_as_people_save_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding=encoding) == RIGHT


def test_numbered_cases_as_spreadsheets_save_them(tmp_path):
    found = read(tmp_path, "wing,Re\n7,100\n10.0,150\n", ["007", "10"])
    assert found == {"007": {"Re": 100}, "10": {"Re": 150}}


def test_what_is_left_out_is_said(tmp_path, capsys):
    found = read(tmp_path, "case,U [m/s],model\nFlu\u0308gel,3,SST\n", ["Flügel"])
    assert found == {"Flügel": {"U": 3}}
    assert "Columns without numbers are left out: model." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a line that names the columns"),
        ("a,100\nb,150\n", "needs a line that names the columns"),
        ("case;Re\na;150,000\n", "line 2 has '150,000' for Re.*write 150000 or"),
        ("case,Re,angle\na,100,2,5\n", "line 2 has 4 columns"),
        ("case,Re,angle\na,100,2\nb,150\n", "line 3 has '' for angle"),
        ("case,Re,angle\na,100,2\nb,high,3\n", "line 3 has 'high' for Re"),
        ("case,Re,U\na,100,2 m/s\nb,150,3 m/s\n", "line 2 has '2 m/s' for U"),
        ("case,Re,U\na,100,#REF!\n", "line 2 has '#REF!' for U"),
        ("case,Re\na,100\nsecond series\nb,1\n", "line 3 has 'second series', and more rows"),
        ("case,Re,Re\na,1,2\n", "name each column once"),
        ("case,Re,\na,1,2\n", "no name for column 3"),
        ("case,Re\na,1\na,2\n", "line 3 repeats the case a"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read(tmp_path, text, ["a"])
