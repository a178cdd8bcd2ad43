"""The mesher in jobs/openfoam for any airfoil's outline."""

import importlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run

EXAMPLE = ROOT / "jobs/openfoam"
AIRFOIL = {"Re": 100, "alpha": 4, "thickness": 0.12, "camber": 0.02}
FLOW = {"Re": 100, "alpha": 4}


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("prepare_case")


def prepared(scripts, family, parameters, name):
    (case := Path(name)).mkdir(exist_ok=True)
    (case / "parameters.json").write_text(json.dumps(parameters))
    scripts.prepare(family, case)
    return case


def naca(camber=0.02, place=0.4, thickness=0.12, count=40):
    """A four-digit section as x + iy, with its blunt trailing edge."""
    x = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    half = 5 * thickness * (0.2969 * x**0.5 + np.polyval([-0.1015, 0.2843, -0.3516, -0.126, 0], x))
    mean = camber * (1 - ((x - place) / np.where(x < place, place, 1 - place)) ** 2)
    return np.r_[(x + 1j * (mean + half))[::-1], (x + 1j * (mean - half))[1:]]


def save(points, path="shape.dat", digits=10):
    np.savetxt(
        path, np.c_[points.real, points.imag], fmt=f"%.{digits}f", header="NACA", comments=""
    )
    return Path(path)


def grid(scripts, points, **settings):
    return scripts.outline.mesh(100, 0, save(points, **settings))[0].points + 0.25


@pytest.mark.parametrize("shape", [(0.08, 0), (0.12, 0.02), (0.2, 0.06)])
def test_a_joukowski_outline_gets_its_familys_mesh(scripts, shape):
    Path("shape.dat").write_text(scripts.airfoil.selig_text(*shape))
    (own,) = scripts.outline.mesh(100, 4, Path("shape.dat"))
    (expected,) = scripts.airfoil.mesh(100, 4, *shape)
    np.testing.assert_allclose(own.points[0], expected.points[0], rtol=0, atol=1e-7)
    np.testing.assert_allclose(own.points, expected.points, rtol=1e-6)


def test_the_wall_is_the_section_however_its_file_lists_it(scripts):
    points, fine = naca(), naca(count=5000)
    usual = grid(scripts, points)
    front = usual[0][usual[0].real < 0.8]
    assert np.abs(front[:, None] - fine).min(axis=1).max() < 3e-4
    for other in (points[::-1], 100 * points, np.r_[points, points[0]], np.r_[1, points, 1]):
        np.testing.assert_allclose(grid(scripts, other), usual, atol=1e-7)
    np.testing.assert_allclose(grid(scripts, naca(count=18), digits=4)[0], usual[0], atol=2e-3)


def test_the_mesh_changes_smoothly_with_the_shape(scripts):
    points = naca()
    bump = 1j * np.sin(np.pi * points.real) ** 2 * (1 + np.sign(points.imag - 0.01))
    walls = np.array([grid(scripts, points + 1e-3 * n * bump)[0] for n in range(6)])
    assert np.abs(np.diff(walls, 2, axis=0)).max() < 0.01 * np.abs(np.diff(walls, axis=0)).max()


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (2 * naca(), "x runs from 0 to 2"),
        (naca(count=6), "it has 11 points"),
        (naca() + 0.02j * np.sign(np.arange(39, -40, -1)) * naca().real, "edge is 4.3% of the"),
        (naca() - 0.003j * np.sign(np.arange(39, -40, -1)) * naca().real, "below its lower one"),
        (naca(0.3, 0.97, 0.06, 100), "give a smooth airfoil|too far from an airfoil's form"),
    ],
)
def test_what_cannot_be_meshed_is_refused_and_nothing_is_written(scripts, points, message):
    save(points)
    Path("parameters.json").write_text(json.dumps(FLOW))
    with pytest.raises(ValueError, match=f"shape.dat cannot be meshed: .*({message})"):
        scripts.prepare("outline", Path())
    assert sorted(os.listdir()) == ["parameters.json", "shape.dat"]


def test_the_airfoil_family_takes_a_folders_outline_but_not_two_shapes(scripts):
    save(naca())
    meshes = []
    for family in ("outline", "airfoil"):
        prepared(scripts, family, FLOW, ".")
        meshes.append(Path("constant/polyMesh/points").read_text())
    assert meshes[0] == meshes[1]
    with pytest.raises(ValueError, match=r"Re, alpha\. The shape comes from shape\.dat"):
        prepared(scripts, "airfoil", AIRFOIL, ".")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("simpleFoam"), reason="needs OpenFOAM, such as Debian's")
def test_openfoam_solves_outlines_and_gives_a_joukowski_one_its_familys_loads(scripts):
    solve = importlib.import_module("make_study").solve
    for name in ("drawn", "naca"):
        Path(name).mkdir()
    Path("drawn/shape.dat").write_text(run(sys.executable, EXAMPLE / "airfoil.py", 0.12, 0.02))
    save(naca(0.06, 0.4, 0.18), "naca/shape.dat", digits=5)
    cases = [prepared(scripts, "outline", FLOW, name) for name in ("drawn", "naca")]
    foam = {"WM_PROJECT_DIR": os.environ.get("WM_PROJECT_DIR", "/usr/share/openfoam")}
    loads = []
    for case in (*cases, prepared(scripts, "airfoil", AIRFOIL, "family")):
        assert "Mesh OK." in run("checkMesh", cwd=case, env=foam)
        assert solve(case)
        loads.append(np.loadtxt(case / "postProcessing/forceCoeffs/0/coefficient.dat")[-1, [1, 3]])
    np.testing.assert_allclose(loads[0], loads[2], rtol=1e-4)
