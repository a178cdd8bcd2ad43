"""Meshes, surfaces and tables that stay on their own points, with loads that are known exactly."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from hpc_train import InputError
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.importers import import_data
from hpc_train.importers.mesh_shots.read import read_case, read_cases

pv = pytest.importorskip("pyvista", reason="needs the extra `vtk`")

MU = "viscosity=0.1"


def convert(source, format_name="vtk", **options):
    if not isinstance(source, str):
        mesh, source = source, "a.vtp" if isinstance(source, pv.PolyData) else "a.vtu"
        mesh.save(source)
    shutil.rmtree("out", ignore_errors=True)
    import_data(Path(source), Path("out"), format_name, **options)
    return read_mesh_shot(min(Path("out").rglob("*.h5")), drawing=True)


def ring(depths=(0.0,), radius=1.0):
    """Round a cylinder of that radius."""
    r, angle, z = np.meshgrid(
        radius * np.geomspace(1, 6, 25), np.linspace(0, 2 * np.pi, 65), depths, indexing="ij"
    )
    mesh = pv.StructuredGrid(r * np.cos(angle), r * np.sin(angle), z)
    return mesh.cast_to_unstructured_grid().clean(tolerance=1e-9, produce_merge_map=False)


def flow_at(points, radius=1.0):
    """p = -x pushes with the body's area, and the velocity has a slope of 1 at the wall."""
    x, y = points[:, 0], points[:, 1]
    u = np.round(np.hypot(x, y) - radius, 12)
    return {"U": np.column_stack([u, 0 * u, 0 * u]), "p": -x}


def with_flow(mesh, on="point"):
    places = mesh.points if on == "point" else mesh.cell_centers().points
    getattr(mesh, f"{on}_data").update(flow_at(np.asarray(places)))
    return mesh


def assert_cylinder(shot, depth=1.0, tolerance=0.01):
    wall, loads = shot.wall, shot.loads()
    assert wall.areas.sum() == pytest.approx(2 * np.pi * depth, rel=1e-3)
    assert (wall.normals[:, :2] * wall.centres[:, :2]).sum(axis=1).min() > 0.99
    assert loads["force_x_pressure"] == pytest.approx(np.pi * depth, rel=tolerance)
    # The stress is mu times the velocity's part along the wall, whose mean square is a half.
    assert loads["force_x_friction"] == pytest.approx(0.1 * np.pi * depth, rel=5 * tolerance)


def table(path, columns, separator=","):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, "%.12g", separator, header=separator.join(columns), comments="")
    return path


def ring_table(path, depths=(0.0,), radius=1.0, **more):
    points = np.random.default_rng(0).permutation(np.asarray(ring(depths, radius).points))
    flow, dim = flow_at(points, radius), 3 if depths[1:] else 2
    columns = dict(zip("xyz"[:dim], points.T, strict=False))
    columns |= dict(zip("uvw"[:dim], flow["U"].T, strict=False))
    return table(path, columns | {"p": flow["p"]} | more)


@pytest.mark.parametrize("depths", [(0.0,), (0.0, 0.1), (0.0, 1.0, 2.0)])
@pytest.mark.parametrize("on", ["point", "cell"])
def test_a_volume_keeps_its_points_and_gets_wall_loads(depths, on, capsys):
    mesh, dim = with_flow(ring(depths), on), 3 if depths[2:] else 2
    walls = {"walls": "inner"} if on == "cell" else {}
    shot = convert(mesh, reference=MU, **walls)
    assert shot.dim == dim and "derived from the velocity" in capsys.readouterr().out
    assert_cylinder(shot, 2 if dim == 3 else 1, 0.01 if on == "point" else 0.05)
    places = np.asarray(mesh.points if on == "point" else mesh.cell_centers().points)
    places = places[places[:, 2] == 0] if (on, dim) == ("point", 2) else places
    np.testing.assert_allclose(shot.points, places[:, :dim], atol=1e-9)
    np.testing.assert_allclose(shot.value("p"), -places[:, 0], atol=1e-9)
    if dim == 2:
        centres = shot.cells.mean(shot.cells.nodes)
        np.testing.assert_allclose(centres, mesh.cell_centers().points[:, :2], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "factor"), [("tau", 1), ("WallShear", -1), ("Skin_Friction_Coefficient", 1 / 4)]
)
def test_a_written_shear_is_the_stress_on_the_wall(name, factor):
    mesh = with_flow(ring())
    mesh[name] = np.where(mesh["U"][:, :1] == 0, [0.05 * factor, 0, 0], 0)
    shot = convert(mesh, reference="speed=2,density=2")
    assert shot.value("tau_x") == pytest.approx(0.05)
    assert set(shot.point_fields) == {"u", "v", "p"}


def test_a_missing_or_doubtful_shear_is_announced(capsys):
    shot = convert(with_flow(ring()))
    assert "force_x" not in shot.loads() and "--reference viscosity=" in capsys.readouterr().out
    convert(with_flow(ring()), reference="viscosity=1e-6")
    assert "derived shear stress is too low" in capsys.readouterr().out


def test_a_closed_surface_faces_outward_whatever_its_order():
    ball = pv.Sphere(radius=1, theta_resolution=40, phi_resolution=40)
    faces = ball.regular_faces.copy()
    faces[::3] = faces[::3, ::-1]
    two = pv.PolyData.from_regular_faces(ball.points, faces).merge(
        ball.flip_faces().translate((3, 0, 0))
    )
    two["pressure"] = -two.points[:, 0]
    shot = convert(two)
    assert shot.points.shape == (0, 3) and set(shot.face_fields) == {"p_wall"}
    assert shot.loads()["force_x_pressure"] == pytest.approx(2 * ball.volume, rel=1e-5)
    inside = convert(two, fluid_side="negative")
    np.testing.assert_allclose(inside.wall.normals, -shot.wall.normals, atol=1e-12)
    two.save("two.stl")
    shape = read_case(Path("two.stl"), with_fields=False).shot
    np.testing.assert_allclose(shape.wall.normals, shot.wall.normals, atol=1e-5)
    with pytest.raises(InputError, match="no field"):
        convert("two.stl")


def test_an_unsolved_mesh_keeps_what_a_writer_needs():
    ring((0.0, 0.1)).save("mesh.vtu")
    for on_cells in (True, False):
        case = read_case(Path("mesh.vtu"), with_fields=False, on_cells=on_cells)
        mesh = case.build_mesh()
        places = mesh.cell_centers().points if on_cells else mesh.points[case.source_points]
        np.testing.assert_allclose(case.shot.points, places[:, case.axes], atol=1e-9)
        assert len(case.shot.wall) == 64


def test_immersed_solids_need_a_grid():
    mesh = with_flow(ring())
    mesh["solid"] = (mesh.points[:, 0] > 4).astype(int)
    mesh["U"][mesh["solid"] == 1] = 0
    with pytest.raises(InputError, match=r"solid marks solids .* --grid"):
        convert(mesh)


def test_a_cgns_file():
    def node(parent, name, label, value=None):
        group = parent.create_group(name, track_order=True)
        if isinstance(value, str):
            value = np.frombuffer(value.encode(), "i1")
        kind = "MT" if value is None else {"i1": "C1", "i4": "I4", "f4": "R4", "f8": "R8"}
        if value is not None:
            group[" data"], kind = value, kind[value.dtype.str[1:]]
        for key, text, size in (("name", name, 33), ("label", label, 33), ("type", kind, 3)):
            group.attrs.create(key, text, dtype=f"S{size}")
        return group

    mesh = with_flow(ring())
    quads = mesh.cell_connectivity.astype("i4") + 1
    with h5py.File("ring.cgns", "w", track_order=True) as file:
        node(file, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.array([3.4], "f4"))
        base = node(file, "Base", "CGNSBase_t", np.array([2, 2], "i4"))
        zone = node(base, "Zone", "Zone_t", np.array([[mesh.n_points], [mesh.n_cells], [0]], "i4"))
        node(zone, "ZoneType", "ZoneType_t", "Unstructured")
        grid = node(zone, "GridCoordinates", "GridCoordinates_t")
        cells = node(zone, "Cells", "Elements_t", np.array([7, 0], "i4"))
        node(cells, "ElementRange", "IndexRange_t", np.array([1, mesh.n_cells], "i4"))
        node(cells, "ElementConnectivity", "DataArray_t", quads)
        solution = node(zone, "FlowSolution", "FlowSolution_t")
        for axis, letter in enumerate("XY"):
            node(grid, f"Coordinate{letter}", "DataArray_t", np.array(mesh.points[:, axis]))
            node(solution, f"Velocity{letter}", "DataArray_t", np.array(mesh["U"][:, axis]))
        node(solution, "Pressure", "DataArray_t", np.array(mesh["p"]))
        node(solution, "ViscosityMolecular", "DataArray_t", np.full(mesh.n_points, 0.1))
    assert_cylinder(convert("."))


def test_fluents_names():
    mesh = ring()
    flow = flow_at(np.asarray(mesh.cell_centers().points))
    mesh.cell_data.update({"SV_U": flow["U"][:, 0], "SV_V": flow["U"][:, 1], "SV_P": flow["p"]})
    mesh.cell_data["SV_MU_LAM"] = np.full(mesh.n_cells, 0.1)
    assert_cylinder(convert(mesh, walls="bodies"), tolerance=0.05)


@pytest.mark.parametrize("depths", [(0.0,), (0.0, 0.1, 0.2, 0.3)])
def test_a_table_gets_faces_between_its_rows_at_rest(depths):
    shot = convert(ring_table("a.csv", depths), "points", reference=MU)
    assert_cylinder(shot, depths[-1] or 1)
    rows = np.loadtxt("a.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(shot.points, rows[:, : shot.dim])
    np.testing.assert_array_equal(shot.value("p"), rows[:, -1])


def test_the_sides_of_a_thin_trailing_edge_stay_apart():
    radius, angle = np.meshgrid(np.geomspace(1, 3, 20), (np.arange(60) + 0.3) * np.pi / 30)
    circle = (1.1 * radius * np.exp(1j * angle) - 0.1).ravel()
    place, u = circle + 1 / circle, radius.ravel() - 1  # Joukowski's airfoil ends in a cusp.
    shot = convert(table("a.csv", {"x": place.real, "y": place.imag, "u": u, "v": u}), "points")
    faces = shot.wall.polygons
    joins_sides = faces.mean(faces.nodes[:, 1] > 0) == 0.5
    assert (abs(shot.wall.centres[joins_sides, 0]) > 1.95).all()  # At the nose and the tip.


def test_a_cloud_of_points_in_a_vtk_file():
    assert_cylinder(convert(with_flow(pv.PolyData(ring().points)), reference=MU))


def test_a_channels_openings_are_no_walls_and_a_column_marks_a_lid(capsys):
    x, y = (own.ravel() for own in np.meshgrid(np.linspace(0, 4, 21), np.linspace(0, 1, 11)))
    x += 0.05 * np.sin(np.pi * y) * (1 - x / 2)  # The openings curve inward.
    columns = {"x": x, "y": y, "u": y, "v": 0 * y}
    shot = convert(table("a.txt", columns, " "), "points", reference=MU)
    assert shot.wall.areas.sum() == pytest.approx(4) and shot.value("tau_x") == pytest.approx(0.1)
    shot = convert(table("a.csv", columns | {"wall": (y == 0) | (y == 1)}), "points", reference=MU)
    assert shot.wall.areas.sum() == pytest.approx(8)
    assert shot.value("tau_x") == pytest.approx(0.1 * shot.wall.normals[:, 1])
    assert yaml.safe_load(Path("out/dataset.yaml").read_text())["no_slip"] is False


def test_a_table_of_a_wall_alone():
    angle = np.linspace(2 * np.pi, 0, 65)
    outline = {"x": np.cos(angle), "y": np.round(np.sin(angle), 12), "p": -np.cos(angle)}
    outline |= {"tau_x": 0.05 + 0 * angle, "tau_y": 0 * angle, "wall": 1 + 0 * angle}
    assert_cylinder(convert(table("a.csv", outline), "points"))
    order = np.random.default_rng(0).permutation(64)
    shuffled = {name: values[order] for name, values in outline.items()}
    with pytest.raises(InputError, match="do not go round one body in order"):
        convert(table("a.csv", shuffled), "points")
    shuffled |= {"normal_x": shuffled["x"], "normal_y": shuffled["y"], "area": [np.pi / 32] * 64}
    assert_cylinder(convert(table("a.csv", shuffled), "points"))


@pytest.mark.parametrize(
    ("header", "change"),
    [
        ('"Points:0","Points:1","U:0","U:1","p"', str),
        ("x-coordinate, y-coordinate, x-velocity, y-velocity, pressure", str),
        ("Run 7\n\nX [m];Y [m];U [m/s];V [m/s];P [Pa]", lambda s: s.translate({44: 59, 46: 44})),
        ("# x y u v p", lambda text: text.replace(",", "  ").replace("\n", "\r\n")),
    ],
)
def test_tables_as_programs_save_them(header, change):
    plain = convert(ring_table("a.csv"), "points")
    Path("a.csv").write_text(f"{header}\n" + change(Path("a.csv").read_text().partition("\n")[2]))
    shot = convert("a.csv", "points")
    np.testing.assert_array_equal(shot.points, plain.points)
    assert all((shot.value(name) == plain.value(name)).all() for name in ("u", "p", "p_wall"))


@pytest.mark.parametrize("row", ["1,2,3", "1,2,3,4,nan", "1,2,3,4,five", "#DIV/0!,2,3,4,5"])
def test_a_bad_row_is_named(row):
    lines = Path(ring_table("a.csv")).read_text().splitlines()
    Path("a.csv").write_text("\n".join([*lines[:900], row, *lines[900:]]))
    with pytest.raises(InputError, match=r"a\.csv: line 901 has"):
        convert("a.csv", "points")


def test_a_result_under_any_name_is_no_input_and_references_come_from_the_table():
    Path("in").mkdir()
    rows = ["case,Re,size,q"]
    for radius in (1, 2, 3):
        ring_table(f"in/r{radius}.csv", radius=radius)
        rows.append(f"r{radius},10,{radius},{np.pi * radius**2}")
    Path("in/cases.csv").write_text("\n".join(rows))
    options = {"parameters": "in/cases.csv", "reference": "viscosity=1/Re,speed=1,area=size"}
    with pytest.raises(InputError, match="the column q equals force_x_pressure in every case"):
        convert("in", "points", **options)
    assert_cylinder(convert("in", "points", inputs="Re", **options))
    assert [case.shot.reference.area for case in read_cases(Path("in"), **options)] == [1, 2, 3]
    with pytest.raises(InputError, match="Did you mean 'Re'"):
        convert("in", "points", parameters="in/cases.csv", reference="viscosity=1/Rey")
    ring_table("in/r3.csv", (0.0, 0.1, 0.2))
    with pytest.raises(InputError, match=r"r3\.csv: it has .* in 3-D, but"):
        convert("in", "points", **options)
