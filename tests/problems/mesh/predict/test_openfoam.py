"""Predicting OpenFOAM cases, and starting the real solver from the prediction."""

import gzip
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from foam_cases import edit, foam, last_time, needs_openfoam, prepare, solve
from support import ROOT, command, run, snapshot, table, train

from hpc_train import load_surrogate
from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.problems.mesh.predict.smoothing import smoothed
from hpc_train.util.errors import InputError, RunError

pytestmark = needs_openfoam
NEW = ("--set", "Re=20")  # The inflow is 2, and the viscosity 0.1.


@pytest.fixture(scope="module")
def cylinder_run(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("cylinders"), (12, 15, 18, 22, 26, 30)
    for number in numbers:
        solve(
            prepare(folder / f"cases/{'val' if number == 18 else 'train'}/{number}", nu=2 / number)
        )
    (folder / "p.csv").write_text("case,Re\n" + "".join(f"{n},{n}\n" for n in numbers))
    command(
        "import",
        folder / "cases",
        folder / "data",
        "--format",
        "openfoam",
        "--parameters",
        folder / "p.csv",
    )
    train(data_dir=folder / "data", run_dir=folder / "run", max_steps=400, model_args="width=32")
    return folder / "run"


def steps(case):
    return re.findall(r"^Time = (\d+)", (case / "log.simpleFoam").read_text(), re.MULTILINE)


def start_at(case, time):
    edit(case / "system/controlDict", "startTime 0", f"startTime {time}")


def test_an_unsolved_case_gets_the_coefficients_of_the_solver(cylinder_run):
    pv = pytest.importorskip("pyvista")
    case = prepare("case")
    before = snapshot(case)
    for out in ("a.csv", "a.vtu"):
        command("predict", cylinder_run, case, *NEW, "--out", out)
    assert snapshot(case) == before
    (row,), grid = table(Path("a.csv")), pv.read("a.vtu")
    solved = FoamCase(solve(case), last_time(case).name)
    drag = np.loadtxt(next(case.glob("postProcessing/forces1/0/*.dat")))[-1, 1]
    assert float(row["Cd"]) == pytest.approx(drag, rel=0.03) and not row["warnings"]
    assert list(grid.field_data["patch_names"]) == ["cylinder", "far"]
    assert np.bincount(grid["patch"] + 1).tolist() == [192, 24, 24]
    np.testing.assert_allclose(grid["velocity"][:192], solved.field("U").cells, atol=0.3)
    assert np.isfinite(grid["Cp"]).tolist() == (grid["patch"] == 0).tolist()
    radii = np.hypot(*grid.cell_centers().points[grid["patch"] == 0, :2].T)
    np.testing.assert_allclose(radii, 0.5, atol=0.01)


def test_what_the_case_states_is_set_against_the_table_and_the_training(cylinder_run, capsys):
    case = prepare("case")
    Path("p.csv").write_text("case,Re\ncase,25\n")
    with pytest.raises(InputError, match="is 25, but its inflow and viscosity would mean 20"):
        command("predict", cylinder_run, case, "--parameters", "p.csv", "--out", "a.csv")
    with pytest.raises(InputError, match=r"needs a value for Re.*would mean 20"):
        command("predict", cylinder_run, case, "--out", "a.csv")
    edit(case / "system/inflow", "(1.6 1.2 0)", "(2 0 0)")
    command("predict", cylinder_run, case, *NEW, "--out", "a.csv")
    assert "inflow_x is 2, and in training it was 1.6" in capsys.readouterr().out


@pytest.mark.parametrize("form", ["text", "binary", "compressed"])
def test_the_solver_starts_from_the_time_folder(cylinder_run, form, capsys):
    cold, warm = solve(prepare("cold")), prepare("warm", binary=form == "binary")
    if form == "binary":
        foam(warm, "foamFormatConvert")
        assert b"binary" in (warm / "0/U").read_bytes()
    if form == "compressed":
        (warm / "0/U.gz").write_bytes(gzip.compress((warm / "0/U").read_bytes()))
        (warm / "0/U").unlink()
    initial = snapshot(warm / "0")
    for _ in range(2):  # The second replaces the first.
        command("predict", cylinder_run, warm, *NEW, "--out", "foam")
    assert "`startTime 1;` in system/controlDict, then run `simpleFoam`" in capsys.readouterr().out
    assert sorted(path.name for path in warm.iterdir()) == ["0", "1", "constant", "system"]
    assert snapshot(warm / "0") == initial
    expected = load_surrogate(cylinder_run)(warm, Re=20)
    np.testing.assert_allclose(FoamCase(warm, "1").field("U").cells[:, 1], expected["v"], atol=1e-9)
    with pytest.raises(InputError, match="not solved"):
        command("import", warm, "data", "--format", "openfoam")
    start_at(warm, 1)
    solve(warm)
    assert steps(warm)[0] == "2" and len(steps(warm)) < len(steps(cold))
    one, other = (FoamCase(case, last_time(case).name) for case in (cold, warm))
    for name in ("U", "p"):  # So the boundary conditions are the same.
        np.testing.assert_allclose(other.field(name).cells, one.field(name).cells, atol=0.01)


def test_a_solver_that_does_not_converge_still_writes_at_its_end_time(cylinder_run):
    case = prepare("case", iterations=4)
    command("predict", cylinder_run, case, *NEW, "--out", "foam")
    start_at(case, 1)
    assert last_time(solve(case)).name == "4"


def test_results_are_kept_and_stay_the_latest(cylinder_run, capsys):
    case = solve(prepare("case"))
    latest = last_time(case)
    command("predict", cylinder_run, case, *NEW, "--out", "foam")
    shutil.copy(latest / "U", case / "1/U")  # As a solver that writes each step would.
    kept = [snapshot(folder) for folder in (latest, case / "1")]
    command("predict", cylinder_run, case, *NEW, "--out", "foam")
    assert "time folder 2" in capsys.readouterr().out and last_time(case) == latest
    assert [snapshot(folder) for folder in (latest, case / "1")] == kept


def test_a_decomposed_case_starts_as_the_message_says(cylinder_run, capsys):
    whole, parts = prepare("cases/whole"), prepare("cases/parts")
    for case in (whole, parts):
        foam(case, "decomposePar")
    shutil.rmtree(parts / "constant/polyMesh")
    with pytest.raises(RunError, match=r"parts: its mesh is only in the processors' folders"):
        command("predict", cylinder_run, "cases", *NEW, "--out", "foam")
    assert "`decomposePar -fields -time 1`" in capsys.readouterr().out
    start_at(whole, 1)
    foam(whole, "decomposePar", "-fields", "-time", "1")
    parallel = ("mpirun", "--oversubscribe", "-np", "2", "simpleFoam", "-parallel")
    foam(whole, *parallel, log="log.simpleFoam")
    assert steps(whole)[0] == "2" and len(steps(whole)) < len(steps(solve(prepare("cold"))))


def test_a_pressure_in_pascals_is_refused(cylinder_run):
    case = prepare("case")
    edit(case / "0/p", "[0 2 -2 0", "[1 -1 -2 0")
    with pytest.raises(InputError, match="pascals"):
        command("predict", cylinder_run, case, *NEW, "--out", "foam")
    assert not (case / "1").exists()


def test_smoothing_removes_roughness_and_keeps_the_flow():
    mesh = FoamCase(prepare("case"), None).mesh
    flow, noise = np.full(192, 1e5), 0.01 * np.random.default_rng(0).normal(size=192)
    flow[0] += 100  # A peak, which is far beyond a network's error.
    plain, rough = (smoothed(mesh, {"p": p, "k": p}) for p in (flow, flow + noise))
    assert np.median(np.abs(rough["p"] - plain["p"])[48:]) < 0.5 * np.median(np.abs(noise))
    assert (rough["k"] == flow + noise).all() and plain["p"][0] > 1e5 + 99


def test_a_start_for_simplec_is_smoothed(cylinder_run):
    case = prepare("case")
    edit(case / "system/fvSolution", "SIMPLE {", "SIMPLE { consistent yes;")
    command("predict", cylinder_run, case, *NEW, "--out", "foam")
    written, plain = FoamCase(case, "1"), load_surrogate(cylinder_run)(case, Re=20)["p"]
    expected = smoothed(written.mesh, {"p": plain})["p"]
    np.testing.assert_allclose(written.field("p").cells, expected, atol=1e-9)
    assert np.abs(expected - plain).max() > 0.01


def test_the_script_measures_the_saving_on_copies(cylinder_run):
    study = Path("study")
    case = prepare(study / "unsolved/case0")
    edit(case / "system/controlDict", "startFrom startTime", "startFrom latestTime")
    (study / "parameters.csv").write_text("case,Re\ncase0,20\n")
    before = snapshot(study)
    output = run(sys.executable, ROOT / "jobs/openfoam/warm_start.py", cylinder_run, study)
    assert snapshot(study) == before
    cold, warm = map(int, re.search(r"case0 +(\d+) +(\d+)", output).groups())
    assert warm < cold == len(steps(solve(case)))
    assert f"Mean ratio of 1 cases: {warm / cold:.3f}" in output
