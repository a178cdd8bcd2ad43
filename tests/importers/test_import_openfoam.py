"""OpenFOAM cases as mesh shots, against what the real solver and its tools compute."""

import gzip
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from foam_cases import FORCES, edit, field, foam, last_time, needs_openfoam, prepare, solve, write
from support import command, infer, snapshot, train

from hpc_train import InputError
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.importers import import_data
from hpc_train.importers.mesh_shots.read import read_case

pytestmark = needs_openfoam


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foam")
    return {
        2: solve(prepare(folder / "flat")),
        3: solve(prepare(folder / "deep", layers=3, binary=True)),
    }


@pytest.fixture
def case(solved):
    return Path(shutil.copytree(solved[2], "cases/a"))


def convert(source, format_name="openfoam", **options):
    shutil.rmtree("out", ignore_errors=True)
    import_data(Path(source), Path("out"), format_name, **options)
    return read_mesh_shot(min(Path("out").rglob("*.h5")), drawing=True)


def manifest():
    return yaml.safe_load(Path("out/dataset.yaml").read_text())


def solvers_own(case):
    lines = next(case.glob("postProcessing/forces1/0/coefficient.dat")).read_text().splitlines()
    names = [line for line in lines if line.startswith("#")][-1].split()[1:]
    row = dict(zip(names, map(float, lines[-1].split()), strict=True))
    return {"Cd": row["Cd"], "Cl": row["Cl"], "Cm": row["CmPitch"]}


def assert_forces(shot, case, tolerance=1e-8):
    expected = solvers_own(case)
    assert {name: shot.loads()[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def assert_same(shot, other, tolerance=1e-9):
    np.testing.assert_allclose(shot.points, other.points, atol=tolerance)
    for name in ("centres", "normals", "areas"):
        np.testing.assert_allclose(*(getattr(s.wall, name) for s in (shot, other)), atol=tolerance)
    for name in other.point_fields | other.face_fields:
        np.testing.assert_allclose(
            shot.value(name), other.value(name), atol=tolerance, err_msg=name
        )


@pytest.mark.parametrize("dim", [2, 3])
def test_the_integral_of_the_wall_loads_is_the_solvers(solved, dim, capsys):
    before = snapshot(solved[dim])
    shot = convert(solved[dim])
    assert snapshot(solved[dim]) == before
    assert shot.dim == dim and shot.loads()["Cd_friction"] > 0.2
    assert_forces(shot, solved[dim])
    assert shot.reference.area == pytest.approx(0.8 if dim == 2 else 0.4)
    assert shot.parameters["nu"] == 0.1 and shot.parameters["inflow_y"] == pytest.approx(1.2)
    assert shot.wall.patch_names == ("cylinder", "sides")[: dim - 1]
    vectors = shot.wall.polygons.centres_and_area_vectors()[1]
    np.testing.assert_allclose(vectors, shot.wall.normals * shot.wall.areas[:, None], atol=1e-12)
    output = capsys.readouterr().out
    assert "Cases compared: 1 of 1" in output and "Warning" not in output


def test_centres_and_volumes_are_openfoams(case):
    for function in ("writeCellCentres", "writeCellVolumes"):
        foam(case, "postProcess", "-latestTime", "-func", function)

    def written(name):
        text = (last_time(case) / name).read_text()
        return np.array(re.search(r"\n\(\n(.*?)\)", text, re.DOTALL)[1].split(), float)

    shot = convert(case)
    np.testing.assert_allclose(shot.points.T, [written("Cx"), written("Cy")], atol=1e-10)
    np.testing.assert_allclose(shot.volumes, written("V") / 0.5, rtol=1e-10)
    assert set(shot.point_fields) == {"u", "v", "p"}
    assert abs(shot.cells.mean(shot.cells.nodes) - shot.points).max() < 0.1


@pytest.mark.parametrize("dim", [2, 3])
def test_shear_that_was_not_written_is_derived(solved, dim, capsys):
    case = Path(shutil.copytree(solved[dim], "case"))
    written = convert(case)
    (last_time(case) / "wallShearStress").unlink()
    assert_same(convert(case), written, 1e-6)
    assert "so it is derived from the velocity in the first cell" in capsys.readouterr().out


def test_wall_functions_enter_a_derived_shear():
    case = prepare("case", nu=1e-5, iterations=20, functions=FORCES)
    write(
        case,
        "constant/turbulenceProperties",
        "simulationType RAS; RAS { RASModel kOmegaSST; turbulence on; }",
    )
    field(case, "k", "0 2 -2 0", "0.05", "kqRWallFunction", "freestream")
    field(case, "omega", "0 0 -1 0", "2", "omegaWallFunction", "freestream")
    field(case, "nut", "0 2 -1 0", "0", "nutkWallFunction", "calculated")
    shot = convert(solve(case))
    assert_forces(shot, case, 1e-6)
    assert {"k", "omega", "nut"} < set(shot.point_fields)
    assert manifest()["targets"] == ["u", "v", "p", "p_wall", "tau_x", "tau_y"]


def test_a_static_pressure_keeps_its_density():
    forces = FORCES.replace("rho rhoInf", "rho rho").replace("pRef 0.3", "pRef 1e5")
    case = prepare("case", iterations=10, functions=forces)
    (case / "constant/transportProperties").unlink()
    write(
        case,
        "constant/thermophysicalProperties",
        """thermoType {
            type heRhoThermo; mixture pureMixture; transport const; thermo hConst;
            equationOfState perfectGas; specie specie; energy sensibleEnthalpy;
        }
        mixture {
            specie { molWeight 29; } thermodynamics { Cp 1000; Hf 0; } transport { mu 0.1; Pr 1; }
        }""",
    )
    edit(case / "system/fvSolution", "SIMPLE {", "SIMPLE { pMinFactor 0.5; pMaxFactor 2;")
    field(case, "p", "1 -1 -2 0", "1e5", "zeroGradient", "freestreamPressure")
    field(case, "T", "0 0 0 1", "300", "zeroGradient", "freestream")
    shot = convert(solve(case, "rhoSimpleFoam"))
    assert (shot.reference.density, shot.reference.pressure) == (1.2, 1e5)
    assert_forces(shot, case, 1e-5)


@pytest.mark.parametrize("handler", ["uncollated", "collated"])
def test_a_decomposed_case_keeps_the_order_of_the_whole(solved, handler):
    case = Path(shutil.copytree(solved[3], "case"))
    whole = convert(case)
    foam(case, "decomposePar", "-latestTime", "-fileHandler", handler)
    shutil.rmtree(last_time(case))
    assert_same(convert(case), whole)

    shutil.rmtree(case / "constant/polyMesh")  # As after meshing in parallel.
    joined = convert(case)
    assert_forces(joined, case)
    assert np.sort(joined.value("u")) == pytest.approx(np.sort(whole.value("u")))
    if handler == "uncollated":
        shutil.rmtree(case / "processor1")
        with pytest.raises(InputError, match="lacks the folder processor1"):
            convert(case)


def test_a_parallel_run_that_wrote_no_shear():
    case = prepare("case", functions=FORCES)
    foam(case, "decomposePar")
    foam(case, "mpirun", "--oversubscribe", "-n", "2", "simpleFoam", "-parallel", log="log.run")
    assert_forces(convert(case), case, 1e-6)


def test_compressed_files(case):
    plain = convert(case)
    for path in [*case.glob("constant/polyMesh/*"), *last_time(case).glob("[Upw]*")]:
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert_same(convert(case), plain)


def test_a_mesh_in_the_plane_of_x_and_z(solved):
    forces = FORCES.replace("0.6 0)", "0 0.6)").replace("0.8 0)", "0 0.8)")
    case = prepare("case", functions=forces.replace("0.2 0)", "0 0.2)"))
    foam(case, "transformPoints", "-rollPitchYaw", "(90 0 0)")
    edit(case / "system/inflow", "1.2 0", "0 1.2")
    shot = convert(solve(case))
    assert_forces(shot, case, 1e-6)
    assert_same(shot, convert(solved[2]), 1e-2)


def test_forces_that_disagree_stop_the_import(case):
    edit(case / "system/controlDict", "magUInf 2;", "magUInf 2.01;")
    with pytest.raises(InputError, match=r"a: its wall loads .* give Cd .*coefficient\.dat has"):
        convert(case)
    assert not Path("out").exists()


def test_values_that_code_computes_come_from_the_solvers_table(case):
    edit(case / "system/controlDict", "magUInf 2;", 'magUInf #calc "1 + 1"; a #eval{ 1 + 1 };')
    assert convert(case).reference.speed == 2


def test_cases_that_did_not_converge_are_named(case, capsys):
    residuals = 'info { type solverInfo; libs ("libutilityFunctionObjects.so"); fields (U p); }'
    short = solve(prepare("cases/by_log", iterations=5, functions=residuals))
    shutil.copytree(short, "cases/by_table", ignore=shutil.ignore_patterns("log.*"))
    log = Path(shutil.copytree(short, "cases/crashed")) / "log.simpleFoam"
    log.write_text(log.read_text() + "Time = 6\n\n#1  Foam::sigFpe::sigHandler(int) at ??:?\n")
    convert("cases")
    output = capsys.readouterr().out
    assert "these cases did not converge: by_log, by_table, crashed." in output
    assert re.search(r"residual of Ux in log\.simpleFoam is \S+, above 0\.0001", output)


def test_splits_parameters_and_results(solved, capsys):
    for name in ("train/a", "train/b", "val/c"):
        shutil.copytree(solved[2], f"cases/{name}")
    edit("cases/val/c/constant/transportProperties", "0.1", "0.2")
    Path("cases.csv").write_text("case,Re,Cd,Nu\na,1,0.5,7\nb,2,0.6,8\nc,3,0.7,9\n")
    command("import", "cases", "data", "--format", "openfoam", "--parameters", "cases.csv")
    assert "taken for results, and are no inputs: Cd, Nu." in capsys.readouterr().out
    assert read_mesh_shot(Path("data/val/shot_c.h5")).results == {"Cd": 0.7, "Nu": 9}
    convert("cases", parameters="cases.csv")
    assert (manifest()["inputs"], manifest()["results"]) == (["SDF", "Re"], ["Cd", "Nu"])
    convert("cases", parameters="cases.csv", inputs="Re,Nu")
    assert (manifest()["inputs"], manifest()["results"]) == (["SDF", "Re", "Nu"], ["Cd"])
    convert("cases")
    assert manifest()["inputs"] == ["SDF", "nu"]
    assert "1 of the 3 shots have the same inputs" in capsys.readouterr().out


def test_a_run_scores_the_solvers_drag_and_not_that_of_all_walls(solved):
    for split in ("train", "val"):
        shutil.copytree(solved[3], f"cases/{split}/{split}")
    convert("cases")
    train(data_dir="out", run_dir="run", max_steps=2)
    infer("run")
    found = xr.load_dataset(next(Path("run/inference").glob("predictions_validation*")))
    assert found.Cd.item() == pytest.approx(solvers_own(solved[3])["Cd"], rel=1e-6)
    stress = found.tau_x_hat - (found.p_wall_hat - 0.25) * found.normal_x
    force = (stress * found.area * found.in_forces).sum().item()
    assert found.in_forces.sum() == 72 and found.force_x_hat.item() == pytest.approx(force, 1e-4)


def test_an_unsolved_case_is_read_but_not_imported(solved):
    case = prepare("case")
    (Path(shutil.copytree(case / "0", case / "1")) / ".predicted").touch()
    with pytest.raises(InputError, match="case: it is not solved"):
        convert(case)
    (case / "0").rename(case / "0.orig")
    unsolved, expected = read_case(case, with_fields=False), convert(solved[2])
    assert_same(expected, unsolved.shot)
    assert not unsolved.shot.point_fields and not unsolved.shot.face_fields
    assert unsolved.shot.reference == expected.reference
    assert unsolved.shot.parameters == expected.parameters
    pytest.importorskip("pyvista", reason="needs the extra `vtk`")
    volumes = unsolved.build_mesh().compute_cell_sizes()["Volume"]
    np.testing.assert_allclose(volumes, 0.5 * expected.volumes, rtol=1e-6)


def test_walls_by_option_and_by_condition(solved):
    case = Path(shutil.copytree(solved[3], "case"))
    assert convert(case, walls="cyl*").wall.in_forces is None
    assert not len(convert(case, walls="none").wall)
    with pytest.raises(InputError, match="Did you mean 'sides'"):
        convert(case, walls="side")
    edit(case / "0/U", "far {", "sides { type slip; } far {")
    assert convert(case).wall.patch_names == ("cylinder",)


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("U", lambda text: text[: len(text) // 2], "U: a list in it is cut short"),
        ("p", lambda text: re.sub(r"\n\(\n.*", "\n(\nnan", text, count=1), "p is NaN or infinite"),
        ("p", lambda text: re.sub(r"192\n\(\n.*", "191\n(", text), "not have the 192 values"),
        ("../constant/polyMesh/faces", lambda text: text[:-900], "faces: a list in it"),
        ("../system/inflow", lambda _: '#include "inflow"', "includes itself"),
    ],
)
def test_damage_is_named(case, file, spoil, message):
    path = last_time(case) / file
    path.write_text(spoil(path.read_text()))
    with pytest.raises(InputError, match=message):
        convert(case)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("tool", ["foamToVTK", "foamToEnsight"])
def test_an_exported_case_gives_the_same_shot(solved, dim, tool):
    pytest.importorskip("pyvista", reason="needs the extra `vtk`")
    case = Path(shutil.copytree(solved[dim], "case"))
    foam(case, tool, "-latestTime")
    exported, own = convert(case, "vtk"), convert(case)
    assert abs(exported.points - own.points).max() < 0.1  # VTK's centre is the mean of the nodes.
    exported.points = own.points
    own.wall.centres[24 * (2 * dim - 3) :] = exported.wall.centres[24 * (2 * dim - 3) :]
    assert_same(exported, own, 1e-5)


def test_a_case_on_a_grid_is_as_its_export(case):
    pytest.importorskip("pyvista", reason="needs the extra `vtk`")
    foam(case, "foamToVTK", "-latestTime")
    Path("cases.csv").write_text("case,Re,Cd\na,20,2\n")
    options = {"grid": "32", "bounds": "-2:2,-2:2", "parameters": "cases.csv"}
    for name in ("vtk", "out"):
        import_data(case, Path(name), name.replace("out", "openfoam"), **options)
    own, exported = (xr.load_dataset(f"{name}/shot_a.h5") for name in ("out", "vtk"))
    assert abs(own.SDF - exported.SDF).max() < 1e-5
    assert abs(own.u - exported.u).mean() < 0.02 * abs(exported.u).mean()
    assert manifest()["inputs"] == ["SDF", "Re"] and own.Cd == 2


def test_an_exported_wall_alone_gives_the_same_forces(case):
    pytest.importorskip("pyvista", reason="needs the extra `vtk`")
    foam(case, "foamToVTK", "-latestTime")
    reference = "speed=2,area=0.8,pressure=0.25,angle=36.869898"
    shot = convert(next(case.glob("VTK/*/boundary/cylinder.vtp")), "vtk", reference=reference)
    assert shot.points.shape == (0, 2)
    for name in ("Cd", "Cl"):
        assert shot.loads()[name] == pytest.approx(solvers_own(case)[name], abs=1e-5)
