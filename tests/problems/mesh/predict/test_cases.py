"""`predict` and `load_surrogate` on meshes, for the inputs that need no OpenFOAM."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from mesh_flows import ball_flow, directions, mesh_set, surface_only, without_wall
from support import command, run, table, train

from hpc_train import load_surrogate
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.geometry.loads import Reference
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import best_weights, read_status
from hpc_train.util.errors import InputError, RunError

SMALL = {"sample_points": 64, "model_args": "width=32"}
pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_cases")


def arrays(shot):
    wall = shot.wall
    faces = {"face_centres": wall.centres, "face_normals": wall.normals, "face_areas": wall.areas}
    return {"points": shot.points, **faces, **shot.parameters}


def unsolved(path, **settings):
    shot = replace(ball_flow(**settings), point_fields={}, face_fields={}, results={})
    Path(path).parent.mkdir(exist_ok=True)
    write_mesh_shot(Path(path), shot, {})
    return shot


def predicted(run_dir, source, *flags):
    command("predict", run_dir, source, *flags, "--out", "out.csv")
    texts = ("case", "warnings")
    return [
        {k: v if k in texts else float(v) for k, v in r.items()} for r in table(Path("out.csv"))
    ]


def outline(path, corners):
    np.savetxt(path, corners, delimiter=",")
    return path


def test_the_table_has_the_loads_that_infer_gives(ball_run, balls):
    rows = predicted(ball_run, balls / "test")
    (path,) = ball_run.glob("inference/**/*test*")
    inferred = xr.load_dataset(path)
    assert [row["case"] for row in rows] == inferred.shot.values.tolist()
    assert list(rows[0])[:4] == ["case", "speed", "force_x", "force_y"]
    for name in ("force_x", "force_y_friction", "moment_z_pressure", "Cd", "Cl", "Cm"):
        assert [row[name] for row in rows] == pytest.approx(
            inferred[f"{name}_hat"].values, abs=1e-5
        )
    assert rows[0]["Cd"] == pytest.approx(rows[0]["Cd_pressure"] + rows[0]["Cd_friction"])
    assert not any(row["warnings"] for row in rows)


def test_a_surrogate_takes_arrays_or_a_path(ball_run):
    surrogate, shot = load_surrogate(ball_run), unsolved("a.nc", speed=1.4)
    by_path, truth = surrogate("a.nc"), ball_flow(speed=1.4)
    reference = {"speed": 1.4, "area": 1, "length": 1}
    by_arrays = surrogate(**arrays(shot), reference=reference)
    assert by_path.keys() == by_arrays.keys()
    for name, values in by_path.items():
        np.testing.assert_allclose(by_arrays[name], values, atol=1e-9)
    assert by_path["force_x"] == pytest.approx(truth.loads()["force_x"], rel=0.05)
    np.testing.assert_allclose(by_path["u"], truth.point_fields["u"], atol=0.15)
    np.testing.assert_allclose(by_path["Cp"], by_path["p_wall"] / (0.5 * 1.4**2))
    shear = np.hypot(by_path["tau_x"], by_path["tau_y"])
    np.testing.assert_allclose(by_path["Cf"], shear / (0.5 * 1.4**2))
    probes = surrogate("a.nc", points=torch.from_numpy(shot.points[5:8]))
    np.testing.assert_allclose(probes["u"], by_path["u"][5:8], atol=1e-5)
    # The training shots differ in their reference areas, so arrays alone give no coefficients.
    assert "Cd" not in surrogate(**arrays(shot))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"speed": None}, "needs a value for speed"),
        ({"sped": 1}, "no input sped.*speed"),
        ({"speed": [1, 2]}, "needs one number"),
        ({"points": np.zeros((4, 3))}, r"needs \(point, 2\)"),
        ({"points": np.full((4, 2), np.nan)}, "NaN"),
        ({"points": torch.ones(4, 3, requires_grad=True)}, "points has the shape"),
        ({"face_normals": -directions(24, 2)}, "point away"),
        ({"face_areas": np.zeros(24)}, "area above 0"),
        ({"face_areas": None}, "either as faces"),
        ({"face_centres": 500 * directions(24, 2)}, "Scale it to the unit"),
    ],
)
def test_bad_arrays_are_refused(ball_run, change, message):
    given = {k: v for k, v in (arrays(ball_flow(speed=1.5)) | change).items() if v is not None}
    with pytest.raises(InputError, match=message):
        load_surrogate(ball_run)(**given)


def test_an_outline_gives_the_same_force_whichever_way_it_winds(ball_run):
    ring, flags = 0.5 * directions(60, 2), ("--set", "speed=1.5")
    (one,), (other,) = (
        predicted(ball_run, outline("a.csv", corners), *flags) for corners in (ring, ring[::-1])
    )
    truth = ball_flow(speed=1.5).loads()["force_x"]
    assert one["force_x"] == pytest.approx(truth, rel=0.05)
    assert other["force_x"] == pytest.approx(one["force_x"], rel=1e-4)
    assert not one["warnings"] and "Cd" not in one
    pose = ("--chord", 2 * ring[:, 0].max(), "--position", "0,0", "--angle", 6)
    stated = ("--reference", "speed=speed,area=2")
    (moved,) = predicted(ball_run, outline("b.csv", 40 * ring + 7), *flags, *pose, *stated)
    assert moved["force_x"] == pytest.approx(one["force_x"], rel=1e-3)
    assert moved["Cd"] == pytest.approx(moved["force_x"] / 1.5**2)


@pytest.mark.parametrize(
    ("corners", "speed", "warning"),
    [
        (0.5 * directions(60, 2), 4, "speed is 4, and in training"),
        (0.9 * directions(60, 2), 1.5, "The wall spans x"),
        (0.5 * directions(60, 2) + [0, 0.4], 1.5, "The wall spans y"),
        (0.66 * directions(4, 2), 1.5, "shape is unlike|wall's length"),
        (0.5 * directions(60, 2) * [1.12, 0.88], 1.5, "shape is unlike"),
    ],
)
def test_a_case_outside_the_training_range_is_warned_of(ball_run, corners, speed, warning):
    with pytest.warns(UserWarning, match=warning):
        load_surrogate(ball_run)(outline("a.csv", corners), speed=speed)


def test_bad_cases_lose_no_others(ball_run, capsys):
    for name, speed in (("=1+1", 1.2), ("slipped", 1.4), ("unlisted", 1.6)):
        unsolved(f"cases/{name}.nc", speed=speed)
    unsolved("cases/sphere.nc", dim=3)
    Path("cases/torn.nc").write_bytes(Path("cases/slipped.nc").read_bytes()[:900])
    Path("cases/p.csv").write_text("case,speed\n=1+1,1.2\nslipped,1.6\nsphere,1\ntorn,1\n")
    with pytest.raises(RunError, match="Predicted 1, and left out 4") as caught:
        predicted(ball_run, "cases", "--parameters", "cases/p.csv")
    for words in ("is 1.6, but the case states 1.4", "no row for the case unlisted", "3-D", "torn"):
        assert words in str(caught.value)
    assert [row["case"] for row in table(Path("out.csv"))] == ["'=1+1"]
    (row,) = predicted(ball_run, "cases/slipped.nc", "--set", "speed=1.6")
    assert row["speed"] == 1.6 and "the case states 1.4" in row["warnings"]
    assert "Warning: slipped: speed is set to 1.6" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["a.nc", "--out", "a.png"], "must be foam, or a file"),
        (["a.nc", "--out", "foam"], "is none"),
        (["a.nc", "--out", "o.csv", "--angle", "3"], "places an outline"),
        (["a.nc", "--out", "o.csv", "--refine"], "does not apply"),
        (["a.csv", "--out", "a.csv", "--set", "speed=1"], "would overwrite"),
        (["a.csv", "--out", "o.csv"], "needs a value for speed"),
        (["gone", "--out", "o.csv"], "Cannot read gone"),
    ],
)
def test_a_bad_request_writes_nothing(ball_run, flags, message):
    unsolved("a.nc")
    outline("a.csv", 0.5 * directions(20, 2))
    with pytest.raises(InputError, match=message):
        command("predict", ball_run, *flags)
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "a.nc"]


def test_a_vtu_file_has_the_fields_on_the_input_mesh(ball_run):
    pv = pytest.importorskip("pyvista")
    radii, angles = np.meshgrid(np.geomspace(0.5, 2.5, 9), np.linspace(0, 2 * np.pi, 41))
    x, y = (radii * wave(angles) for wave in (np.cos, np.sin))
    volume = pv.StructuredGrid(x, y, 0 * x).cast_to_unstructured_grid().clean(tolerance=1e-9)
    ring = np.stack([x[:, 0], y[:, 0], 0 * x[:, 0]], 1)
    pv.MultiBlock({"fluid": volume, "wall": pv.lines_from_points(ring)}).save("ring.vtm")
    flags = ("--set", "speed=1.5", "--reference", "speed=1.5,area=1", "--walls", "wall")
    command("predict", ball_run, "ring.vtm", *flags, "--out", "a.vtu")
    grid = pv.read("a.vtu")
    on_wall, centres = grid["patch"] == 0, grid.cell_centers().points
    assert on_wall.tolist() == [False] * volume.n_cells + [True] * 40
    assert list(grid.field_data["patch_names"]) == ["wall"]
    faces = np.stack([ring[:-1, :2], ring[1:, :2]], 1)
    found = load_surrogate(ball_run)(points=centres[~on_wall, :2], faces=faces, speed=1.5)
    np.testing.assert_allclose(grid["velocity"][~on_wall, 1], found["v"], atol=1e-4)
    order = np.argsort(np.arctan2(centres[on_wall, 1], centres[on_wall, 0]) % (2 * np.pi))
    np.testing.assert_allclose(grid["Cp"][on_wall][order], found["p_wall"] / 1.125, atol=1e-4)
    assert np.isnan(grid["Cf"][~on_wall]).all() and not grid["velocity"][on_wall].any()
    assert grid.field_data["force_x"] == pytest.approx(found["force_x"], rel=1e-4)


def test_an_stl_file_with_any_winding_takes_the_reference_values_of_training():
    pv = pytest.importorskip("pyvista")
    shared = Reference(speed=2, area=0.5, length=1)
    data = mesh_set(Path("d"), dim=3, change=lambda s: replace(surface_only(s), reference=shared))
    train(
        data_dir=data, run_dir="run", max_steps=150, targets="p_wall,tau_x,tau_y,tau_z,Nu", **SMALL
    )
    ball = pv.Icosphere(radius=0.5, nsub=2)
    Path("shapes").mkdir()
    ball.save("shapes/a.stl")
    mixed = ball.regular_faces.copy()
    mixed[np.arange(len(mixed)) % 3 > 0] = mixed[np.arange(len(mixed)) % 3 > 0, ::-1]
    pv.PolyData.from_regular_faces(ball.points, mixed).save("shapes/b.stl")
    one, other = predicted("run", "shapes", "--set", "speed=1.5")
    truth = ball_flow(speed=1.5, faces=400, dim=3)
    assert one["force_x"] == pytest.approx(truth.loads()["force_x"], rel=0.15)
    assert one["Nu"] == pytest.approx(truth.results["Nu"], rel=0.1)
    assert other["force_x"] == pytest.approx(one["force_x"], rel=1e-3)
    assert one["Cd"] == pytest.approx(one["force_x"]) and "moment_y_friction" in one
    command("predict", "run", "shapes", "--set", "speed=1.5", "--out", "o.vtu")
    assert np.isfinite(pv.read("o_b.vtu")["Cf"]).all()


def test_a_surface_faces_inward_for_a_run_on_internal_flows():
    def inside(shot):
        return replace(surface_only(shot), wall=replace(shot.wall, normals=-shot.wall.normals))

    train(data_dir=mesh_set(Path("d"), change=inside), run_dir="run", max_steps=2, **SMALL)
    found = load_surrogate("run")(outline("a.csv", 0.5 * directions(60, 2)), speed=1.5)
    assert ((found["face_centres"] * found["face_normals"]).sum(1) < 0).all()


def test_a_run_without_walls_takes_points_alone():
    train(data_dir=mesh_set(Path("d"), change=without_wall), run_dir="run", max_steps=2, **SMALL)
    points = ball_flow().points
    np.savetxt("a.csv", points, delimiter=",", header="x,y", comments="")
    surrogate = load_surrogate("run")
    by_path, by_arrays = surrogate("a.csv", speed=1.5), surrogate(points=points, speed=1.5)
    np.testing.assert_allclose(by_path["u"], by_arrays["u"])
    with pytest.raises(InputError, match="no table holds"):
        predicted("run", "a.csv")


@pytest.mark.slow
def test_an_ensemble_gives_the_mean_and_the_calibrated_spread(ball_run, balls):
    shutil.copytree(ball_run, "both/a")
    train(data_dir=balls, run_dir="both/b", max_steps=20, seed=1, **SMALL)
    weights = {n: best_weights(read_status(RunPaths(Path("both", n)).status)) for n in "ab"}
    Ensemble(weights, {"u": 2.0, "p_wall": 3.0, "Cd": 4.0}).write(Path("both"))
    unsolved("a.nc", speed=1.5)
    a, b, both = (load_surrogate(name)("a.nc") for name in ("both/a", "both/b", "both"))
    for name, scale in {"u": 2, "Cp": 3, "Cd": 4, "force_y": 1}.items():
        np.testing.assert_allclose(both[name], (a[name] + b[name]) / 2)
        np.testing.assert_allclose(both[f"{name}_std"], scale * abs(a[name] - b[name]) / 2**0.5)
    assert predicted("both", "a.nc")[0]["Cd_std"] == pytest.approx(both["Cd_std"], rel=1e-4)
    command("export", "both", "--out", "both.pt2")


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_five_million_points_are_predicted_within_4_gb(ball_run):
    pytest.importorskip("pyvista")
    unsolved("large.nc", speed=1.5, faces=50, layers=100_000)
    script = (
        "import resource, sys; from support import command; command(*sys.argv[1:]); "
        "print('peak', resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    words = ("predict", ball_run, "large.nc", "--out", "large.vtu")
    output = run(sys.executable, "-c", script, *words, timeout=1100)
    assert int(output.split("peak")[-1]) * 1024 < 4e9


def test_an_airfoil_is_placed_where_it_is_most_like_the_training_walls():
    def hung(shot):  # Every ball has its top at y = 0, so its middle depends on its size.
        down = [0, np.linalg.norm(shot.wall.centres[0])]
        return replace(
            surface_only(shot), wall=replace(shot.wall, centres=shot.wall.centres - down)
        )

    train(data_dir=mesh_set(Path("d"), change=hung), run_dir="run", max_steps=2, **SMALL)
    angles = np.linspace(0, 2 * np.pi, 81)
    np.savetxt(
        "a.dat", np.stack([1 + np.cos(angles), np.sin(angles)], 1) / 2, header="ring", comments=""
    )
    pv = pytest.importorskip("pyvista")
    for chord in (0.88, 1.12):
        command("predict", "run", "a.dat", "--set", "speed=1.5", "--chord", chord, "--out", "a.vtu")
        assert pv.read("a.vtu").bounds[2:4] == pytest.approx([-chord, 0], abs=0.01)
