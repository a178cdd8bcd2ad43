"""OpenFOAM cases as trajectories, against what the real solver and its tools write."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from foam_cases import FORCES, edit, foam, needs_openfoam, prepare_unsteady, solve, write
from support import IS_FAST_TIER, snapshot

from hpc_train import InputError
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.datasets.openfoam import case as foam_case
from hpc_train.importers import import_data

pytestmark = [needs_openfoam, pytest.mark.skipif(IS_FAST_TIER, reason="runs the solver")]
TIMES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
FIELDS = ["u", "v", "p", "p_wall", "tau_x", "tau_y"]


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    return solve(prepare_unsteady(tmp_path_factory.mktemp("foam") / "a"), "pimpleFoam")


@pytest.fixture
def case(solved):
    return Path(shutil.copytree(solved, "cases/a"))


@pytest.fixture(scope="module")
def expected(solved, tmp_path_factory):
    import_data(solved, out := tmp_path_factory.mktemp("out"), "openfoam", time="all")
    return xr.load_dataset(out / "shot_a.h5")


def convert(source, format_name="openfoam", time="all", **options):
    shutil.rmtree("out", ignore_errors=True)
    import_data(Path(source), Path("out"), format_name, time=time, **options)
    return xr.load_dataset(min(Path("out").rglob("*.h5")))


def assert_same(found, expected, times=TIMES, names=FIELDS, tolerance=1e-9):
    np.testing.assert_allclose(found.time, times)
    for name in names:
        own = expected[name].sel(time=times, method="nearest")
        np.testing.assert_allclose(found[name], own, atol=tolerance, err_msg=name)


def coefficients(case, times):
    table = np.loadtxt(next(case.glob("postProcessing/forces1/*/coefficient.dat")))
    return table[[np.abs(table[:, 0] - time).argmin() for time in times]][:, [1, 3]]


def loads(count):
    found = (read_mesh_shot(Path("out/shot_a.h5"), frame=k).loads() for k in range(count))
    return [(own["Cd"], own["Cl"]) for own in found]


def test_each_frame_is_that_time_and_gives_the_solvers_forces(case, capsys, monkeypatch):
    before, meshes, read = snapshot(case), [], foam_case.read_polymesh
    monkeypatch.setattr(foam_case, "read_polymesh", lambda own: meshes.append(1) or read(own))
    found = convert(case)
    assert snapshot(case) == before and len(meshes) == 1
    said = capsys.readouterr().out
    assert "The folder 0 is left out" in said and "The integrated forces are within" in said
    assert "Frames per trajectory: 6. Time step: 0.1 s." in said and "Warning" not in said
    assert found.u.dims == ("time", "point") and found.x.dims == ("point",) and found.nu == 0.1
    np.testing.assert_allclose(found.time, TIMES)
    own = coefficients(case, TIMES)
    assert np.ptp(own[:, 0]) > 0.1
    np.testing.assert_allclose(loads(6), own, atol=1e-8)
    np.testing.assert_allclose(np.stack([found.solver_Cd, found.solver_Cl], 1), own)
    manifest = yaml.safe_load(Path("out/dataset.yaml").read_text())
    third = convert(case, time="3")
    assert "--time all" not in capsys.readouterr().out
    import_data(case, Path("last"), "openfoam")
    assert "Its last time is used; --time all keeps all" in capsys.readouterr().out
    assert manifest == yaml.safe_load(Path("out/dataset.yaml").read_text())
    assert found.attrs["reference_speed"] == third.attrs["reference_speed"] == 2
    for name in FIELDS:
        np.testing.assert_array_equal(found[name][2], third[name])


def test_a_range_and_a_longer_step(case, expected):
    assert_same(convert(case, time="0.3:"), expected, TIMES[2:])
    assert_same(convert(case, time=":0.5", time_step="0.2"), expected, TIMES[::2])
    with pytest.raises(InputError, match=r"keeps 0 of its 6 steps.*0\.1 to 0\.6"):
        convert(case, time="100:")


def test_a_missing_time_is_refused_or_interpolated(case, expected, capsys):
    (case / "0.3/p").unlink()
    with pytest.raises(InputError, match=r"uneven.*--time_step 0\.1.*lack U or p.*first 0\.3"):
        convert(case)
    found = convert(case, time_step="0.1")
    assert "interpolated linearly" in capsys.readouterr().out
    np.testing.assert_allclose(found.u[2], (expected.u[1] + expected.u[3]) / 2, atol=1e-12)
    np.testing.assert_array_equal(found.u[3:], expected.u[3:])


@pytest.mark.parametrize("damage", ["cut", "empty", "no shear yet"])
def test_a_half_written_last_folder_is_left_out(case, expected, damage, capsys):
    if damage == "no shear yet":
        (case / "0.6/wallShearStress").unlink()
    else:
        (case / "0.6/U").write_bytes((case / "0.6/U").read_bytes()[: 3000 * (damage == "cut")])
    assert_same(convert(case), expected, TIMES[:-1])
    assert "0.6, is left out as half written" in capsys.readouterr().out


def test_damage_to_an_earlier_time_is_refused(case):
    (case / "0.2/U").write_bytes((case / "0.2/U").read_bytes()[:3000])
    with pytest.raises(InputError, match=r"0\.2/U: .*cut short"):
        convert(case)
    assert not Path("out").exists()


def test_fields_of_another_run_are_found_at_any_time(case):
    shutil.copy(case / "0.1/p", case / "0.4/p")
    with pytest.raises(InputError, match=r"wall loads at time 0\.4 give"):
        convert(case)


def test_folders_that_a_longer_run_has_left_are_named(case, capsys):
    edit(case / "system/controlDict", "endTime 0.6", "endTime 0.3")
    edit(case / "constant/transportProperties", "0.1;", "0.2;")
    convert(solve(case, "pimpleFoam"))
    assert "log.pimpleFoam ends at time 0.3, so the later folders" in capsys.readouterr().out


def test_shear_that_some_times_lack_is_derived_for_all(case, expected, capsys):
    (case / "0.2/wallShearStress").unlink()
    shutil.copy(case / "0.2/p", case / "0.2/Q")
    for path in case.glob("0.[135]/[Up]"):
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    found = convert(case)
    assert "Only some times have Q, wallShearStress" in capsys.readouterr().out
    assert found.attrs["shear"] == "derived" and "Q" not in found
    assert_same(found, expected, tolerance=1e-8)


def test_a_decomposed_case_of_which_some_times_are_reconstructed(case, expected):
    foam(case, "decomposePar", "-time", "0:")
    for time in ("0.1", "0.2", "0.5"):
        shutil.rmtree(case / time)
    assert_same(convert(case), expected)
    shutil.rmtree(case / "0.6")
    shutil.rmtree(case / "processor1/0.6")
    assert_same(convert(case), expected, TIMES[:-1])


def test_what_is_no_trajectory_is_refused(case):
    shutil.copytree(case / "constant/polyMesh", case / "0.4/polyMesh")
    with pytest.raises(InputError, match=r"its mesh moves or changes, as 0\.4/polyMesh/points"):
        convert(case)
    assert convert(case, time="0.4:").sizes["time"] == 3
    edit(case / "system/fvSchemes", "default Euler", "default steadyState")
    with pytest.raises(InputError, match="iterations and no times"):
        convert(case)


def test_cases_may_differ_in_length_but_not_in_step(case, expected, capsys):
    other = shutil.copytree(case, Path("cases/b"))
    shutil.rmtree(other / "0.1")
    convert("cases")
    assert_same(xr.load_dataset("out/shot_b.h5"), expected, TIMES[1:])
    assert "Warning" not in capsys.readouterr().out
    for time in ("0.3", "0.5"):
        shutil.rmtree(other / time)
    with pytest.raises(InputError, match=r"b: .*step is 0\.2, .* 0\.1.*--time_step 0\.2"):
        convert("cases")
    assert_same(convert("cases", time_step="0.2"), expected, TIMES[::2])


def test_rounded_names_binary_files_and_purged_times(capsys):
    control = "startTime 9.75; endTime 10.15; deltaT 0.0333333333333; writeInterval 2;"
    control += "timePrecision 3; purgeWrite 5; writeFormat binary;"
    case = prepare_unsteady("a", control, functions=FORCES)
    (case / "0").rename(case / "9.75")
    found = convert(solve(case, "pimpleFoam"))
    times = 9.75 + np.arange(2, 7) / 15
    assert (case / "9.8833").is_dir()
    np.testing.assert_allclose(found.time, times, rtol=1e-12)
    np.testing.assert_allclose(loads(5), coefficients(case, times), atol=1e-8)
    said = capsys.readouterr().out
    assert "The folder 9.75 is left out" in said and "only its last 5 times" in said


@pytest.mark.slow
def test_an_adjustable_step_needs_resampling():
    control = "adjustTimeStep yes; maxCo 0.5; deltaT 0.005; writeInterval 3; endTime 0.2;"
    case = solve(prepare_unsteady("a", control), "pimpleFoam")
    with pytest.raises(InputError, match=r"uneven.*--time_step"):
        convert(case)
    found = convert(case, time_step="0.04")
    np.testing.assert_allclose(np.diff(found.time), 0.04)
    np.testing.assert_allclose(np.array(loads(found.sizes["time"]))[:, 0], found.solver_Cd)


def test_a_wall_that_has_come_to_rest_keeps_its_velocity():
    case = prepare_unsteady("a")
    wall = "type rotatingWallVelocity; origin (0 0 0); axis (0 0 1); omega table ((0 4) (0.4 0));"
    edit(case / "0/U", "type noSlip;", wall)
    found = convert(solve(case, "pimpleFoam"))
    speeds = np.hypot(found.u_wall, found.v_wall).max("face")
    np.testing.assert_allclose(speeds, [1.5, 1, 0.5, 0, 0, 0], atol=0.05)
    assert yaml.safe_load(Path("out/dataset.yaml").read_text())["no_slip"] is False


def test_on_a_grid_each_frame_is_the_steady_import_with_the_walls_forces(case):
    grid = {"grid": "16", "bounds": "-2:2,-2:2"}
    found, third = convert(case, **grid), convert(case, time="3", **grid)
    np.testing.assert_allclose(found.time, TIMES)
    for name in ("u", "v", "p"):
        np.testing.assert_allclose(found[name][2], third[name], atol=1e-6)
    np.testing.assert_array_equal(found.SDF, third.SDF)
    np.testing.assert_allclose(
        np.stack([found.Cd, found.Cl], 1), coefficients(case, TIMES), atol=1e-6
    )
    assert (found.reference_length, found.reference_speed) == (0.8, 2)


def test_on_a_grid_a_viscosity_that_differs_is_an_input(case, capsys):
    edit(Path(shutil.copytree(case, "cases/b")) / "constant/transportProperties", "0.1", "0.2")
    for time in ("0.5", "0.6"):
        for name in "ab":
            shutil.copy(case / time / "p", f"cases/{name}/{time}/T")
    assert convert("cases", time="0.5:", grid="16", bounds="-2:2,-2:2").nu == 0.1
    assert yaml.safe_load(Path("out/dataset.yaml").read_text())["inputs"] == ["SDF", "nu"]
    said = capsys.readouterr().out
    assert "stored but are no targets: T." in said and "cannot tell them apart" not in said


@pytest.mark.parametrize("flags", [(), pytest.param(("-legacy",), marks=pytest.mark.slow)])
def test_what_foam_to_vtk_writes(case, expected, flags, capsys):
    foam(case, "foamToVTK", *flags)
    assert_same(convert("cases", "vtk"), expected, tolerance=1e-5)
    assert "first step is left out: it holds the initial guess" in capsys.readouterr().out
    next((case / "VTK").glob("*.series")).unlink()
    assert_same(convert(case / "VTK", "vtk", time="0.5:"), expected, TIMES[4:], tolerance=1e-5)
    edit(case / "system/fvSchemes", "default Euler", "default steadyState")
    with pytest.raises(InputError, match="iterations and no times"):
        convert(case, "vtk")


@pytest.mark.slow
def test_cyclic_patches_make_a_grid_periodic():
    case = prepare_unsteady("a", functions="")
    vertices = " ".join(
        f"({x} {y} {z})" for z in (0, 1) for x, y in ((0, 0), (2, 0), (2, 1), (0, 1))
    )
    write(
        case,
        "system/blockMeshDict",
        f"""vertices ({vertices}); blocks (hex (0 1 2 3 4 5 6 7) (6 5 1) simpleGrading (1 1 1));
        boundary (
            left {{ type cyclic; neighbourPatch right; faces ((0 4 7 3)); }}
            right {{ type cyclic; neighbourPatch left; faces ((1 2 6 5)); }}
            plates {{ type wall; faces ((0 1 5 4) (3 7 6 2)); }}
        );""",
    )
    for name in ("U", "p"):
        edit(case / "0" / name, '".*" {', 'cyclic { type cyclic; } ".*" {')
    edit(case / "system/fvSolution", "nCorrectors 2;", "nCorrectors 2; pRefCell 0; pRefValue 0;")
    foam(case, "blockMesh")
    solve(case, "pimpleFoam")
    for bounds, periodic in (("0:2,0:1", ["x"]), ("0:1,0:1", None)):
        convert(case, grid="8", bounds=bounds)
        assert yaml.safe_load(Path("out/dataset.yaml").read_text()).get("periodic") == periodic


@pytest.mark.slow
def test_an_ensight_case_holds_its_steps_itself(case, expected):
    foam(case, "foamToEnsight", "-noZero")
    assert_same(convert(case / "EnSight/a.case", "vtk"), expected, tolerance=1e-5)


@pytest.mark.slow
def test_three_dimensions_solved_in_parallel_and_compressed():
    case = prepare_unsteady("a", "writeCompression on;", layers=3)
    foam(case, "decomposePar")
    foam(case, "mpirun", "--oversubscribe", "-np", "2", "pimpleFoam", "-parallel")
    assert convert(case).w.dims == ("time", "point")
    np.testing.assert_allclose(loads(6), coefficients(case, TIMES), atol=1e-8)
    found, third = convert(case, grid="12x12x8"), convert(case, grid="12x12x8", time="3")
    for name in "uvwp":
        np.testing.assert_allclose(found[name][2], third[name], atol=1e-6)
