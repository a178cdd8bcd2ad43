"""Meshes around a circle or a ball, with linear fields, which interpolation must reproduce."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml
from support import ROOT, read_all, run, status, train

from hpc_train import InputError
from hpc_train.importers import import_data

pv = pytest.importorskip("pyvista", reason="needs the extra `vtk`")

CENTRE, RADIUS = np.array([-0.4, 0.2, 0.1]), 0.5
HALF = np.array([2.0, 1.0, 1.0])
GRID = "24x16"


def flow(x, y, z=0):
    return {"u": 3 + x + 2 * y, "v": x - y + z, "w": 2 * z - x, "p": 5 * y - x}


def with_flow(mesh, where="point"):
    points = mesh.points if where == "point" else mesh.cell_centers().points
    fields = flow(*(np.asarray(points, float) * [1, 1, np.ptp(points[:, 2]) > 0.5]).T)
    data = getattr(mesh, f"{where}_data")
    data["U"], data["Pressure"] = np.stack([fields[name] for name in "uvw"], axis=1), fields["p"]
    return mesh


def stretch(edge, layers, radius=RADIUS):
    """Layers of points from the body's surface out to `edge`."""
    centre = CENTRE * [1, 1, edge[..., 2].any()]
    wall = centre + radius * (edge - centre) / np.linalg.norm(edge - centre, axis=-1, keepdims=True)
    return np.linspace(wall, edge, layers)


def ring(depths=(0.0,), radius=RADIUS):
    """Quadrilaterals, or one layer of hexahedra, from the circle to the box."""
    corners = np.array([[1, -1, 0], [1, 1, 0], [-1, 1, 0], [-1, -1, 0], [1, -1, 0]]) * HALF
    edge = np.vstack([*np.linspace(corners[:-1], corners[1:], 24, False, axis=1), corners[:1]])
    points = np.stack([stretch(edge, 7, radius) + np.array([0, 0, z]) for z in depths], axis=2)
    return pv.StructuredGrid(*np.moveaxis(points, -1, 0)).cast_to_unstructured_grid().clean()


def ball():
    """Six blocks of hexahedra that share no points, as partitions don't."""
    a, b = np.meshgrid(*[np.linspace(-1, 1, 13)] * 2)
    sides = (np.roll(np.dstack([0 * a + s, a, b]), n, 2) * HALF for s in (-1, 1) for n in range(3))
    blocks = [pv.StructuredGrid(*np.moveaxis(stretch(side, 3), -1, 0)) for side in sides]
    return pv.merge([block.cast_to_unstructured_grid() for block in blocks], merge_points=False)


def as_polyhedra(mesh):
    sides = [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
    faces = np.insert(mesh.cell_connectivity.reshape(-1, 8)[:, sides], 0, 4, axis=2)
    cells = np.insert(faces.reshape(-1, 30), [0, 0], [31, 6], axis=1)
    return pv.UnstructuredGrid(cells.ravel(), [pv.CellType.POLYHEDRON] * len(cells), mesh.points)


def as_prisms(mesh):
    hexahedra = mesh.cell_connectivity.reshape(-1, 8)
    prisms = hexahedra[:, [[0, 1, 2, 4, 5, 6], [2, 3, 0, 6, 7, 4]]].reshape(-1, 6)
    return pv.UnstructuredGrid({pv.CellType.WEDGE: prisms}, mesh.points)


def mixed(mesh):
    kinds = (lambda part: part, as_polyhedra, as_prisms)
    parts = [kind(mesh.extract_cells(range(n, mesh.n_cells, 3))) for n, kind in enumerate(kinds)]
    return pv.merge(parts)


def convert(source, grid=GRID, **options):
    shutil.rmtree("out", ignore_errors=True)
    import_data(Path(source), Path("out"), "vtk", grid=grid, **options)
    return xr.load_dataset(min(Path("out").rglob("*.h5")))


def to_body(shot, radius=RADIUS):
    axes = [axis for axis in "xyz" if axis in shot.coords]
    return np.sqrt(sum((shot[a] - c) ** 2 for a, c in zip(axes, CENTRE, strict=False))) - radius


def assert_flow(shot, sdf, sdf_error=2e-3, error=1e-3):
    assert abs(shot.SDF - sdf).max() < sdf_error
    expected = flow(shot.x, shot.y, shot.coords.get("z", 0))
    for name in "uvwp" if "z" in shot.coords else "uvp":
        assert abs(shot[name] - expected[name] * (shot.SDF > 0)).max() < error


def patched(radius=RADIUS, scale=1):
    """As foamToVTK lays a 2-D case out."""
    mesh = with_flow(ring((-0.05, 0.05), radius))
    mesh["U"] *= scale
    surface = mesh.extract_surface(algorithm="dataset_surface")
    x, y, z = surface.cell_centers().points.T
    names = np.select(
        [abs(z) > 0.04, x < -1.999, x > 1.999, y > 0.999, y < -0.999],
        ["frontAndBack", "left", "outlet", "top", "bottom"],
        "body",
    )
    patches = {
        str(name): surface.extract_cells(names == name).extract_surface(algorithm="dataset_surface")
        for name in np.unique(names)
    }
    patches["body"]["U"] *= 0
    return pv.MultiBlock({"internal": mesh, "boundary": pv.MultiBlock(patches)})


def foam_case(folder, radius=RADIUS, series=True):
    """Steps 0, 20 and 100, whose names sort in another order."""
    (vtk := Path(folder, "VTK")).mkdir(parents=True)
    for step in (0, 20, 100):
        patched(radius, step / 100).save(vtk / f"case_{step}.vtm")
    if series:
        steps = [{"name": f"case_{step}.vtm", "time": step} for step in (0, 100, 20)]
        (vtk / "case.vtm.series").write_text(json.dumps({"files": steps}))


MESHES = {
    "quads.vtu": ring,
    "triangles.vtk": lambda: ring().triangulate(),
    "surface.vtp": lambda: ring().extract_surface(algorithm="dataset_surface"),
    "with_lines.vtu": lambda: pv.merge([ring(), ring().extract_feature_edges()]),
    "thick.VTU": lambda: ring((0.3, 0.4)),
    "thick_prisms.vtu": lambda: as_prisms(ring((0, 0.1))),
    "thick_polyhedra.vtu": lambda: as_polyhedra(ring((0, 0.1))),
}


@pytest.mark.parametrize("name", MESHES)
def test_2d_meshes(name):
    with_flow(MESHES[name]()).save(name.lower())
    shot = convert(Path(name.lower()).rename(name))
    assert shot.u.dims == ("y", "x") and shot.u.shape == (16, 24) and "w" not in shot
    np.testing.assert_allclose([shot.x[0], shot.y[-1]], [-2 + 1 / 12, 1 - 1 / 16])
    assert_flow(shot, to_body(shot), sdf_error=3e-3)


@pytest.mark.parametrize("cells", [lambda mesh: mesh, as_polyhedra, as_prisms, mixed])
def test_3d_meshes(cells):
    with_flow(cells(ball())).save("ball.vtu")
    shot = convert("ball.vtu", "12x10x8", bounds="-1.2:0.6,-0.6:0.9,-0.7:0.8")
    assert shot.w.dims == ("z", "y", "x") and shot.w.shape == (8, 10, 12)
    assert_flow(shot, to_body(shot), sdf_error=0.02)


def test_a_prism_ends_at_its_slanted_face():
    corners = np.array([[x, y, z] for z in (0, 0.1) for x, y in ((0, 0), (2, 0), (0, 1))])
    with_flow(pv.UnstructuredGrid({pv.CellType.WEDGE: np.arange(6)[None]}, corners)).save("a.vtu")
    shot = convert("a.vtu", "25x16", walls="outer")
    fluid = (shot.y + shot.x / 2 < 1).values
    np.testing.assert_array_equal(shot.SDF > 0, fluid)
    np.testing.assert_allclose(shot.SDF, (2 - 2 * shot.y - shot.x) / 5**0.5, atol=1e-6)


def test_partitions_are_one_flow():
    mesh = with_flow(ring())
    Path("in").mkdir()
    for rank, cells in enumerate(np.array_split(np.arange(mesh.n_cells), 2)):
        mesh.extract_cells(cells).save(f"in/sol_{rank}.vtu")
    array = '<PDataArray type="Float64" Name="{}" NumberOfComponents="{}"/>'.format
    Path("in/sol.pvtu").write_text(
        '<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid>'
        f"<PPointData>{array('U', 3)}{array('Pressure', 1)}</PPointData>"
        f"<PPoints>{array('Points', 3)}</PPoints>"
        '<Piece Source="sol_0.vtu"/><Piece Source="sol_1.vtu"/></PUnstructuredGrid></VTKFile>'
    )
    shot = convert("in")
    assert [path.name for path in Path("out").glob("*.h5")] == ["shot_sol.h5"]
    assert_flow(shot, to_body(shot), sdf_error=3e-3)


def test_a_failed_search_is_not_taken_for_a_solid(monkeypatch):
    def with_a_gap(cells):
        return cells.remove_cells(cells.find_containing_cell([1.2, 0.03, 0]))

    monkeypatch.setattr("hpc_train.importers.meshes.mesh.searchable", with_a_gap)
    with_flow(ring()).save("a.vtu")
    with pytest.raises(InputError, match=r"in none of its cells, first at x = 1\.\d+, y = "):
        convert("a.vtu", "64x32")


def test_a_mesh_in_the_xz_plane():
    mesh = with_flow(ring())
    mesh.points, mesh["U"] = mesh.points[:, [0, 2, 1]], mesh["U"][:, [0, 2, 1]]
    mesh.save("a.vtu")
    shot = convert("a.vtu")
    assert_flow(shot, to_body(shot), sdf_error=3e-3)


def box(x, y):
    return pv.RectilinearGrid(x, y).cast_to_unstructured_grid()


def test_cell_data_with_other_names():
    mesh = box(np.linspace(-2, 2, 21), np.linspace(-1, 1, 11))
    mesh.cell_data["V"] = np.full(mesh.n_cells, 0.04)  # OpenFOAM's cell volumes.
    with_flow(mesh, "cell").rename_array("U", "flow field")
    mesh.cell_data["zone"] = np.arange(mesh.n_cells)
    mesh.save("a.vtu")
    shot = convert("a.vtu", bounds="-1.8:1.8,-0.8:0.8", rename="flow field=U", walls="y*")
    assert_flow(shot, 1 - abs(shot.y))
    assert "zone" not in shot


def test_a_side_at_rest_is_a_wall_and_hanging_nodes_are_not():
    halves = [box(np.linspace(x, x + 2, 5), np.linspace(-1, 1, n)) for x, n in ((-2, 5), (0, 9))]
    mesh = pv.merge(halves)
    mesh["U"] = (mesh.points[:, 1:2] + 1) * [1, 0, 0]
    mesh.save("a.vtu")
    shot = convert("a.vtu", walls="resting")
    with pytest.raises(InputError, match="its patches are xmin, xmax, ymin, ymax, resting"):
        convert("a.vtu", walls="inner")
    assert abs(shot.SDF - (shot.y + 1)).max() < 1e-6 and abs(shot.u - (shot.y + 1)).max() < 1e-6


def test_a_round_far_field_is_no_wall(capsys):
    with_flow(pv.Disc(center=CENTRE * [1, 1, 0], inner=RADIUS, outer=3, c_res=90)).save("a.vtp")
    shot = convert("a.vtp", bounds="-2:1.5,-1.5:2")
    assert_flow(shot, to_body(shot))
    assert "Warning" not in capsys.readouterr().out
    assert convert("a.vtp").SDF[0, 0] < 0
    assert "reaches past a boundary that is no wall" in capsys.readouterr().out


def test_a_distance_in_the_file_marks_immersed_solids():
    mesh = with_flow(pv.ImageData(dimensions=(81, 41, 1), spacing=[0.05] * 3, origin=(-2, -1, 0)))
    mesh["sdf"] = np.hypot(*(mesh.points - CENTRE).T[:2]) - RADIUS
    mesh.save("a.vti")
    shot = convert("a.vti")
    assert_flow(shot, to_body(shot), sdf_error=0.02)


def test_which_patches_are_walls(capsys):
    Path("case/VTK").mkdir(parents=True)
    blocks = patched()
    blocks["boundary"]["body"]["U"] = np.cross(
        blocks["boundary"]["body"].points - CENTRE, [0, 0, 1]
    )
    blocks.save("case/VTK/a.vtm")
    shot = convert("case")
    assert "The walls are body." in capsys.readouterr().out
    assert_flow(shot, to_body(shot), sdf_error=3e-3)
    assert_flow(convert("case", walls="body,bot*"), np.minimum(to_body(shot), shot.y + 1), 3e-3)
    Path("case/constant/polyMesh").mkdir(parents=True)
    Path("case/constant/polyMesh/boundary").write_text(
        "2 ( top\n{\n type wall; } left { type patch; } )"
    )
    assert_flow(convert("case"), np.minimum(to_body(shot), 1 - shot.y), 3e-3)
    with pytest.raises(InputError, match=r"--walls names bodi, but its patches are body, bottom"):
        convert("case", walls="bodi")


def test_legacy_patches_lie_in_folders_beside_the_mesh():
    blocks = patched()
    for name in ("top", "body"):
        Path("VTK", name).mkdir(parents=True)
        blocks["boundary"][name].save(f"VTK/{name}/{name}_9.vtk")
    blocks["internal"].save("VTK/case_9.vtk")
    Path("VTK/case.vtk.series").write_text('{"files": [{"name": "_9", "time": 9}]}')
    shot = convert("VTK", walls="top,body")
    assert_flow(shot, np.minimum(to_body(shot), 1 - shot.y), 3e-3)


def test_cases_with_time_steps_and_parameters_become_a_set_that_trains():
    foam_case("in/train/small", 0.3, series=False)
    foam_case("in/train/large")
    with pytest.raises(InputError, match=r"case_0.vtm to case_100.vtm are 3 time steps.*--time"):
        convert("in")
    with pytest.raises(InputError, match=r"3 time steps"):
        convert("in/train/small")
    Path("table.csv").write_bytes(b"\xef\xbb\xbfcase,Re\r\nsmall,10\r\nlarge, 2e1\r\n\r\n")
    large = convert("in", time="last", parameters="table.csv")
    small = xr.load_dataset("out/train/shot_small.h5")
    assert len(list(Path("out").rglob("*.h5"))) == 2 and (small.Re, large.Re) == (10, 20)
    assert_flow(large, to_body(large), 3e-3)
    assert_flow(small, to_body(small, 0.3), 3e-3)
    manifest = yaml.safe_load(Path("out/dataset.yaml").read_text())
    assert (manifest["inputs"], manifest["targets"]) == (["SDF", "Re"], ["u", "v", "p"])
    train(data_dir="out", run_dir="run", max_steps=1)
    assert status(Path("run"))["state"] == "finished"
    np.testing.assert_allclose(convert("in/train/large", time="1").u, large.u / 5, atol=1e-6)


def test_a_result_in_the_table_is_stored_and_is_an_input_only_if_named(capsys):
    Path("in").mkdir()
    with_flow(ring()).save("in/case.vtu")
    Path("table.csv").write_text("case,Re,Cd\ncase,10,1.25\n")
    convert("in", parameters="table.csv")
    assert re.search(r"no inputs: Cd\..*--inputs", capsys.readouterr().out)
    assert yaml.safe_load(Path("out/dataset.yaml").read_text())["inputs"] == ["SDF", "Re"]
    assert read_all("out", targets="Cd")[0]["targets0"].max() == 1.25
    assert (read_all("out", inputs="SDF,Re,Cd")[0]["given"][2] == 1.25).all()
    convert("in", parameters="table.csv", inputs="Re,Cd")
    assert yaml.safe_load(Path("out/dataset.yaml").read_text())["inputs"] == ["SDF", "Re", "Cd"]


def test_numbered_files_are_flows_only_if_something_tells_them_apart():
    Path("in").mkdir()
    with_flow(ring()).save("in/flow_1.vtu")
    with_flow(ring(radius=0.3)).save("in/flow_2.vtu")
    assert import_data(Path("in"), Path("two"), "vtk", grid=GRID) == 2
    shutil.copy("in/flow_2.vtu", "in/flow_10.vtu")
    with pytest.raises(
        InputError, match=r"flow_10.vtu: it has the same geometry as flow_2.*--time"
    ):
        convert("in")
    assert convert("in", time="last").source == "flow_10.vtu"
    shutil.copy("in/flow_2.vtu", "in/flow_10.5.vtu")
    assert convert("in", time="last").source == "flow_10.5.vtu"
    Path("in/flow_10.5.vtu").unlink()
    rows = "".join(f'<DataSet timestep="{-n}" file="flow_{n}.vtu"/>' for n in (1, 2, 10))
    Path("in/run.pvd").write_text(f"<VTKFile><Collection>{rows}</Collection></VTKFile>")
    assert convert("in", time="last").source == "flow_1.vtu"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": "16x16x16"}, "a.vtu: the mesh is 2-D, on -2:2,-1:1, but --grid has 3 axes"),
        ({"grid": "99999x99999"}, "--grid: .* outside the limits"),
        ({"grid": "fine"}, "--grid is 'fine'"),
        ({"bounds": "1:0,0:1"}, "--bounds is"),
        ({"bounds": "5:6,0:1"}, "no cell of the grid is in the mesh"),
        ({"parameters": "gone.csv"}, "Cannot read gone.csv"),
        ({"parameters": "case,Re\nb,1"}, "table.csv: it has no row for the case a"),
        ({"parameters": "case,Re\na,high"}, "table.csv: line 2 has .high. for Re"),
        ({"parameters": "case,p\na,1"}, "p is a field, and a column"),
    ],
)
def test_bad_options(options, message):
    with_flow(ring()).save("a.vtu")
    if "\n" in options.get("parameters", ""):
        Path("table.csv").write_text(options["parameters"])
        options = {"parameters": "table.csv"}
    with pytest.raises(InputError, match=message):
        convert("a.vtu", **options)
    assert not Path("out").exists()


def test_bad_files(capfd):
    for name in ("cut.vtu", "cut.vtk"):
        with_flow(ring()).save(name)
        Path(name).write_bytes(Path(name).read_bytes()[:-2000])
    Path("huge.vtk").write_text("# vtk DataFile Version 2.0\n\nASCII\nPOINTS 9000000000 float\n")
    ring().save("bare.vtu")
    with_flow(pv.Sphere()).save("skin.vtp")
    patched().save("parts.vtm")
    next(Path("parts").rglob("*.vtp")).unlink()
    Path("case/system").mkdir(parents=True)
    Path("case/system/controlDict").touch()
    for source, message in {
        "cut.vtu": "cut.vtu: it is damaged",
        "cut.vtk": "cut.vtk: it is damaged",
        "huge.vtk": "declares 9,000,000,000 points or cells",
        "bare.vtu": "no field of floating-point numbers",
        "skin.vtp": "Export the volume mesh",
        "parts.vtm": "Cannot read parts/.*vtp: No such file",
        "case": "Run `foamToVTK -latestTime`",
    }.items():
        with pytest.raises(InputError, match=message):
            convert(source)
    with pytest.raises(InputError, match=r"--bounds does not apply to vtk, only to .* with --grid"):
        import_data(Path("bare.vtu"), Path("out"), "vtk", bounds="0:1,0:1")
    assert capfd.readouterr().err == ""


def test_a_missing_extra_is_named(monkeypatch):
    readers = ("hpc_train.importers.mesh", "hpc_train.importers.vtk")
    for name in [name for name in sys.modules if name.startswith(readers)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pyvista", None)
    with pytest.raises(InputError, match=r"pip install '\.\[vtk\]'"):
        convert(".")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("simpleFoam"), reason="needs OpenFOAM, such as Debian's")
def test_our_cylinder_is_within_3_percent_of_openfoams():
    output = run(ROOT / "jobs/examples/openfoam/run.sh", "work", timeout=600)
    shot = xr.load_dataset("work/imported/shot_cylinder.h5")
    assert abs(shot.SDF - (np.hypot(shot.x, shot.y) - 0.25)).max() < 1e-4
    differences = dict(re.findall(r"(velocity|pressure): ([\d.]+)%", output))
    assert 0 < float(differences["velocity"]) < 3 and 0 < float(differences["pressure"]) < 3, output
