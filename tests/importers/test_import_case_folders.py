"""Folders in which a solver spreads one flow over several files."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import ROOT, run

from hpc_train import InputError
from hpc_train.importers import import_data

pv = pytest.importorskip("pyvista", reason="needs the extra `vtk`")


def channel(height, speed=1.0):
    mesh = pv.RectilinearGrid(np.linspace(0, 2, 9), np.linspace(0, height, 17), [0.0])
    mesh = mesh.cast_to_unstructured_grid()
    x, y, _ = mesh.points.T
    mesh["U"], mesh["p"] = np.outer(speed * y * (height - y), [1, 0, 0]), -speed * x
    return mesh


def save(mesh, path, field=None, name=None):
    """With `field`, that array alone, under `name`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if field:
        values, mesh = mesh[field], mesh.copy()
        mesh.clear_data()
        mesh[name] = values
    mesh.save(path)


def convert(source="in", grid="16", **options):
    shutil.rmtree("out", ignore_errors=True)
    import_data(Path(source), Path("out"), "vtk", grid=grid, **options)
    return [xr.load_dataset(path) for path in sorted(Path("out").glob("*.h5"))]


def assert_channel(shot, height, speed=1.0):
    assert abs(shot.SDF - np.minimum(shot.y, height - shot.y)).max() < 1e-6
    assert abs(shot.u - speed * shot.y * (height - shot.y)).max() < 5e-3 * speed
    assert abs(shot.p + speed * shot.x).max() < 1e-5 and not shot.v.any()


@pytest.mark.parametrize(
    ("volume", "boundary"),
    [
        ("case{}/flow.vtu", "case{}/surface_flow.vtu"),
        ("case{}/vol_solution.vtk", "case{}/surface.vtk"),
        ("wall_{0}.5/wall_{0}.5_internal.vtu", "wall_{0}.5/wall_{0}.5_aerofoil.vtp"),
        ("flow_{}.vtu", "surface_flow_{}.vtu"),
        ("case{}_internal.vtu", "case{}_aerofoil.vtp"),
    ],
)
def test_boundaries_in_files_beside_the_volume(volume, boundary, capsys):
    for height in (1, 2):
        save(channel(height), "in/" + volume.format(height))
        edge = channel(height).extract_feature_edges()
        edge = edge if boundary.endswith("vtp") else edge.cast_to_unstructured_grid()
        save(edge, "in/" + boundary.format(height))
    for height, shot in zip((1, 2), convert(), strict=True):
        assert_channel(shot, height)
    assert "--bounds gives all shots the same box" in capsys.readouterr().out


def test_a_boundary_file_states_a_wall_and_one_beyond_a_crop_is_ignored(capsys):
    mesh = channel(1)
    mesh["U"] = np.tile([1.0, 0, 0], (mesh.n_points, 1))
    save(mesh, "in/a_internal.vtu")
    save(pv.lines_from_points(mesh.points[:9]), "in/a_wall.vtp")
    save(pv.Line((-9, -9, 0), (9, -9, 0)), "in/a_far.vtp")
    (shot,) = convert()
    assert abs(shot.SDF - shot.y).max() < 1e-6
    assert "it is not on the mesh's boundary: far" in capsys.readouterr().out


@pytest.mark.parametrize("names", [("velocity", "pressure"), ("f_9", "f_12"), ("f", "f")])
def test_a_file_a_field(names):
    for height in (1, 2):
        save(channel(height), f"in/case{height}/velocity000000.vtu", "U", names[0])
        save(channel(height), f"in/case{height}/pressure000000.vtu", "p", names[1])
    for height, shot in zip((1, 2), convert(), strict=True):
        assert_channel(shot, height)


def test_field_files_with_time_steps_and_elements_of_two_orders():
    for step in (0, 1):
        linear = channel(1, step + 1).triangulate()
        ends = linear.cell_connectivity.reshape(-1, 3)
        edges = np.sort(np.stack([ends, np.roll(ends, -1, axis=1)], axis=2).reshape(-1, 2))
        edges, middles = np.unique(edges, axis=0, return_inverse=True)
        points = np.vstack([linear.points, linear.points[edges].mean(axis=1)])
        cells = np.hstack([ends, linear.n_points + middles.reshape(-1, 3)])
        quadratic = pv.UnstructuredGrid(
            np.insert(cells, 0, 6, axis=1).ravel(),
            [pv.CellType.LAGRANGE_TRIANGLE] * len(cells),
            points,
        )
        quadratic["f"] = np.outer((step + 1) * points[:, 1] * (1 - points[:, 1]), [1, 0, 0])
        save(quadratic, f"in/u00000{step}.vtu")
        save(linear, f"in/p00000{step}.vtu", "p", "f")
    for name in "up":
        rows = "".join(f'<DataSet timestep="{n}" file="{name}00000{n}.vtu"/>' for n in (0, 1))
        Path(f"in/{name}.pvd").write_text(f"<VTKFile><Collection>{rows}</Collection></VTKFile>")
    (shot,) = convert(time="last")
    assert_channel(shot, 1, speed=2)
    assert "import_warning" not in shot.attrs
    Path("in/p.pvd").unlink()
    Path("in/p000001.vtu").unlink()
    with pytest.raises(InputError, match="u has 2 time steps and p has 1"):
        convert(time="last")


def test_fields_on_another_mesh_are_refused():
    save(channel(1), "in/velocity.vtu", "U", "U")
    save(channel(2), "in/pressure.vtu", "p", "p")
    with pytest.raises(InputError, match=r"pressure\.vtu beside it .* the meshes differ"):
        convert()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("simpleFoam"), reason="needs OpenFOAM, such as Debian's")
def test_openfoams_wall_fields_and_cell_data(capsys):
    def foam(*words):
        home = os.environ.get("WM_PROJECT_DIR", "/usr/share/openfoam")
        run(*words, "-case", "case", env={"WM_PROJECT_DIR": home})

    shutil.copytree(ROOT / "jobs/examples/openfoam/cylinder", "case")
    blocks = Path("case/system/blockMeshDict")
    blocks.write_text(blocks.read_text().replace("cells (128 96 1)", "cells (20 12 1)"))
    foam("blockMesh")
    foam("simpleFoam")
    for field in ("wallShearStress", "yPlus"):
        foam("simpleFoam", "-postProcess", "-latestTime", "-func", field)
    for flags in ((), ("-no-point-data",)):
        foam("foamToVTK", "-latestTime", "-overwrite", *flags)
        (shot,) = convert("case", "64")
        assert abs(shot.SDF - (np.hypot(shot.x, shot.y) - 0.25)).max() < 1e-3
        assert set(shot.data_vars) == {"SDF", "u", "v", "p"}
        assert "left out: yPlus, wallShearStress" in capsys.readouterr().out
    assert "covers no cell" in convert("case", "8")[0].import_warning
