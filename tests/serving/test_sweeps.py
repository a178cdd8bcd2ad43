"""`predict` at many conditions, on meshes and on grids."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from mesh_flows import ball_flow, surface_only
from support import command, table, train, write_h5

from hpc_train import load_surrogate
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.geometry.canvas import Canvas
from hpc_train.geometry.loads import Reference
from hpc_train.geometry.shapes import Ellipse, Geometry
from hpc_train.importers.mesh_shots.case import with_stated
from hpc_train.serving.sweeps import plot
from hpc_train.util.errors import InputError, RunError

CANVAS = Canvas((24, 24), (-0.92, -0.92), (0.08, 0.08))
DRAWS = np.random.default_rng(0).uniform([-10, 10], [10, 30], (14, 2))


def write_shot(path, alpha, reynolds):
    """An ellipse that is turned nose up about the origin."""
    sdf = CANVAS.distance(Geometry((Ellipse(0, 0, 0.6, 0.15, -math.radians(alpha)),)))
    numbers = {"alpha": math.radians(alpha), "Re": reynolds, "CD": 9 / reynolds, "CL": alpha / 9}
    axes = dict(zip("yx", CANVAS.axes, strict=True))
    write_h5(Path(path), {"SDF": sdf, "T": np.tanh(sdf) * (sdf > 0), **numbers, **axes})


@pytest.fixture(scope="module")
def grid_run(tmp_path_factory):
    """Its bodies were turned, and the angle is an input too, in radians."""
    root = tmp_path_factory.mktemp("turned_bodies")
    for number, draw in enumerate(DRAWS):
        write_shot(root / f"data/{'train' if number < 10 else 'val'}/shot{number}.h5", *draw)
    settings = {"inputs": "SDF,alpha,Re", "targets": "T,CD,CL", "max_steps": 3}
    train(data_dir=root / "data", run_dir=root / "run", **settings)
    return root / "run"


def turned_inflow(angle, speed):
    turn = math.radians(angle)
    inflow = {"inflow_x": speed * math.cos(turn), "inflow_y": speed * math.sin(turn)}
    reference = with_stated(Reference(speed, 1.0, 1.0), {"angle": angle})
    return replace(surface_only(ball_flow(speed=speed)), parameters=inflow, reference=reference)


@pytest.fixture(scope="module")
def mesh_run(tmp_path_factory):
    """Its body stayed, and its inflow was turned."""
    root = tmp_path_factory.mktemp("turned_inflow")
    for number, (angle, tens) in enumerate(DRAWS):
        (folder := root / "data" / ("train" if number < 10 else "val")).mkdir(0o777, True, True)
        write_mesh_shot(folder / f"case{number}.nc", turned_inflow(angle, tens / 10), {})
    train(data_dir=root / "data", run_dir=root / "run", max_steps=3, model_args="width=16")
    return root / "run"


@pytest.fixture(autouse=True)
def _no_slow_drawing(monkeypatch, request):
    if "polar_on_a_grid" not in request.node.name:
        monkeypatch.setattr(plot, "save_polar", lambda *_: None)


def section(name="wing.dat"):
    turns = np.linspace(0, 2 * np.pi, 41)
    np.savetxt(name, np.c_[0.5 + 0.5 * np.cos(turns), 0.125 * np.sin(turns)])
    return name


def predict(run, source, *flags, out="polar.csv"):
    command("predict", run, source, "--out", out, "--device", "cpu", *flags)
    return table(out) if out.endswith(".csv") else None


def column(rows, name):
    return [float(row[name]) for row in rows]


def test_a_polar_on_a_grid_has_the_rows_of_single_predictions(grid_run):
    rows = predict(grid_run, section(), "--angle", "-5:25:10", "--reynolds", "15,20")
    assert column(rows, "angle") == [-5, 5, 15, 25] * 2
    assert column(rows, "Re") == [15] * 4 + [20] * 4
    assert column(rows, "alpha") == pytest.approx(np.radians(column(rows, "angle")))
    assert column(rows, "Cl/Cd") == pytest.approx(np.divide(column(rows, "CL"), column(rows, "CD")))
    assert "alpha is" not in rows[1]["warnings"] and "in training" in rows[3]["warnings"]
    assert Path("polar.png").read_bytes().startswith(b"\x89PNG")
    (one,) = predict(grid_run, "wing.dat", "--set", f"alpha={math.radians(5)}", "--set", "Re=20")
    assert (one["CD"], one["CL"]) == (rows[5]["CD"], rows[5]["CL"])


def test_each_condition_gets_its_fields_and_an_airfoil_lies_as_in_training(grid_run):
    with pytest.raises(RunError, match="left out 1:\n  At angle 8, Re 0: The Reynolds number"):
        predict(grid_run, section(), "--angle", "8", "--set", "Re=0,20", out="flow.nc")
    write_shot("own.h5", 8, 20)
    predict(grid_run, "own.h5", out="own.nc")
    found, own = (xr.load_dataset(name) for name in ("flow_angle=8_Re=20.nc", "own.nc"))
    np.testing.assert_allclose(found.SDF, own.SDF, atol=0.02)


def test_what_cannot_be_turned_is_refused(grid_run, capsys):
    write_shot("own.h5", 8, 20)
    with pytest.raises(InputError, match="--angle places an outline"):
        predict(grid_run, "own.h5", "--angle", "0,4")
    with pytest.raises(InputError, match="this shape stays as it is"):
        predict(grid_run, "own.h5", "--set", "alpha=0,0.1")
    (row,) = predict(grid_run, "own.h5", "--set", "alpha=0")
    assert "but the body lies at about 8" in row["warnings"]
    Path("shapes").mkdir()
    np.save("shapes/mask.npy", np.pad(np.ones((4, 12)), [(10, 10), (6, 6)]))
    with pytest.raises(RunError, match=r"mask\.npy is none"):
        predict(grid_run, Path(section("shapes/wing.dat")).parent, "--angle", 4, "--reynolds", 20)
    assert [row["case"] for row in table("polar.csv")] == ["wing"]


def test_a_turned_inflow_takes_the_drag_and_the_speed_along(mesh_run):
    write_mesh_shot(Path("own.nc"), turned_inflow(2, 1.5), {})
    rows = predict(mesh_run, "own.nc", "--angle", "-6,6", "--set", "speed=2")
    write_mesh_shot(Path("other.nc"), turned_inflow(6, 2), {})
    (other,) = predict(mesh_run, "other.nc")
    for name in ("inflow_y", "force_x", "Cd", "Cl", "Cm"):
        assert float(rows[1][name]) == pytest.approx(float(other[name]))
    assert "states" not in rows[1]["warnings"]

    np.savetxt("ring.csv", [(0.5 * np.cos(t), 0.5 * np.sin(t)) for t in np.arange(24) * np.pi / 12])
    (row,) = predict(mesh_run, "ring.csv", "--angle", "30", "--set", "speed=2")
    drag = float(row["force_x"]) * 0.75**0.5 + float(row["force_y"]) / 2
    assert float(row["Cd"]) == pytest.approx(drag / 2)


def test_gradients_by_the_inflow_include_its_speed_and_direction(mesh_run):
    surrogate, wall = load_surrogate(mesh_run), ball_flow().wall
    faces = {"face_centres": wall.centres, "face_normals": wall.normals, "face_areas": wall.areas}

    def drag(across):
        return surrogate(**faces, inflow_x=2.0, inflow_y=across)["Cd"]

    across = torch.tensor(0.2, dtype=torch.float64, requires_grad=True)
    drag(across).backward()
    assert across.grad.item() == pytest.approx((drag(0.21) - drag(0.19)) / 0.02, rel=0.01)


def test_a_table_gives_each_shape_its_conditions_and_a_bad_row_loses_no_others(mesh_run):
    Path("cases").mkdir()
    for name in "ab":
        write_mesh_shot(Path(f"cases/{name}.nc"), turned_inflow(0, 2), {})
    Path("c.csv").write_text("case;AoA [deg]\nb;1,5\na;oops\na;3\nb;4\n")
    with pytest.raises(RunError, match=r"left out 1:\n  c\.csv: line 3"):
        predict(mesh_run, "cases", "--conditions", "c.csv")
    rows = [(row["case"], row["angle"]) for row in table("polar.csv")]
    assert rows == [("b", "1.5"), ("b", "4.0"), ("a", "3.0")]
    with pytest.raises(InputError, match="would overwrite the input"):
        predict(mesh_run, "cases", "--conditions", "c.csv", out="c.png")


def test_the_plot_has_a_curve_for_each_other_condition_with_its_band_and_marks():
    rows = [
        {"case": "w", "angle": a, "Re": re, "Cl": a / re, "Cd": 1.0, "Cd_low": 0.9, "Cd_high": 1.2}
        | {"warnings": "unfamiliar" if a == 20 else ""}
        for re in (50, 100)
        for a in (20, 0, 10)
    ]
    figure = plot.polar_figure(rows, ["angle", "Re"], ["Cl", "Cd"])
    lift, drag, polar = figure.axes
    assert (polar.get_xlabel(), polar.get_ylabel()) == ("Cd", "Cl")
    assert lift.lines[2].get_xydata().tolist() == [[0, 0], [10, 0.1], [20, 0.2]]
    assert lift.lines[3].get_xydata().tolist() == [[20, 0.2]]
    assert set(drag.collections[0].get_paths()[0].vertices[:, 1]) == {0.9, 1.2}
    labels = [own.get_text() for own in figure.legends[0].texts]
    assert labels[:3] == ["Re 50", "Re 100", "90% interval"]
