import json
import sys

import pytest
from support import run


@pytest.mark.slow
def test_the_rows_without_peers_are_measured_once(tiny, tmp_path):
    command = [sys.executable, "-m", "jobs.benchmarks.suite", "--data", tiny, "--out", tmp_path]
    command += ["--repeats", 1, "--zoom", 2, "--short_seconds", 2, "--peers", tmp_path / "none"]
    rows = ["--rows", "startup,memory,streaming,short"]
    table = run(*command, *rows, timeout=600)
    record = (tmp_path / "measurements.jsonl").read_text()
    values = {entry["row"]: entry["values"] for entry in map(json.loads, record.splitlines())}
    assert 0 < values["startup"]["help"] < values["startup"]["launch"]
    assert 0 < values["memory"]["idle"] < values["memory"]["large_peak"]
    assert values["streaming"]["wait"] > 0
    assert 0 < values["short"]["rel_l2"] < 1 and values["short"]["curve"]
    assert (tmp_path / "table.md").read_text() in table
    assert "| A step at ten times the samples |" in table
    assert (tmp_path / "error_against_time.png").exists()

    run(*command, *rows)
    assert (tmp_path / "measurements.jsonl").read_text() == record
    assert "`make bench` installs the peers" in run(*command, "--rows", "throughput", status=2)
    assert "needs --airfoils" in run(*command, "--rows", "airfoils", status=2)
