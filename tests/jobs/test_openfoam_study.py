"""The worked example in jobs/openfoam: its meshes, its checks of input, and real solver runs."""

import csv
import importlib
import json
import os
import re
import shutil
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run

EXAMPLE = ROOT / "jobs/openfoam"
FAMILIES = ["airfoil", "tandem", "ellipsoid"]
AIRFOIL = {"Re": 100, "alpha": 4, "thickness": 0.12, "camber": 0.02}
FOAM = {"WM_PROJECT_DIR": os.environ.get("WM_PROJECT_DIR", "/usr/share/openfoam")}
needs_openfoam = pytest.mark.skipif(
    not shutil.which("simpleFoam"), reason="needs OpenFOAM, such as Debian's"
)


@pytest.fixture
def study(monkeypatch):
    """The module make_study. The scripts import each other by their bare names."""
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("make_study")


def prepared(study, family, parameters, name="case", refine=1):
    case = Path(name)
    case.mkdir(exist_ok=True)
    (case / "parameters.json").write_text(json.dumps(parameters))
    study.prepare(family, case, refine)
    return case


class Mesh:
    """A polyMesh, read back from its files."""

    def __init__(self, case):
        folder = case / "constant/polyMesh"

        def numbers(name, kind):
            body = (folder / name).read_text().partition("(")[2]
            return np.array(re.sub("[()]", " ", body).split(), dtype=kind)

        points = numbers("points", float).reshape(-1, 3)
        corners = points[numbers("faces", int).reshape(-1, 5)[:, 1:]]
        self.owner, self.neighbour = numbers("owner", int), numbers("neighbour", int)
        self.cells = self.owner.max() + 1
        self.centres = corners.mean(axis=1)
        self.areas = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]) / 2
        entry = r"(\w+) \{ type \w+; nFaces (\d+); startFace (\d+);"
        self.patches = {
            name: slice(int(start), int(start) + int(count))
            for name, count, start in re.findall(entry, (folder / "boundary").read_text())
        }

    def sum_over_cells(self, outward):
        total = np.zeros((self.cells, *outward.shape[1:]))
        np.add.at(total, self.owner, outward)
        np.subtract.at(total, self.neighbour, outward[: len(self.neighbour)])
        return total

    def volume_inside(self, wall):
        return -(self.centres * self.areas)[self.patches[wall]].sum() / 3


def extremes(ranges):
    """Corners of the ranges: all low, all high, and the two that alternate."""
    for pattern in product((0, 1), repeat=2):
        yield {name: ends[pattern[i % 2]] for i, (name, ends) in enumerate(ranges.items())}


def coefficients(case):
    last = np.loadtxt(case / "postProcessing/forceCoeffs/0/coefficient.dat")[-1]
    return last[1], last[3]


@pytest.mark.parametrize("family", [*FAMILIES, "cylinder"])
def test_cells_are_closed_and_right_side_out_up_to_the_limits(study, family):
    for parameters in extremes(study.FAMILIES[family].LIMITS):
        mesh = Mesh(prepared(study, family, parameters))
        assert np.abs(mesh.sum_over_cells(mesh.areas)).max() < 1e-10
        assert mesh.sum_over_cells((mesh.centres * mesh.areas).sum(axis=1)).min() > 0
        pairs = list(zip(mesh.owner.tolist(), mesh.neighbour.tolist(), strict=False))
        assert pairs == sorted(pairs) and all(low < high for low, high in pairs)
        # Blocks that failed to join would leave far-field faces near the body.
        assert np.linalg.norm(mesh.centres[mesh.patches["farfield"]], axis=1).min() > 7


def test_airfoil_meshes_have_2000_to_4000_cells_and_refining_gives_four_times_as_many(study):
    counts = [Mesh(prepared(study, "airfoil", AIRFOIL | {"Re": Re})).cells for Re in (20, 100, 400)]
    assert 2000 <= counts[0] < counts[1] < counts[2] <= 4000
    assert Mesh(prepared(study, "airfoil", AIRFOIL, refine=2)).cells == 4 * counts[1]


def test_the_airfoil_has_the_shape_that_was_asked_for(study):
    parameters = {"Re": 100, "alpha": 10, "thickness": 0.15, "camber": 0.04}
    mesh = Mesh(prepared(study, "airfoil", parameters))
    x, y, _ = mesh.centres[mesh.patches["airfoil"]].T
    level = (x + 1j * y) * np.exp(1j * np.radians(10))
    nose = level.real.argmin()
    assert level[0] == pytest.approx(0.75, abs=0.002)
    assert level[nose].real == pytest.approx(-0.25, abs=0.002)
    stations = np.linspace(-0.2, 0.7, 50)
    upper, lower = (np.interp(stations, s.real, s.imag) for s in (level[nose::-1], level[nose:]))
    assert (upper - lower).max() == pytest.approx(0.15, rel=0.05)
    assert (upper + lower).max() / 2 == pytest.approx(0.04, rel=0.05)


def test_the_ellipsoid_has_the_volume_that_was_asked_for(study):
    parameters = {"Re": 50, "alpha": 20, "height": 0.4, "width": 0.7}
    volume = Mesh(prepared(study, "ellipsoid", parameters)).volume_inside("ellipsoid")
    assert volume == pytest.approx(np.pi / 6 * 0.4 * 0.7, rel=0.03)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"Re": 100}), "exactly these parameters: Re, alpha, thickness, camber"),
        (json.dumps(AIRFOIL | {"thickness": 12}), "thickness is 12, but must be from 0.04 to 0.4"),
        (json.dumps(AIRFOIL | {"alpha": "4"}), 'alpha in parameters.json must be a number.*"4"'),
        (json.dumps(AIRFOIL | {"Re": np.nan}), "must be a number, but is NaN"),
        ("Re: 100", "parameters.json is not valid JSON"),
    ],
)
def test_bad_parameters_are_named_and_nothing_is_written(study, text, message):
    Path("parameters.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        study.prepare("airfoil", Path())
    assert os.listdir() == ["parameters.json"]


def test_a_solved_case_keeps_its_mesh(study):
    case = prepared(study, "airfoil", AIRFOIL)
    points = (case / "constant/polyMesh/points").read_text()
    shutil.copytree(case / "0", case / "110")
    with pytest.raises(ValueError, match="110 holds a solution"):
        prepared(study, "airfoil", AIRFOIL | {"alpha": 8})
    assert (case / "constant/polyMesh/points").read_text() == points


@pytest.mark.slow
@needs_openfoam
@pytest.mark.parametrize("family", FAMILIES)
def test_checkmesh_passes_and_simplefoam_converges_at_the_ends_of_the_ranges(study, family):
    for number, parameters in enumerate(extremes(study.FAMILIES[family].RANGES)):
        case = prepared(study, family, parameters, f"case{number}")
        assert "Mesh OK." in run("checkMesh", cwd=case, env=FOAM)
        assert study.solve(case)
        assert len(list(case.glob("*/wallShearStress"))) == 2  # The field, and its extremes.


@pytest.mark.slow
@needs_openfoam
def test_a_sphere_has_the_drag_of_the_schiller_naumann_correlation(study):
    Path("parameters.json").write_text('{"Re": 50, "alpha": 0, "height": 1, "width": 1}')
    run(sys.executable, EXAMPLE / "prepare_case.py", "ellipsoid")
    assert study.solve(Path())
    drag, lift = coefficients(Path())
    assert drag == pytest.approx(24 / 50 * (1 + 0.15 * 50**0.687), rel=0.05)
    assert abs(lift) < 1e-3


@pytest.mark.slow
@needs_openfoam
def test_a_study_leaves_out_a_failed_case_and_goes_on_when_run_again(study, monkeypatch):
    monkeypatch.setattr(study.FAMILIES["airfoil"], "SPLITS", {"train": 2, "val": 1, "test": 1})
    out, solve, solved = Path("study"), study.solve, []

    def solve_but_cut_one_short(case, solver):
        solved.append(case.name)
        if len(solved) == 2:
            control = case / "system/controlDict"
            control.write_text(control.read_text().replace("endTime 2000", "endTime 5"))
        return solve(case, solver)

    monkeypatch.setattr(study, "solve", solve_but_cut_one_short)
    with pytest.raises(SystemExit, match="are left out: 1"):
        study.make_study("airfoil", out, workers=1, seed=0)
    assert os.listdir(out / "train") == ["case000"]
    assert "Time = 5" in (out / ".unfinished/train_case001/log.simpleFoam").read_text()

    study.make_study("airfoil", out, workers=2, seed=0)
    assert solved[4:] == ["train_case001"]
    assert not (out / ".unfinished").exists()
    assert sorted(os.listdir(out / "unsolved/case003")) == [
        "0",
        "constant",
        "parameters.json",
        "system",
    ]
    assert Mesh(out / "finer/case003").cells == 4 * Mesh(out / "test/case003").cells
    assert (out / "parameters.csv").read_text().startswith("case,Re\ncase000,")
    *_, row = csv.DictReader((out / "shapes.csv").read_text().splitlines())
    saved = json.loads((out / "test" / row.pop("case") / "parameters.json").read_text())
    assert {name: float(value) for name, value in row.items()} == saved

    with pytest.raises(SystemExit, match="belongs to another family or seed"):
        study.make_study("airfoil", out, workers=1, seed=1)


@pytest.mark.slow
@needs_openfoam
def test_the_cylinder_sheds_at_the_strouhal_number_of_experiments(study):
    case = prepared(study, "cylinder", {"Re": 100})
    control = case / "system/controlDict"
    control.write_text(control.read_text().replace("endTime 140", "endTime 70"))
    assert study.solve(case, "pimpleFoam")
    table = np.loadtxt(case / "postProcessing/forceCoeffs/0/coefficient.dat")
    time, drag, lift = table[table[:, 0] > 40][:, [0, 1, 3]].T
    rising = time[1:][(lift[:-1] < 0) & (lift[1:] >= 0)]
    assert 1 / np.diff(rising).mean() == pytest.approx(0.164, rel=0.03)  # Williamson, 1989.
    assert drag.mean() == pytest.approx(1.35, rel=0.03)
    assert {"U", "p", "wallShearStress"} <= set(os.listdir(case / "70"))


@pytest.mark.parametrize("count", [4, 6, 9, 20])
def test_held_out_cylinders_lie_between_the_training_ones(study, count):
    values = [case["Re"] for case in study.draw_cases("cylinder", 0, count).values()]
    training = values[: study.split_sizes("cylinder", count)["train"]]
    assert (min(training), max(training)) == (60, 180)
    assert len(set(values)) == count


def test_a_study_of_any_size_has_all_three_splits(study):
    assert study.split_sizes("airfoil", None) == {"train": 144, "val": 16, "test": 32}
    assert study.split_sizes("airfoil", 40) == {"train": 30, "val": 3, "test": 7}
    assert study.split_sizes("tandem", 3) == {"train": 1, "val": 1, "test": 1}


def test_another_size_cannot_move_a_test_case_into_training(study):
    Path("study/test").mkdir(parents=True)
    prepared(study, "airfoil", study.draw_cases("airfoil", 0, 3)["case002"], "study/test/case002")
    with pytest.raises(SystemExit, match="case002 belongs to a study of another size"):
        study.make_study("airfoil", Path("study"), workers=1, seed=0, count=40)
    assert os.listdir("study") == ["test"]
