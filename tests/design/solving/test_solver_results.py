"""Judging what a solver wrote, and storing it as `import` would."""

import json
import shutil

import h5py
import numpy as np
import pytest
from foam_cases import needs_openfoam, prepare
from support import command, plain_fields

from hpc_train.datasets.find_files import read_manifest
from hpc_train.design.solving import Case, builtin
from hpc_train.importers import import_data
from hpc_train.importers.prepared import prepared_on_grid
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError


def arrays(path):
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file}


def assert_as_imported(bench, solver, case, source, **options):
    """The shot and the manifest are those that `import` makes of the case."""
    stored = solver.store(case, data := bench.folder / "data", "validation", ["speed"])
    (table := bench.folder / "table.csv").write_text(f"case,speed\n{source.stem},1\n")
    imported = bench.folder / "imported"
    import_data(source, imported, solver.settings.format, parameters=str(table), **options)
    assert stored == data / "val" / f"shot_{case.name}.h5"
    np.testing.assert_equal(arrays(stored), arrays(next(imported.glob("*.h5"))))
    assert read_manifest(data) | {"source": ""} == read_manifest(imported) | {"source": ""}


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("FINISH; exit 3", "`run` exited with status 3."),
        ("FINISH; kill -SEGV $$", "`run` was ended by SIGSEGV."),
        ("FINISH; kill -KILL $$", "`run` was ended by SIGKILL, as when memory runs out."),
        ("no_such_solver", "`run` exited with status 127: it cannot find a program."),
        ("true", "The solver wrote no .csv, .tsv, .txt, .dat file."),
        ("FINISH; sed -i '5s/[^,]*,0$/nan,0/' flow.csv", "flow.csv: "),
        ("FINISH; cp flow.csv b.csv", "Both b.csv and flow.csv may be its results."),
        (
            """FINISH; echo '{"converged": false, "reason": "stalled"}' > results.json""",
            "It did not converge: stalled.",
        ),
        ("""FINISH; echo '{"Nu": NaN}' > results.json""", "Nu in results.json is NaN"),
    ],
)
def test_a_bad_case_is_recorded_with_its_reason_and_log(bench, script, reason):
    start = f"cp '{bench.folder}/flow.csv' start.csv"  # What `prepare` writes is no result.
    solver = bench.solver("echo begun; " + script.replace("FINISH", bench.finish), prepare=start)
    case = bench.case()
    assert solver.solve(case) == "failed"
    assert case.record.reason.startswith(reason)
    assert case.log_tail().startswith("begun")
    assert solver.solve(case) == "failed" and len(bench.starts()) == 1


def test_a_case_that_cannot_be_prepared_costs_no_run(bench):
    solver = bench.solver(bench.finish, prepare="echo no mesh; exit 1")
    case = bench.case()
    assert solver.solve(case) == "failed"
    assert (case.log_tail(), case.record.runs, bench.starts()) == ("no mesh", 0, [])
    mended = bench.solver(bench.finish, prepare="true")
    assert (mended.retry(case), mended.solve(case)) == ("new", "solved")


def test_a_template_cannot_give_every_case_its_own_values(bench):
    solver = bench.solver(bench.finish, prepare="""echo '{"speed": 5}' > parameters.json""")
    case = bench.case()
    assert solver.solve(case) == "failed"
    assert case.record.reason.startswith("`prepare` changed speed in parameters.json from 1 to 5.")


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_case_joins_a_generated_set_in_its_patched_layout(bench, tiny, has_manifest):
    data, case = shutil.copytree(tiny, bench.folder / "data"), bench.case()
    if not has_manifest:  # As in the published set.
        (data / "dataset.yaml").unlink()
    np.savez(bench.folder / "flow", **(fields := plain_fields(0, (32, 32))))
    solver = bench.solver("cp ../../flow.npz .", format="npz")
    assert solver.solve(case) == "solved"
    assert solver.store(case, data, "train") == solver.store(case, data, "train") is not None
    finest = arrays(data / "train/shot_one.h5")["u_lv2"]
    np.testing.assert_array_equal(finest[1, 2], fields["u"][8:16, 16:24])


def test_results_are_read_again_with_mended_options_and_not_solved_again(bench):
    script = f"{bench.finish}; cp flow.csv probe.csv"
    case = bench.case()
    assert bench.solver(script).solve(case) == "failed"
    assert bench.solver(script, output="flow.csv").retry(case) == "solved"
    assert len(bench.starts()) == 1


def test_a_table_of_points_is_stored_as_import_stores_it(bench):
    script = f"{bench.finish}; printf 'step,residual\\n1,2\\n' > history.csv"
    solver = bench.solver(script, reference={"speed": "speed", "area": 1})
    case = bench.case()
    assert solver.solve(case) == "solved"
    source = case.folder / "flow.csv"
    assert_as_imported(bench, solver, case, source, reference="speed=speed,area=1")
    assert case.results()["Cd_pressure"] == pytest.approx(2 * case.results()["force_x_pressure"])


@pytest.mark.parametrize("options", [{}, {"grid": "16x16"}])
def test_a_vtk_file_is_stored_as_import_stores_it(bench, options):
    pv = pytest.importorskip("pyvista")
    mesh = pv.ImageData(dimensions=(17, 17, 1), spacing=(0.1, 0.1, 1)).cast_to_unstructured_grid()
    mesh.save(bench.folder / "mesh.vtu")
    x, y, _ = mesh.points.T
    mesh["U"], mesh["p"] = np.c_[y * (1.6 - y), 0 * y, 0 * y], -x
    mesh.save(bench.folder / "flow.vtu")
    script = "mkdir out; cp ../../mesh.vtu out/flow_10.vtu; cp ../../flow.vtu out/flow_20.vtu"
    options = options | {"walls": "ymin,ymax"}
    solver = bench.solver(script, prepare="cp ../../mesh.vtu .", format="vtk", **options)
    case = bench.case()
    assert solver.prepare(case) == "prepared"
    geometry = arrays(solver.candidate(case))
    assert solver.solve(case) == "solved", case.record.reason
    assert_as_imported(bench, solver, case, case.folder / "out/flow_20.vtu", **options)
    name = "SDF" if "grid" in options else "face_y"
    np.testing.assert_allclose(geometry[name], arrays(case.shot)[name], rtol=1e-6)


def test_arrays_are_stored_with_the_results_and_another_grid_is_left_out(bench):
    results = """echo '{"converged": true, "loss": "3"}' > results.json"""
    solver = bench.solver(f"cp ../../$(basename $(pwd | tr -d ' ')).npz .; {results}", format="npz")
    data = bench.folder / "data"
    for name, grid in {"a": (16, 16), "b": (16, 16), "c": (16, 24)}.items():
        np.savez(bench.folder / name, **plain_fields(ord(name), grid), iterations=7)
        case = bench.case(name, speed=ord(name), size=1)
        assert solver.solve(case) == "solved"
        solver.store(case, data, "train", ["speed"])
    assert case.record.reason == (
        "It is on a grid of 24 x 16 cells, and the data set on a grid of 16 x 16 cells."
    )
    assert solver.store(Case(case.folder.with_name("a")), data, "train").exists()
    assert sorted(path.name for path in data.glob("train/*")) == ["shot_a.h5", "shot_b.h5"]
    manifest, shot = read_manifest(data), arrays(data / "train/shot_a.h5")
    assert (manifest["inputs"], manifest["targets"]) == (["SDF", "speed"], ["u", "v"])
    assert (shot["speed"], shot["size"], shot["loss"]) == (97, 1, 3)
    command("check", data, "--workers", 1)


def test_a_grid_without_the_geometry_of_the_others_is_left_out(bench):
    solver, fields = bench.solver("cp ../../flow.npz .", format="npz"), plain_fields(0)
    for name, kept in {"a": "SDF u v", "b": "u v"}.items():
        np.savez(bench.folder / "flow", **{field: fields[field] for field in kept.split()})
        solver.solve(case := bench.case(name))
        solver.store(case, bench.folder / "data", "train")
    assert case.record.reason.startswith("It has no SDF, which the data set has.")


def test_only_the_parameters_that_move_no_wall_are_inputs(bench):
    for radius in (1, 2):
        for faces in (16, 40):
            bench.write_table(f"{radius}_{faces}.csv", 0.5 + radius / 10, faces, "x,y,wall")
    choose = 'cp ../../$(tr -dc "0-9," < parameters.json | cut -d, -f1,2 | tr , _).csv .'
    (bench.folder / "mesh.sh").write_text(choose)
    points = [{"radius": n, "faces": 24 * n - 8, "speed": n, "fixed": 1} for n in (1, 2)]

    def inputs(**section):
        return bench.solver("", **section).find_inputs(points, bench.folder / "probes")

    assert inputs(prepare="sh mesh.sh") == ["faces", "speed"]
    assert inputs(prepare="true") == inputs() == ["radius", "faces", "speed"]
    assert inputs(inputs=["SDF", "radius"]) == ["radius"]
    assert not (bench.folder / "probes").exists()


def test_a_folder_with_another_case_or_other_files_is_refused(bench):
    bench.case(speed=1)
    with pytest.raises(InputError, match="other values"):
        bench.case(speed=2)
    with pytest.raises(InputError, match="holds other files"):
        Case.create(bench.folder, {"speed": 1})


@needs_openfoam
@pytest.mark.parametrize("options", [{}, {"grid": "24x24", "bounds": "-1.5:1.5,-1.5:1.5"}])
def test_openfoam_is_solved_and_stored_as_import_stores_it(bench, options):
    prepare(bench.folder / "template")
    section = {"prepare": "cp -r ./template/. .", "run": ["simpleFoam"], "format": "openfoam"}
    solver, case = bench.solver(**section, **options), bench.case()
    assert solver.prepare(case) == "prepared"
    geometry = arrays(solver.candidate(case))
    unsolved = shutil.copytree(case.folder, bench.folder / "unsolved")
    assert solver.solve(case) == "solved", case.record.reason
    assert_as_imported(bench, solver, case, case.folder, **options)
    shot, name = arrays(case.shot), "SDF" if options else "face_x"
    np.testing.assert_allclose(geometry[name], shot[name], rtol=1e-6)
    if options:
        sample = prepared_on_grid(unsolved, {"y": shot["y"], "x": shot["x"]})
        np.testing.assert_allclose(sample.fields["SDF"], shot["SDF"], atol=1e-6)


@needs_openfoam
def test_a_later_time_folder_of_an_openfoam_template_is_not_taken_for_the_result(bench):
    template = prepare(bench.folder / "template")
    shutil.copytree(template / "0", template / "900")
    section = {"prepare": "cp -r ./template/. .", "run": "simpleFoam", "format": "openfoam"}
    case = bench.case()
    assert bench.solver(**section).solve(case) == "solved", case.record.reason
    with h5py.File(case.shot) as shot:
        assert f"converged in {shot.attrs['time'].decode()} iterations" in case.log.read_text()
    bench.solver(**section, time=2).judge(case)
    assert case.record.reason.startswith("The time folder 900 is from `prepare`")


@needs_openfoam
def test_openfoam_that_reaches_its_end_time_unconverged_has_failed(bench):
    prepare(bench.folder / "template", iterations=3)
    solver = bench.solver(prepare="cp -r ./template/. .", run="simpleFoam", format="openfoam")
    case = bench.case()
    assert solver.solve(case) == "failed"
    assert case.record.reason.startswith("It did not converge: the residual of Ux in log.run")


def test_the_built_in_solver_takes_a_family_and_an_outline_alike(bench):
    solver, values = bench.solver(), {"Re": 8, "alpha": 10, "thickness": 0.25, "camber": 0}
    x = (1 - np.cos(np.linspace(0, np.pi, 60))) / 2
    half = 1.25 * (0.2969 * np.sqrt(x) + np.polyval([-0.1036, 0.2843, -0.3516, -0.126, 0], x))
    outline = np.r_[np.c_[x, half][::-1], np.c_[x, -half][1:]]
    np.savetxt(shape := bench.folder / "naca0025.dat", outline, header="NACA 0025", comments="")
    cases = [bench.case(**values), Case.create(bench.folder / "own", {"Re": 8, "alpha": 10}, shape)]
    assert [solver.prepare(case) for case in cases] == ["prepared"] * 2
    family, own = (arrays(solver.candidate(case)) for case in cases)
    np.testing.assert_allclose(family["SDF"], own["SDF"], atol=2e-3)
    builtin.solve(64, cases[0].folder)
    solver.judge(cases[0])
    assert cases[0].results()["Cd"] > cases[0].results()["Cl"] > 0
    solver.store(cases[0], data := bench.folder / "data", "train", ["Re"])
    assert read_manifest(data)["targets"] == ["u", "v", "p", "Cd", "Cl"]
    assert solver.find_inputs([values, dict.fromkeys(values, 1)], bench.folder / "p") == ["Re"]
    thin = bench.case("thin", thickness=0.001)
    assert solver.solve(thin) == "failed"
    assert thin.record.reason == "thickness is 0.001, but must be from 0.04 to 1."
    with pytest.raises(InputError, match="Did you mean 'alpha'"):
        solver.check(["alfa"])


def test_a_wake_that_sheds_has_not_converged(bench, monkeypatch):
    def shed(*_):
        raise lbm.NoSteadyFlow("It sheds.")

    monkeypatch.setattr(lbm, "check_wake", shed)
    builtin.solve(64, (case := bench.case(Re=90)).folder)
    assert json.loads((case.folder / "results.json").read_text())["converged"] is False
    bench.solver().judge(case)
    assert case.record.reason == "It did not converge: It sheds."


@pytest.mark.slow
def test_the_built_in_solver_runs_as_a_command(bench):
    case = bench.case(Re=8)
    assert bench.solver(grid="32x32").solve(case) == "solved", case.log_tail()
    assert arrays(case.shot)["u"].shape == (32, 32)
