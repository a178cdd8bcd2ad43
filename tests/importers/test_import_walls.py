"""Which boundaries of a mesh become walls, and what an import says of what it loses."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import command

from hpc_train import InputError
from hpc_train.importers import import_data

pv = pytest.importorskip("pyvista", reason="needs the extra `vtk`")

UNIT = np.linspace(0, 1, 17)
NEAR = {"grid": "32", "bounds": "-2.5:2.5,-2.5:2.5"}


def sheet(x=2 * UNIT, y=UNIT, z=(0.0,)):
    return pv.RectilinearGrid(x, y, np.array(z)).cast_to_unstructured_grid()


def put(mesh, on="point", **fields):
    """Each field is a function of x and y. `U` gives the velocity along x, or a pair."""
    x, y, _ = np.asarray(mesh.points if on == "point" else mesh.cell_centers().points, float).T
    for name, function in fields.items():
        values = function(x, y)
        if name in ("U", "Momentum"):
            u, v = values if isinstance(values, tuple) else (values, 0 * x)
            values = np.column_stack([u, v, 0 * x])
        getattr(mesh, f"{on}_data")[name] = values
    return mesh


def channel(x, y):
    return 4 * y * (1 - y)


def cylinder(radius=0.5):
    r, angle = np.meshgrid(np.geomspace(radius, 8, 30), np.linspace(0, 2 * np.pi, 65))
    mesh = pv.StructuredGrid(r * np.cos(angle), r * np.sin(angle), 0 * r)
    mesh = mesh.cast_to_unstructured_grid().clean(tolerance=1e-9)
    return put(mesh, U=lambda x, y: 1 - radius / np.hypot(x, y), p=lambda x, y: -x)


def convert(source, grid="16", **options):
    if not isinstance(source, str):
        source.save("a.vtu")
        source = "a.vtu"
    shutil.rmtree("out", ignore_errors=True)
    import_data(Path(source), Path("out"), "vtk", grid=grid, **options)
    return xr.load_dataset(min(Path("out").glob("*.h5")))


def assert_close(found, expected, tolerance=1e-6):
    assert abs(found - expected).max() < tolerance


def to_channel_walls(shot):
    return np.minimum(shot.y, 1 - shot.y)


@pytest.mark.parametrize("turn", [0, 20])
def test_the_ragged_edge_of_a_crop_is_no_wall(turn):
    mesh = cylinder().rotate_z(turn, transform_all_input_vectors=True)
    shot = convert(mesh.extract_cells(abs(mesh.cell_centers().points).max(axis=1) < 3), **NEAR)
    assert_close(shot.SDF, np.hypot(shot.x, shot.y) - 0.5, 1e-3)


@pytest.mark.parametrize("depths", [(0.0,), (0.0, 0.1)])
def test_the_slip_stretch_before_a_plate_is_no_wall(depths, capsys):
    mesh = sheet(np.r_[-1, -0.6, -0.2, np.linspace(0, 2, 41)], z=depths)
    shot = convert(put(mesh, U=lambda x, y: np.where(x < 0, 1, np.tanh(8 * y))), "48x16")
    assert_close(shot.SDF, np.hypot(np.minimum(shot.x, 0), shot.y))
    assert "A wall, since the fluid is at rest on it: part of ymin." in capsys.readouterr().out


def test_a_thin_trailing_edge_is_part_of_the_body():
    radius, angle = np.meshgrid(np.geomspace(1, 20, 20), np.linspace(0, 2 * np.pi, 65))
    circle = 1.0001 * radius * np.exp(1j * angle) - 0.0001
    z = circle + 1 / circle  # Joukowski's map gives a plate from -2 to 2, 0.0005 thick.
    mesh = pv.StructuredGrid(z.real, z.imag, 0 * radius)
    mesh["U"] = np.outer(1 - 1 / radius.ravel("F"), [1, 0, 0])
    shot = convert(mesh.cast_to_unstructured_grid(), bounds="-3:3,-1:1")
    assert_close(shot.SDF, np.hypot(np.maximum(abs(shot.x) - 2, 0), shot.y), 1e-3)


def test_a_corner_with_the_inlets_velocity_does_not_shorten_a_wall():
    shot = convert(put(sheet(), U=lambda x, y: np.where(x == 0, 1, channel(x, y))))
    assert_close(shot.SDF, to_channel_walls(shot))


def test_a_far_field_in_still_fluid_is_not_at_rest():
    shot = convert(put(sheet(), U=lambda x, y: y * np.exp(-16 * y)), walls="resting")
    assert_close(shot.SDF, shot.y)


@pytest.mark.parametrize("names", [None, ("X-Momentum", "Y-Momentum"), ("rho_u", "rho_v")])
def test_momentum_and_density_give_the_velocity(names):
    mesh = put(sheet(), Density=lambda x, y: 1 + x, Momentum=lambda x, y: (1 + x) * channel(x, y))
    if names:
        mesh.point_data.update(dict(zip(names, mesh.point_data.pop("Momentum").T, strict=False)))
    shot = convert(mesh)
    assert_close(shot.SDF, to_channel_walls(shot))
    assert_close(shot.u, channel(shot.x, shot.y), 5e-3)


def test_a_vector_of_unknown_name_is_not_ignored():
    mesh = put(sheet(), U=channel)
    mesh.rename_array("U", "UMean")
    with pytest.raises(InputError, match="--rename UMean=U"):
        convert(mesh)


def test_a_fluid_at_rest_cannot_show_the_walls():
    shot = convert(put(sheet(), U=lambda x, y: 0 * x, p=lambda x, y: -y))
    assert "at rest everywhere" in shot.import_warning


def test_the_lid_of_a_cavity_is_a_wall():
    def lid(x, y):
        return np.where(y == 1, 1, np.sin(np.pi * x) ** 2 * y * (3 * y - 2))

    shot = convert(put(sheet(UNIT), U=lid))
    assert_close(shot.SDF, np.minimum(to_channel_walls(shot), np.minimum(shot.x, 1 - shot.x)))


@pytest.mark.parametrize(
    ("on", "velocity", "advice"),
    [
        ("point", lambda x, y: y, "from `--walls ymin` to `--walls ymin,ymax`"),
        ("cell", channel, "from `--walls none` to `--walls ymin,ymax`"),
        ("cell", lambda x, y: (y * (1 - y)) ** (1 / 7), "`--walls ymin,ymax`"),
        ("point", lambda x, y: 0.01 + channel(x, y), "`--walls ymin,ymax`"),
    ],
    ids=["moving wall", "cell data", "wall function", "weak no-slip"],
)
def test_an_unclear_side_is_refused_until_it_is_named(on, velocity, advice):
    mesh = put(sheet(), on, U=velocity)
    with pytest.raises(InputError, match=advice):
        convert(mesh)
    shot = convert(mesh, walls="ymin,ymax")
    assert_close(shot.SDF, to_channel_walls(shot))
    if on == "cell":  # The grid is the mesh, so nothing is smoothed.
        assert_close(shot.u, velocity(shot.x, shot.y))


def test_an_inviscid_bump_needs_a_surface_file_or_the_option():
    def height(x):
        return 0.1 * np.sin(np.pi * np.clip(x - 0.5, 0, 1)) ** 2

    mesh = sheet(np.linspace(0, 2, 41))
    floor = np.flatnonzero(mesh.points[:, 1] == 0)
    mesh.points[:, 1] += height(mesh.points[:, 0]) * (1 - mesh.points[:, 1])
    put(mesh, U=lambda x, y: (1 + 0 * x, (height(x + 0.01) - height(x - 0.01)) / 0.02 * (1 - y)))
    with pytest.raises(InputError, match="the fluid slides along a bump"):
        convert(mesh)
    Path("case").mkdir()
    mesh.save("case/flow.vtu")
    pv.lines_from_points(mesh.points[floor]).save("case/surface_flow.vtp")
    shot = convert("case")
    assert_close(shot.SDF[:, 0], shot.y)
    assert shot.SDF[0, 8] < 0


def test_a_patchs_type_wins_over_its_name():
    mesh = put(sheet(), U=lambda x, y: np.tanh(9 * y))
    edges = {
        name: pv.lines_from_points(mesh.points[mesh.points[:, 1] == y])
        for name, y in (("lowerWall", 0), ("upperWall", 1))
    }
    Path("case/constant/polyMesh").mkdir(parents=True)
    Path("case/VTK").mkdir()
    pv.MultiBlock({"internal": mesh, **edges}).save("case/VTK/a.vtm")
    shot = convert("case")
    assert_close(shot.SDF, to_channel_walls(shot))
    Path("case/constant/polyMesh/boundary").write_text("( upperWall { type patch; } )")
    shot = convert("case")
    assert_close(shot.SDF, shot.y)


def disc(on="point", filling=0.0, **marks):
    """A disc of radius 0.25 on a uniform grid, with an absolute pressure around it."""
    mesh = pv.ImageData(dimensions=(33, 33, 1), spacing=[1 / 16] * 3, origin=(-1, -1, 0))

    def gap(x, y):
        return np.hypot(x, y) - 0.25

    return put(
        mesh.cast_to_unstructured_grid(),
        on,
        U=lambda x, y: np.where(gap(x, y) > 0, np.tanh(4 * gap(x, y)), filling),
        p=lambda x, y: np.where(gap(x, y) > 0, 101325 - x, filling),
        **{name: lambda x, y, mark=mark: mark(gap(x, y)) for name, mark in marks.items()},
    )


@pytest.mark.parametrize(
    ("on", "filling", "marks"),
    [
        ("point", 0, {"mask": lambda gap: (gap > 0).astype("i4")}),
        ("point", 0, {"mask": lambda gap: (gap <= 0).astype("u1")}),
        ("point", 0, {"solid": lambda gap: (gap <= 0).astype("f4")}),
        ("point", np.nan, {"vtkValidPointMask": lambda gap: (gap > 0).astype("i1")}),
        ("cell", 0, {"obstacle": lambda gap: (gap <= 0).astype("i4")}),
        ("point", 0, {"sdf": lambda gap: -gap}),
    ],
)
def test_an_array_marks_the_solids(on, filling, marks):
    shot = convert(disc(on, filling, **marks), "40")
    assert_close(shot.SDF, np.hypot(shot.x, shot.y) - 0.25, 0.045)
    assert_close(shot.p, (101325 - shot.x) * (shot.SDF > 0), 0.07)
    assert set(shot.data_vars) == {"SDF", "u", "v", "p"}


def test_a_solid_that_no_known_array_marks_is_not_passed_over():
    mesh = disc(flag=lambda gap: np.where(gap > 0, 1, 4))
    with pytest.raises(InputError, match=r"at rest where flag is 4.*--rename flag=solid"):
        convert(mesh)
    assert convert(mesh, rename="flag=solid").SDF[8, 8] < 0
    assert "The velocity is 0 at places within the mesh" in convert(disc()).import_warning


def test_a_distance_is_not_reversed_on_weak_evidence():
    mesh = disc(sdf=lambda gap: gap)
    put(mesh, T=lambda x, y: np.where(np.hypot(x, y) < 0.25, 300 + x, 300.0))
    del mesh.point_data["U"]
    assert convert(mesh).SDF[0, 0] > 0
    put(mesh, U=lambda x, y: np.where(np.hypot(x, y) < 0.25, 1 + y, 0.05 + 0.04 * x))
    with pytest.raises(InputError, match="--fluid_side"):
        convert(mesh, walls="none")
    assert convert(mesh, walls="none", fluid_side="positive").SDF[0, 0] > 0
    assert convert(mesh, walls="none", fluid_side="negative").SDF[0, 0] < 0


def test_a_faint_pressure_survives_resampling():
    shot = convert(put(sheet(), U=channel, p=lambda x, y: 101325 + 1e-3 * x))
    assert_close(shot.p, 101325 + 1e-3 * shot.x, 1e-8)


def test_fields_of_the_walls_are_left_out(capsys):
    mesh = put(sheet(), U=channel, friction=lambda x, y: (y == 0) * x, source=lambda x, y: 0 * x)
    shot = convert(put(mesh, "cell", yPlus=lambda x, y: 0 * x))
    assert set(shot.data_vars) == {"SDF", "u", "v", "source"}
    assert "on the boundary only, and are left out: friction, yPlus." in capsys.readouterr().out


def test_a_lost_body_is_reported_by_import_and_check(capsys):
    cylinder(0.1).save("a.vtu")
    command("import", "a.vtu", "d", "--format", "vtk", "--grid", "16", "--bounds", "-4:4,-4:4")
    assert "covers no cell of the grid" in capsys.readouterr().out
    command("check", "d")
    output = capsys.readouterr().out
    assert "covers no cell of the grid" in output and "Every shot is sound" not in output
    assert "import_warning" not in convert("a.vtu", "64", bounds="-0.4:0.4,-0.4:0.4").attrs
    assert "No body is within" in convert("a.vtu", bounds="1:2,1:2").import_warning


def test_the_error_of_resampling_is_measured():
    mesh = put(sheet(np.linspace(0, 2, 257)), U=channel, p=lambda x, y: 1e5 + np.sin(8 * np.pi * x))
    # The 16 cells' centres are the wave's crests and troughs, and a triangle wave joins them.
    triangle_error = np.sqrt(1 + 2 / 3 - 16 / np.pi**2)
    coarse = convert(mesh)
    assert coarse.resampling_error == pytest.approx(triangle_error, rel=0.05)
    assert "Resampling changes p by 21% of its variation" in coarse.import_warning
    assert "import_warning" not in convert(mesh, "128x16").attrs


def test_plot():
    put(sheet(), U=channel).save("a.vtu")
    arguments = ("import", "a.vtu", "d", "--format", "vtk", "--grid", "16", "--plot")
    with pytest.raises(InputError, match="--plot"):
        command(*arguments, "d.jpg")
    assert not Path("d").exists()
    command(*arguments, "d.png")
    assert Path("d.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["symmetric_airfoil", "inlet_vane"])
def test_a_body_is_a_wall_although_its_name_suggests_an_opening(name):
    mesh = cylinder()
    edges = mesh.extract_feature_edges(feature_edges=False, manifold_edges=False)
    body = edges.extract_cells(np.linalg.norm(edges.cell_centers().points, axis=1) < 1)
    pv.MultiBlock({"internal": mesh, name: body}).save("a.vtm")
    shot = convert("a.vtm", **NEAR)
    assert_close(shot.SDF, np.hypot(shot.x, shot.y) - 0.5, 1e-3)


def test_several_masks_add_up():
    mesh = disc(solid=lambda gap: 1 * (gap <= 0))
    left = mesh.points[:, 0] < 0
    mesh["obstacle"], mesh["solid"] = mesh["solid"] * left, mesh["solid"] * ~left
    shot = convert(mesh, "40")
    assert_close(shot.SDF, np.hypot(shot.x, shot.y) - 0.25, 0.045)


def test_an_array_that_misses_the_solid_is_not_passed_over(capsys):
    convert(disc(sdf=lambda gap: gap))
    assert "The velocity is 0" not in capsys.readouterr().out
    convert(disc(sdf=lambda gap: abs(gap) + 1e-9))
    assert "The velocity is 0 at places within the mesh" in capsys.readouterr().out
    with pytest.raises(InputError, match="mask holds several labels"):
        convert(disc(mask=lambda gap: 1 + (gap < 0) + (gap < -0.1)))


def test_flows_with_other_names_for_their_fields_are_not_merged():
    Path("flows").mkdir()
    mesh = put(sheet(), U=channel)
    mesh.save("flows/coarse.vtu")
    mesh.rename_array("U", "Velocity")
    mesh.save("flows/fine.vtu")
    assert import_data(Path("flows"), Path("out"), "vtk", grid="16") == 2
