"""The whole command, on a made-up flow whose lift grows with the camber."""

import csv
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support import command, family, kill_all, snapshot, start, train, wait_for

from hpc_train import InputError, RunError, load_surrogate
from hpc_train.distributed.console import log_to
from hpc_train.runfiles.optimisation import Optimisation

SOLVER = Path(__file__).with_name("toy_solver.py")
flow_table = runpy.run_path(str(SOLVER))["flow_table"]
MOST_CAMBER = 0.06


def section(thickness, camber, count=32):
    turns = np.linspace(0, 2 * np.pi, count + 1)
    y = thickness / 2 * np.sin(turns) + camber * np.sin(turns) ** 2
    return (1 + np.cos(turns)) / 2 + 1j * y


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Read-only."""
    root = tmp_path_factory.mktemp("sections")
    rows, random = ["case,speed"], np.random.default_rng(0)
    for number in range(20):
        thickness, camber, speed = random.uniform([0.4, 0, 1], [0.6, MOST_CAMBER, 2]).tolist()
        (split := root / "cases" / ("train" if number < 16 else "val")).mkdir(0o777, True, True)
        ring = section(thickness, camber)[:-1].tolist()
        (split / f"c{number}.csv").write_text(flow_table(ring, speed))
        rows.append(f"c{number},{speed}")
    (table := root / "speeds.csv").write_text("\n".join(rows))
    reading = ["--format", "points", "--parameters", table, "--reference", "viscosity=0.001"]
    command("import", root / "cases", root / "data", *reading)
    small = {"model_args": "width=16", "sample_points": 8, "targets": "p_wall,tau_x,tau_y"}
    train(data_dir=root / "data", run_dir=root / "run", max_steps=200, lr=0.01, **small)
    log_to(None)  # Or later commands in this process would add to the run's log.
    return root


@pytest.fixture
def words(trained, tmp_path):
    """The command without its objective. The files start.dat and job.yaml are beside it."""
    ring = section(0.5, 0)
    np.savetxt("start.dat", np.c_[ring.real, ring.imag], header="An ellipse", comments="")
    own = {
        step: [sys.executable, "-S", str(SOLVER), step, str(tmp_path)]
        for step in ("prepare", "run")
    }
    Path("job.yaml").write_text(json.dumps({"solver": own | {"format": "points"}}))
    return ["optimise", trained / "run", "start.dat", "--out", "out", "--degree", 3]


LIFT = ["--maximise", "force_y", "--set", "speed=1.5"]
CHECKED = [*LIFT, "--solver", "job.yaml", "--train_steps", 5]


def record():
    return Optimisation.read(Path("out"))


def solver_runs():
    return Path("runs.txt").read_text().split()


def test_it_adds_the_camber_that_it_has_seen_and_the_solver_agrees(words, trained, capsys):
    before = snapshot(trained)
    command(*words, *CHECKED, "--tolerance", "10%")
    said, found = capsys.readouterr().out, record()
    assert "Held: area = 100%" in said and "what the model can be trusted on" in found.verdict
    first, best = found.shapes
    assert best.solved.objective > 1.3 * first.solved.objective and best.error < 0.1
    (x, y), (_, old) = (np.loadtxt(name, skiprows=1).T for name in ("out/shape.dat", "start.dat"))
    assert 0.7 * MOST_CAMBER < (y - old)[8] < 1.02 * MOST_CAMBER
    assert np.abs(y - old)[[0, 16, 32]].max() < 1e-9
    assert np.diff(x) @ (y[1:] + y[:-1]) == pytest.approx(np.diff(x) @ (old[1:] + old[:-1]), 1e-3)
    again = load_surrogate(trained / "run")("out/shape.dat", speed=1.5)
    assert again["force_y"] == pytest.approx(best.predicted.objective, 2e-3)
    with open("out/history.csv") as file:
        assert float(list(csv.DictReader(file))[-1]["force_y"]) == best.solved.objective
    assert f"{best.predicted.objective:.5g}" in Path("out/report.html").read_text()
    assert len(list(Path("out/data/train").iterdir())) == 18 and snapshot(trained) == before

    with pytest.raises(InputError, match="another value of --constraint"):
        command(*words, *CHECKED, "--constraint", "thickness<0.5")
    assert solver_runs() == ["start", "shape_1"] and Path("out/shape.dat").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "Give one objective"),
        (["--maximize", "force_z", "--set", "speed=1"], "force_z is none of"),
        (["--maximise", "Cl/Cd", "--set", "speed=1"], "--reference"),
        (["--minimize", "force_x"], "needs a value for speed.* was 1.* to 1.*--set speed=VALUE"),
        ([*LIFT, "--free", "position"], "--free position: the model has not learnt"),
        ([*LIFT, "--free", "area,chord"], "--free chord: the model has not learnt"),
        ([*LIFT, "--constraint", "thickness>=12%"], r"0\.12\*chord or 0\.12\*start"),
        ([*LIFT, "--tolerance", "2%"], "--tolerance needs --solver"),
        ([*CHECKED, "--tolerance", "2"], "0.02 or 2%"),
        ([*CHECKED, "--max_solver_runs", 1], "at least 2"),
        ([*LIFT, "--out", "."], "holds something else"),
        ([*LIFT, "--data_dir", "gone"], "Name that data set"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(words, more, message):
    with pytest.raises(InputError, match=message):
        command(*words, *more)
    assert not Path("out").exists()


@pytest.mark.slow
def test_constraints_hold_at_each_weighted_condition(words):
    Path("points.csv").write_text("speed,weight\n1.2,3\n1.8,1\n")
    limits = ["--constraint", "force_y>=130%,thickness>=0.47", "--free", "area"]
    command("optimize", *words[1:], "--minimize", "force_x", "--conditions", "points.csv", *limits)
    first, best = record().shapes
    slow, fast = best.predicted.loads
    assert best.predicted.objective == pytest.approx(
        0.75 * slow["force_x"] + 0.25 * fast["force_x"]
    )
    for old, new in zip(first.predicted.loads, best.predicted.loads, strict=True):
        assert new["force_y"] > 1.299 * old["force_y"]
    assert best.measures["thickness"] == pytest.approx(0.47, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--constraint", "force_y>=1000%"], "No shape was found .* breaks force_y >= 1000%"),
        (["--explore", "--max_iterations", 1], "has not converged"),
    ],
)
def test_a_search_that_fails_is_no_success(words, more, message):
    with pytest.raises(RunError, match=message):
        command(*words, *LIFT, *more)
    assert Path("out/report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("steps", [("prepare", "run"), ("run",)])
def test_a_solver_that_ignores_the_shape_is_noticed(words, steps):
    for step in steps:
        Path(f"ignore_{step}.txt").write_text("all")
    with pytest.raises(InputError, match=r"has ignored shape\.dat"):
        command(*words, *CHECKED)
    assert Path("runs.txt").exists() == ("prepare" not in steps)
    for step in steps:
        Path(f"ignore_{step}.txt").unlink()
    command(*words, *CHECKED, "--tolerance", "10%")
    assert record().is_success and solver_runs().count("start") == 1


@pytest.mark.slow
def test_it_goes_on_through_a_failure_a_surprise_a_limit_and_a_kill(words):
    Path("fail_run.txt").write_text("shape_1")
    Path("surprise.txt").write_text("shape_2")
    checked = [*words, *CHECKED, "--tolerance", "10%", "--train_steps", 100]
    with pytest.raises(RunError, match="limit of solver runs"):
        command(*checked, "--max_solver_runs", 3)
    _, failed, surprise = record().shapes
    assert "status 1" in failed.failure and surprise.error > 0.1 and record().best == 2
    assert np.linalg.norm(surprise.design) < 0.51 * np.linalg.norm(failed.design)

    Path("hold.txt").write_text("shape_3")
    process = start(sys.executable, "-m", "hpc_train", *checked)
    wait_for(lambda: "shape_3" in solver_runs(), 200)
    kill_all(family(process))
    process.wait()
    Path("hold.txt").unlink()
    command(*checked)
    found = record()
    assert found.is_success and found.shapes[2] == surprise
    assert found.shapes[3].model.endswith("after_shape_2")
    assert found.best == np.argmax(
        [own.solved.objective if own.solved else 0 for own in found.shapes]
    )
    assert [solver_runs().count(name) for name in ("start", "shape_1", "shape_2")] == [1, 1, 1]
