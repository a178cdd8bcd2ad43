"""The report and the plots of rollouts on meshes."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from mesh_flows import ball_flow
from result_files import rows_of
from support import cli, command, infer, train

from hpc_train import InputError, load_predictions, plots
from hpc_train.datasets.meshes.trajectory import new_mesh_trajectory
from hpc_train.problems.mesh.report import window
from hpc_train.problems.mesh.unsteady.report import mesh_views
from hpc_train.report.run_page import run_page
from hpc_train.runfiles.run import Run

TIMES, FREQUENCY, SWING = 0.25 * np.arange(50), 0.5, 0.4


def rocking_run(dim=2, **options):
    """A fluid that turns to and fro round a ball of diameter 1, with a lift in the same rhythm."""
    for name, speed in {"train/a": 1.0, "train/b": 2.0, "test/c": 1.2, "test/d": 1.5}.items():
        (path := Path(f"data/{name}.nc")).parent.mkdir(parents=True, exist_ok=True)
        ball = ball_flow(speed=speed, faces=int(20 * speed) * (dim - 1) ** 2, dim=dim)
        (x, y), normals = ball.points.T[:2], ball.wall.normals
        fixed = replace(ball, point_fields={}, face_fields={}, results={})
        with new_mesh_trajectory(path, fixed, {}) as add:
            for time, rate in zip(TIMES, np.sin(2 * np.pi * FREQUENCY * TIMES), strict=True):
                flow = {"u": speed - rate * y, "v": 2 * rate * x}
                wall = {"p_wall": -normals[:, 0] - SWING * rate * normals[:, 1]}
                add(time, replace(fixed, point_fields=flow, face_fields=wall))
    train(data_dir="data", run_dir="run", max_steps=1, **options)
    infer("run")
    return Run(Path("run"))


@pytest.fixture(autouse=True)
def few_pixels(monkeypatch):
    monkeypatch.setattr(window, "_PIXELS", 48)


def test_the_page_has_the_loads_in_time_and_the_vorticity():
    run = rocking_run()
    page, test = run_page(run), load_predictions("run").sel(shot="d")
    loads = next(own for section in page.sections for own in section.tables if own.name == "loads")
    strouhal, drag, lift = map(float, next(row for row in loads.rows if row[0] == "d")[1::3])
    # The pressure -n_x gives the force pi r.
    expected = [FREQUENCY / 1.5, np.pi / 1.5**2, SWING * np.pi / 1.5**2]
    assert [strouhal, drag, lift] == pytest.approx(expected, 0.01)
    assert "Errors of the loads" in page.verdict and "d" in rows_of(page, "worst")
    played = page.sections[0].player.clips[0].fields
    assert [own.name for own in played] == ["vorticity", "u", "v"]

    with closing(run.predicted["test"].predictions) as files:
        (view,) = mesh_views(files, "d")
        found = view.field("vorticity", "", 4)[~view.plane.solid]
        np.testing.assert_allclose(np.median(found), 3 * np.sin(np.pi * test.time.values[4]), 1e-4)
        (x, _), course = view.course("v", (10, 5))
        np.testing.assert_allclose(course, 2 * x * np.sin(np.pi * test.time), atol=1e-5)
    truth, predicted = plots.forces("run", sample="d").axes[1].lines
    np.testing.assert_array_equal(
        [truth.get_ydata(), predicted.get_ydata()], [test.Cl_pressure, test.Cl_pressure_hat]
    )
    for plot in (plots.spectrum, plots.profiles):
        with pytest.raises(InputError, match="on a grid"):
            plot("run")


@pytest.mark.slow
def test_the_files_of_two_ranks_are_joined():
    alone = run_page(rocking_run())
    expected = load_predictions("run")
    cli("infer", "run", "--ranks", 2)
    assert len(list(Path("run/inference").glob("predictions_test_rank*"))) == 2
    assert load_predictions("run").equals(expected)
    assert run_page(Run(Path("run"))).sections[0].player == alone.sections[0].player


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dim", "targets", "views"),
    [(3, "u,v,p_wall", 2), (2, "p_wall", 1), (3, "p_wall", 1), (2, "u", 1)],
)
def test_slices_and_walls(dim, targets, views):
    page = run_page(rocking_run(dim, targets=targets))
    assert len(page.sections[0].player.clips) == views and page.html()
    assert plots.fields("run").axes and plots.probe("run").axes
    command("check", "data", "--targets", targets, "--plot", "set.png")
    assert Path("set.png").read_bytes().startswith(b"\x89PNG")
