"""Series of VTK files as trajectories, on their own mesh and on a grid."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv
import xarray as xr
import yaml
from support import IS_FAST_TIER
from vtkmodules.vtkFiltersCore import vtkConvertToPolyhedra
from vtkmodules.vtkFiltersGeometry import vtkLinearToQuadraticCellsFilter

from hpc_train import InputError
from hpc_train.importers import import_data

pytestmark = pytest.mark.skipif(IS_FAST_TIER, reason="writes and reads many files")
TIMES = [0.0, 0.25, 0.5, 0.75]
BOTH = pytest.mark.parametrize("options", [{}, {"grid": "16x8"}], ids=["mesh", "grid"])
GRID_IS_SLOW = pytest.mark.parametrize(
    "options", [{}, pytest.param({"grid": "16x8"}, marks=pytest.mark.slow)], ids=["mesh", "grid"]
)


def channel(time, depths=(0.0,), x=(0, 0.3, 0.7, 1.2, 2), on="point"):
    """A shear flow that starts from rest. It is linear, so that interpolation is exact."""
    axes = np.array(x, float), np.linspace(0, 1, 4) ** 1.3, np.array(depths)
    mesh = pv.RectilinearGrid(*axes).cast_to_unstructured_grid()
    x, y, _ = (mesh if on == "point" else mesh.cell_centers()).points.T
    data = mesh.point_data if on == "point" else mesh.cell_data
    data["U"], data["p"] = np.stack([time * y, 0 * y, 0 * y], axis=1), time**2 * x
    return mesh


def numbered(numbers, times=TIMES, folder="in", make=channel, suffix="vtu"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = [f"flow_{number}.{suffix}" for number in numbers]
    for name, time in zip(names, times, strict=True):
        make(time).save(Path(folder, name))
    return names


def pvd(rows, path="in/flow.pvd"):
    lines = [
        f'<DataSet timestep="{time}" file="{name}" {"".join(more)}/>' for time, name, *more in rows
    ]
    text = "\n".join(lines)
    Path(path).write_text(f'<VTKFile type="Collection"><Collection>{text}</Collection></VTKFile>')
    return path


def series(times=TIMES, folder="in", **more):
    names = numbered(range(len(times)), times, folder, **more)
    return pvd(zip(times, names, strict=True), f"{folder}/flow.pvd")


def convert(source="in", time="all", **options):
    shutil.rmtree("out", ignore_errors=True)
    options = {name: own for name, own in ({"walls": "ymin"} | options).items() if own}
    import_data(Path(source), Path("out"), "vtk", time=time, **options)
    return xr.load_dataset(min(Path("out").rglob("*.h5")))


def assert_flow(shot, times=TIMES, stated=None):
    np.testing.assert_allclose(shot.time, times if stated is None else stated)
    time = xr.DataArray(times, dims="time")
    for found, exact in ((shot.u, time * shot.y), (shot.p, time**2 * shot.x)):
        assert found.dims[0] == "time"
        np.testing.assert_allclose(found - exact, 0, atol=1e-6)


@BOTH
def test_a_pvd_with_its_parameters_and_reference_values(options, capsys):
    Path("table.csv").write_text("case,Re\nflow,40\n")
    reference = "speed=2,length=0.5,viscosity=0.1"
    shot = convert(series(), parameters="table.csv", reference=reference, **options)
    assert_flow(shot)
    assert (shot.Re, shot.reference_speed, shot.reference_length) == (40, 2, 0.5)
    assert yaml.safe_load(Path("out/dataset.yaml").read_text())["inputs"] == ["SDF", "Re"]
    assert "state no time" not in capsys.readouterr().out
    if options:
        assert shot.SDF.dims == ("y", "x")
    else:
        np.testing.assert_allclose(shot.tau_x - 0.1 * shot.time, 0, atol=1e-9)
        np.testing.assert_allclose(shot.p_wall - shot.time**2 * shot.face_x, 0, atol=1e-9)


def test_the_walls_are_found_though_the_flow_starts_from_rest():
    def poiseuille(time):
        mesh = channel(time)
        mesh["U"][:, 0] *= 1 - mesh.points[:, 1]
        return mesh

    shot = convert(series(make=poiseuille), walls=None)
    assert set(shot.face_y.values) == {0, 1} and shot.sizes["time"] == 4


@BOTH
def test_numbered_files_are_in_numeric_order_and_say_where_their_times_are_from(options, capsys):
    numbered([2, 6, 10, 14])
    assert_flow(convert(**options), stated=[2, 6, 10, 14])
    assert "the numbers in their names are used" in capsys.readouterr().out
    Path("in/flow_10.vtu").unlink()
    with pytest.raises(InputError, match=r"uneven.*between the times .*--time_step"):
        convert(**options)
    np.testing.assert_allclose(
        (shot := convert(time_step="4", **options)).u[2] - 0.5 * shot.y, 0, atol=1e-6
    )


@pytest.mark.parametrize(("name", "suffix"), [("TimeValue", "vtu"), ("TIME", "vtk")])
def test_a_time_in_the_files_wins_over_their_numbers(name, suffix, capsys):
    def timed(time):
        (mesh := channel(time)).field_data[name] = np.float32([time])
        return mesh

    numbered([1, 2, 7, 30], make=timed, suffix=suffix)
    assert_flow(convert(time="0.25:"), TIMES[1:])
    assert f"The times are those of {name}" in capsys.readouterr().out


@pytest.mark.parametrize("form", ["{:.2f}", "flow_t{:.2f}", "flow{:g}", "{:g}/plane"])
def test_numbers_with_decimals(form):
    for time in (times := [0.75, 1.0, 1.25]):
        mesh = channel(time)
        mesh["time"] = np.full(mesh.n_points, time)
        (path := Path(f"in/{form.format(time)}.vtu")).parent.mkdir(parents=True, exist_ok=True)
        mesh.save(path)
    assert_flow(convert(), times)


def test_numbered_folders_that_hold_series_are_cases():
    for folder in ("in/100", "in/200"):
        numbered([0, 1], TIMES[2:], folder)
    assert_flow(convert(), TIMES[2:], stated=[0, 1])
    assert Path("out/shot_200.h5").exists()


def test_a_folder_of_series_has_one_step():
    series(folder="in/a")
    times = [1.0, 1.5, 2.0]
    names = numbered([9, 10, 11], times, "in/b")
    files = [{"name": name, "time": time} for name, time in zip(names, times, strict=True)]
    Path("in/b/flow.vtu.series").write_text(json.dumps({"files": files[::-1]}))
    with pytest.raises(InputError, match=r"step is 0\.5, .* 0\.25.*--time_step 0\.5"):
        convert()
    assert_flow(convert(time_step="0.5"), TIMES[::2])
    assert_flow(xr.load_dataset("out/shot_b.h5"), times)


@GRID_IS_SLOW
@pytest.mark.parametrize("kind", ["pieces", "fields", "boundary"])
def test_the_parts_of_a_pvd(kind, options):
    Path("in").mkdir()
    rows = []
    for step, time in enumerate(TIMES):
        parts = [channel(time), channel(time)]
        if kind == "pieces":
            parts = [channel(time, x=(0, 0.3, 0.7)), channel(time, x=(0.7, 1.2, 2))]
        elif kind == "fields":
            del parts[0].point_data["p"], parts[1].point_data["U"]
        else:
            parts[1] = pv.lines_from_points(parts[0].points[:5]).cast_to_unstructured_grid()
        for number, part in enumerate(parts):
            part.save(f"in/{(name := f'part{number}_{step}.vtu')}")
            is_floor = number and kind == "boundary"
            rows.append((time, name, f'part="{number}"', ' name="floor"' * is_floor))
    pvd(rows)
    shot = convert(walls="floor" if kind == "boundary" else "ymin", **options)
    assert_flow(shot)
    assert shot.x.max() > 1.9


def test_two_files_for_one_time_are_refused():
    names = numbered(range(4))
    with pytest.raises(InputError, match=r"several files for the time 0\.25"):
        convert(pvd(zip([0, 0.25, 0.25, 0.5], names, strict=True)))


@GRID_IS_SLOW
@pytest.mark.parametrize("change", ["moved", "refined", "lacks p", "NaN", "cut short"])
def test_a_step_that_differs_is_refused_by_name(change, options):
    series()
    mesh = channel(
        0.25,
        x={"moved": (0, 0.31, 0.7, 1.2, 2), "refined": (0, 1, 2)}.get(
            change, (0, 0.3, 0.7, 1.2, 2)
        ),
    )
    if change == "lacks p":
        del mesh.point_data["p"]
    elif change == "NaN":
        mesh["p"][7] = np.nan
    mesh.save(path := Path("in/flow_2.vtu"))
    if change == "cut short":
        path.write_bytes(path.read_bytes()[:900])
    message = {
        "lacks p": "flow_2.vtu: it lacks p",
        "NaN": r"time 0\.5, p is NaN",
        "cut short": "flow_2.vtu: it is damaged",
    }.get(change, r"flow_2.vtu: its mesh at time 0\.5 is not that at time 0\.75")
    with pytest.raises(InputError, match=message):
        convert(**options)
    assert not Path("out").exists()


def test_a_bare_first_step_and_a_missing_last_one_are_left_out(capsys):
    def late(time):
        mesh = channel(time)
        if time > 0.5:
            mesh["pMean"] = mesh["p"]
        if not time:
            del mesh.point_data["p"]
        return mesh

    series([*TIMES, 1.0], make=late)
    Path("in/flow_4.vtu").unlink()
    assert_flow(shot := convert(), TIMES[1:])
    said = capsys.readouterr().out
    assert "first step is left out: it lacks p" in said and "last step is left out" in said
    assert "Only some steps have pMean" in said and "pMean" not in shot


def test_one_file_is_no_trajectory():
    numbered([1], [1.0])
    with pytest.raises(InputError, match="one time step, and a trajectory needs two"):
        convert("in/flow_1.vtu")


def test_a_surface_alone():
    def ball(time):
        mesh = pv.Sphere(theta_resolution=6, phi_resolution=5)
        mesh.cell_data["p"] = time * mesh.cell_centers().points[:, 0]
        return mesh

    shot = convert(series(make=ball, suffix="vtp"), walls=None)
    np.testing.assert_allclose(shot.p_wall - shot.time * shot.face_x, 0, atol=0.02)
    assert shot.p_wall.max() > 0.2


def test_points_without_cells():
    def cloud(time):
        return pv.PolyData((mesh := channel(time)).points).sample(mesh, mark_blank=False)

    assert_flow(shot := convert(series(TIMES[1:], make=cloud, suffix="vtp"), walls=None), TIMES[1:])
    assert shot.p_wall.dims == ("time", "face")


SLOW_KINDS = [
    pytest.param(kind, marks=pytest.mark.slow)
    for kind in ("one layer", "tetrahedra", "hexahedra", "quadratic")
]


def with_body(time, at=0.7):
    mesh = channel(time, x=np.linspace(0, 2, 9), on="cell")
    mesh["solid"] = solid = (np.abs(mesh.cell_centers().points[:, :2] - (at, 0.4)) < 0.25).all(
        1
    ) * 1.0
    mesh["U"][solid > 0], mesh["p"] = 0, np.where(solid, 0, 1e5 + mesh["p"])
    return mesh


def as_kind(kind, time):
    if kind == "mask":
        return with_body(time)
    if kind == "image":
        mesh = pv.ImageData(dimensions=(9, 4, 1), spacing=(0.25, 1 / 3, 1))
        x, y, _ = mesh.points.T
        mesh["U"], mesh["p"] = np.stack([time * y**2, x * y, 0 * y], 1), np.sin(time + x)
        return mesh
    if kind in ("polyhedra", "quadratic"):
        change = (
            vtkConvertToPolyhedra() if kind == "polyhedra" else vtkLinearToQuadraticCellsFilter()
        )
        change.SetInputData(as_kind("tetrahedra", time))
        change.Update()
        return pv.wrap(change.GetOutput())
    mesh = channel(
        time, (0.0, 0.4, 1.0) if kind in ("tetrahedra", "hexahedra") else (0.0, 0.1), on="cell"
    )
    mesh.cell_data["p"] = np.sin(5 * mesh["p"] + time)
    return mesh.triangulate() if kind == "tetrahedra" else mesh


@pytest.mark.parametrize("kind", ["polyhedra", "image", "mask", *SLOW_KINDS])
def test_each_frame_on_a_grid_is_the_steady_import_of_that_step(kind):
    series(
        TIMES[1:], make=lambda time: as_kind(kind, time), suffix="vti" if kind == "image" else "vtu"
    )
    found, steady = convert(grid="8"), convert(grid="8", time="1")
    np.testing.assert_array_equal(found.SDF, steady.SDF)
    for name in ("u", "v", "p"):
        np.testing.assert_allclose(found[name][1], steady[name], rtol=2e-7, atol=1e-7)


def test_a_solid_that_moves_is_refused():
    series(make=lambda time: with_body(time, 0.7 + time))
    with pytest.raises(InputError, match="solid marks its solids, and is not that of the last"):
        convert(grid="8")
