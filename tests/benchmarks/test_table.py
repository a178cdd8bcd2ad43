import pytest

from hpc_train.util.errors import InputError
from jobs.benchmarks.suite import manual
from jobs.benchmarks.suite.plot import draw
from jobs.benchmarks.suite.record import Record
from jobs.benchmarks.suite.setting import ROOT
from jobs.benchmarks.suite.table import lines, markdown, measured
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


def with_peers(folder, ours, *peers):
    folder.mkdir(exist_ok=True)
    record = Record(folder / "record.jsonl", CONDITIONS)
    record.add("long", 0, {"rel_l2": ours})
    values = {}
    for n, error in enumerate(peers):
        values |= {f"peer{n}_rel_l2": error, f"peer{n}_name": "AB"[n], f"peer{n}_options": "big"}
    record.add("long_peers", 0, values)
    return record


@pytest.mark.parametrize(
    ("ours", "peer", "result"),
    [(0.0035, 0.02, "met"), (0.00351, 0.02, "**missed**"), (0.003, 0.01, "**missed**")],
)
def test_both_parts_of_a_target_must_hold(tmp_path, ours, peer, result):
    best, second = measured(with_peers(tmp_path, ours, peer, 0.5))
    assert best[2] == f"A (big): {100 * peer:g}%"
    assert best[4:] == ["at most 0.35%, and at most 0.25x", result]
    assert second[2] == "B (big): 50%" and second[4:] == ["", ""]


def test_a_skipped_peer_leaves_its_cells_empty(tmp_path):
    assert table_of(tmp_path, "short", rel_l2=[0.005]) == [["0.5%", "", "", "at most 0.55%", "met"]]


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_line_has_its_own_name(ranks):
    names = [line.what for line in lines(CONDITIONS | {"ranks": ranks})]
    assert len(set(names)) == len(names)


def test_the_manual_gets_the_measured_lines_and_keeps_the_others(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"Above.\n{manual.START}\n{manual.END}\nBelow.\n")
    first = with_peers(tmp_path / "first", 0.004, 0.01, 0.02)
    first.add("refine", 0, {"refined": 0.02, "cold": 0.08})
    manual.write(first, page)
    assert "B (big): 2%" in page.read_text()
    manual.write(with_peers(tmp_path / "second", 0.003, 0.012), page)
    assert page.read_text().splitlines() == [
        "Above.",
        manual.START,
        "",
        "| What | hpc-train | Compared with | Ratio |",
        "|---|---|---|---|",
        "| Grids: test error after 300 s | 0.3% | A (big): 1.2% | 0.25x |",
        "| Solving with `--refine` | 20 ms | A cold start: 80 ms | 0.25x |",
        "",
        manual.END,
        "Below.",
    ]
    page.write_text("No markers.")
    with pytest.raises(InputError, match="needs a line"):
        manual.write(first, page)
    assert page.read_text() == "No markers."
    manual.split(ROOT / "docs/internals/performance.md")


def test_a_record_continues_under_its_own_conditions_only(tmp_path):
    path = tmp_path / "record.jsonl"
    Record(path, CONDITIONS).add("startup", 0, {"help": 0.1, "launch": 5.0}, busy=True)
    path.write_text(path.read_text() + '{"row": "sta')
    record = Record(path, CONDITIONS)
    record.add("long", 0, {"rel_l2": 0.01, "curve": [[1, 0.1], [300, 0.01]]})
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
