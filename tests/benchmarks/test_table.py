import pytest

from hpc_train.util.errors import InputError
from jobs.benchmarks.suite.plot import draw
from jobs.benchmarks.suite.record import Record
from jobs.benchmarks.suite.table import markdown
from jobs.benchmarks.suite.throughput import seconds_within

CONDITIONS = {"ranks": 2, "long_seconds": 300, "short_seconds": 60, "zoom": 8}


def table_of(folder, row, **columns):
    record = Record(folder / "record.jsonl", CONDITIONS)
    for repeat, values in enumerate(zip(*columns.values(), strict=True)):
        record.add(row, repeat, dict(zip(columns, values, strict=True)))
    lines = [line for line in markdown(record).splitlines() if line.startswith("| ")][1:]
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines]


def test_the_ratio_is_the_median_of_the_pairs(tmp_path):
    # The ratio of the medians is 15, which would meet the target.
    times = {"ours": [0.001, 0.002, 0.004], "fno": [0.011, 0.030, 0.040], "solver": [1, 1, 1]}
    fno, solver = table_of(tmp_path, "prediction", **times)
    assert fno == [
        "2 ms (1 to 4)",
        "FNO: 30 ms (11 to 40)",
        "11x (10 to 15) as fast",
        "at least 12x",
        "**missed**",
    ]
    assert solver[2:] == ["500x (250 to 1,000) as fast", "", ""]


@pytest.mark.parametrize(
    ("ours", "fno", "result"),
    [(0.008, 0.04, "met"), (0.00801, 0.04, "**missed**"), (0.007, 0.02, "**missed**")],
)
def test_both_parts_of_a_target_must_hold(tmp_path, ours, fno, result):
    (line,) = table_of(tmp_path, "long", ours=[0.001, ours, 0.5], fno=[fno] * 3)
    assert line[3:] == ["at most 0.8%, and at most 0.25x", result]


def test_a_skipped_peer_leaves_its_cells_empty(tmp_path):
    assert table_of(tmp_path, "short", ours=[0.012]) == [["1.2%", "", "", "at most 1.5%", "met"]]


def test_a_record_continues_under_its_own_conditions_only(tmp_path):
    path = tmp_path / "record.jsonl"
    Record(path, CONDITIONS).add("startup", 0, {"help": 0.1, "launch": 5.0}, busy=True)
    path.write_text(path.read_text() + '{"row": "sta')
    record = Record(path, CONDITIONS)
    record.add("long", 0, {"ours": 0.01, "ours_curve": [[1, 0.1], [300, 0.01]]})
    assert record.of("startup") == {0: {"help": 0.1, "launch": 5.0}}
    assert draw(record, tmp_path / "plot.png") and (tmp_path / "plot.png").stat().st_size
    record.forget(["long"])
    record = Record(path, CONDITIONS)
    assert not record.of("long") and not draw(record, tmp_path / "none.png")
    assert "busy with other work for: startup" in markdown(record)
    with pytest.raises(InputError, match="long_seconds 300, not 5"):
        Record(path, CONDITIONS | {"long_seconds": 5})


def test_a_side_is_charged_for_its_own_turns_only():
    assert seconds_within([(0, 1), (3, 5), (7, 8), (10, 14), (20, 21)], 4, 11) == 3
