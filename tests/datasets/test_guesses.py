"""What a file or the user states of a grid wins over a guess, and what is decided is shown."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from support import command, plain_fields, plain_set, read_all, surveyed, write_h5

from hpc_train import InputError
from hpc_train.datasets.detect_layout import geometries, survey
from hpc_train.datasets.fluid_side import warn_of_guessed_side
from hpc_train.datasets.reader import read_shot
from hpc_train.runs.options import parse_options

SQUARE, OBLONG = (16, 16), (16, 24)


def make(folder, change, count=3, grid=SQUARE):
    for number in range(count):
        write_h5(folder / f"shot{number}.h5", change(plain_fields(number, grid)))
    return folder


def without(fields, *names):
    return {name: values for name, values in fields.items() if name not in names}


def heated(fields):
    """Level in nearly all of the fluid, and varied in the body."""
    sdf = fields["SDF"]
    return fields | {"T": np.where(sdf > 0, 300 + 40 * np.exp(-abs(sdf) / 0.01), 340 - 30 * sdf)}


def assert_true_fluid(samples, grid=SQUARE):
    assert samples
    for number, sample in enumerate(samples):
        np.testing.assert_array_equal(sample["fluid0"][0], plain_fields(number, grid)["SDF"] > 0)


def checked(capsys, *arguments):
    command("check", *arguments)
    return capsys.readouterr().out


@pytest.mark.parametrize("dropped", [(), ("u", "v")])
def test_a_level_temperature_does_not_reverse_the_distance(tmp_path, dropped):
    make(tmp_path, lambda f: without(heated(f), *dropped))
    assert_true_fluid(read_all(tmp_path, targets="T"))


def test_the_velocity_proves_a_reversed_distance_though_it_is_no_target(tmp_path, capsys):
    make(tmp_path, lambda f: heated(f) | {"SDF": -f["SDF"]})
    assert_true_fluid(read_all(tmp_path, targets="T"))
    assert "Walls: the fluid is where SDF is negative." in checked(capsys, tmp_path)


@pytest.mark.parametrize(
    ("change", "targets"),
    [
        (lambda f: {"SDF": -f["SDF"], "p": f["u"]}, "p"),
        (lambda f: f | {"SDF": -f["SDF"], "u": f["u"] + 0.3 * f["SDF"].clip(None, 0)}, "u"),
        (lambda f: without(f, "SDF") | {"fluid": f["SDF"] <= 0}, "u,v"),
    ],
    ids=["a scalar alone", "a slow side", "a misnamed mask"],
)
def test_a_contradiction_without_proof_names_the_option(tmp_path, change, targets):
    make(tmp_path, change)
    with pytest.raises(InputError, match=r"shot0\.h5: the fluid should be .* --fluid_side"):
        surveyed(tmp_path, targets=targets)
    assert_true_fluid(read_all(tmp_path, targets=targets, fluid_side="negative"))


def test_a_later_shot_that_contradicts_its_set_is_refused(tmp_path):
    make(tmp_path, lambda f: {"SDF": f["SDF"], "p": f["u"]}, count=6)
    write_h5(tmp_path / "shot6.h5", {"SDF": -plain_fields(6)["SDF"], "p": plain_fields(6)["u"]})
    with pytest.raises(InputError, match=r"shot6\.h5: the fluid should be"):
        read_all(tmp_path, targets="p")


@pytest.mark.parametrize(
    ("name", "attributes", "rename"),
    [
        ("solid", {}, None),
        ("geometry/isSolid", {}, None),
        ("body", {}, "body=solid"),
        ("solid", {}, "solid=SDF"),
        ("mask", {"fluid_side": "negative"}, None),
        ("mask", {"flag_values": [0, 1], "flag_meanings": "fluid solid"}, None),
        ("mask", {"flag_values": [1, 0], "flag_meanings": "solid air"}, None),
    ],
)
def test_a_mask_states_its_side(tmp_path, name, attributes, rename):
    make(tmp_path, lambda f: {"T": heated(f)["T"], name: (f["SDF"] <= 0).astype("u1")})
    for path in tmp_path.iterdir():
        with h5py.File(path, "a") as file:
            file[name].attrs.update(attributes)
    assert_true_fluid(read_all(tmp_path, targets="T", rename=rename))


def test_a_mask_gives_solids_where_the_distance_is_no_input(tmp_path, capsys):
    make(tmp_path, lambda f: without(f, "SDF") | {"solid": f["SDF"] <= 0, "Re": f["u"].sum()})
    assert_true_fluid(read_all(tmp_path, inputs="Re"))
    assert not surveyed(tmp_path, inputs="solid").layout.masked
    assert "solid marks at least" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["solid", "blockage"])
def test_a_mask_beside_the_distance_is_named_if_it_marks_more(tmp_path, capsys, name):
    make(tmp_path / "same", lambda f: f | {name: f["SDF"] <= 0})
    assert checked(capsys, tmp_path / "same").endswith("Every shot is sound.\n")

    def with_wall(fields):
        solid = (fields["SDF"] <= 0) | (np.arange(16)[:, None] < 2)
        return fields | {n: fields[n] * ~solid for n in "uv"} | {name: solid}

    said = checked(capsys, make(tmp_path / "more", with_wall))
    assert f"{name} marks at least 32 cells as solid" in said
    assert "Every shot is sound" not in said
    assert not read_all(tmp_path / "more", rename=f"{name}=SDF")[0]["fluid0"][0, :2].any()


def test_shots_to_predict_follow_the_same_rule(tmp_path, capsys):
    def predicted(folder, run):
        layout, shots = geometries(folder, run)
        return [read_shot(shot, layout) for shot in shots]

    warm = make(tmp_path / "warm", lambda f: without(heated(f), "u", "v"))
    assert_true_fluid(predicted(warm, surveyed(warm, targets="T").layout))
    bare = make(tmp_path / "bare", lambda f: {"SDF": f["SDF"]})
    masks = make(tmp_path / "masks", lambda f: without(f, "SDF") | {"solid": f["SDF"] <= 0})
    assert_true_fluid(predicted(bare, surveyed(masks).layout))
    assert "Warning" not in capsys.readouterr().out

    run = surveyed(make(tmp_path / "negative", lambda f: f | {"SDF": -f["SDF"]})).layout
    assert_true_fluid(predicted(plain_set(tmp_path / "usual"), run))
    assert_true_fluid(predicted(make(tmp_path / "like", lambda f: {"SDF": -f["SDF"]}), run))
    assert "where SDF is negative, as in the run's data" in capsys.readouterr().out
    (bare / "dataset.yaml").write_text("fluid_side: positive\n")
    assert_true_fluid(predicted(bare, run))
    bent = dict(zip("ab", lines(SQUARE), strict=True))
    predicted(make(tmp_path / "bent", lambda f: f | bent), run)
    assert "b is not evenly spaced" in capsys.readouterr().out


def lines(grid, bend=np.sinh):
    return np.linspace(-2, 2, grid[1]), bend(np.linspace(-2, 2, grid[0]))


NAMES = [("x_centers", "y_centers"), ("x", "z"), ("grid_x", "grid_y"), ("xs", "ys"), ("XX", "YY")]


@pytest.mark.parametrize("names", [*NAMES, ("along", "across"), ("a/x1", "a/x2")])
@pytest.mark.parametrize("grid", [SQUARE, OBLONG])
@pytest.mark.parametrize("form", ["lines", "faces", "mesh grids"])
def test_a_stretched_grid_is_refused_under_any_name(tmp_path, capsys, names, grid, form):
    def arrays(bend):
        found = lines(np.add(grid, form == "faces"), bend)
        return dict(zip(names, np.meshgrid(*found) if form == "mesh grids" else found, strict=True))

    make(tmp_path / "bent", lambda f: f | arrays(np.sinh), 1, grid)
    with pytest.raises(InputError, match=f"{names[1]} is not evenly spaced.* stretched"):
        surveyed(tmp_path / "bent")
    assert_true_fluid(
        read_all(make(tmp_path / "even", lambda f: f | arrays(np.positive), 1, grid)), grid
    )
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "arrays",
    [
        {"y_m": (("y",), lines(OBLONG)[1])},
        {"lon": (("x",), lines(OBLONG)[0]), "height": (("y",), lines(OBLONG)[1])},
        {"points": (("y", "x", "n"), np.stack(np.meshgrid(*lines(OBLONG)), -1))},
        {"dy": (("y",), np.geomspace(1, 3, 16))},
        {"h": (("y",), lines(OBLONG)[1], {"axis": "Y"})},
    ],
)
def test_a_stretched_grid_behind_dimensions_that_count_cells(tmp_path, arrays):
    fields = {name: (("y", "x"), values) for name, values in plain_fields(0, OBLONG).items()}
    xr.Dataset(fields | arrays, {"x": range(24), "y": range(16)}).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(InputError, match="stretched"):
        surveyed(tmp_path)


def test_a_lone_rising_array_is_doubted_until_it_is_renamed(tmp_path, capsys):
    make(tmp_path, lambda f: f | {"eta": lines(SQUARE)[1], "x_pos": np.cos(np.arange(16))})
    said = checked(capsys, tmp_path)
    assert said.count("eta rises or falls unevenly") == 1
    assert "Every shot is sound" not in said
    assert "Warning" not in checked(capsys, tmp_path, "--rename", "eta=unused")
    with pytest.raises(InputError, match="stretched"):
        surveyed(tmp_path, rename="eta=y")


def test_profiles_and_parameters_are_no_coordinates(tmp_path, capsys):
    x, y = lines(SQUARE, np.positive)
    profiles = {"x_centers": x, "y_centers": y, "inlet_x": np.tanh(y), "T_inlet": np.exp(y)}
    assert_true_fluid(read_all(make(tmp_path / "profiles", lambda f: f | profiles)))
    make(tmp_path / "flame", lambda f: f | {"Yf": np.exp(x) + 0.01 * f["u"], "Zm": f["v"]})
    assert_true_fluid(read_all(tmp_path / "flame", targets="Yf"))
    many = {name: np.stack([plain_fields(n)[name] for n in range(9)]) for name in ("SDF", "u", "v")}
    sweep = {"x_center": np.geomspace(1, 2, 9), "Re": np.geomspace(1, 99, 9)}
    write_h5(tmp_path / "many" / "all.h5", many | sweep)
    assert_true_fluid(read_all(tmp_path / "many", dim=2))
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize("names", NAMES)
def test_such_coordinates_orient_the_fields_and_size_the_cells(tmp_path, capsys, names):
    coordinates = dict(zip(names, (np.arange(24) / 2, -np.arange(16) / 4), strict=True))
    make(tmp_path, lambda f: {n: v[::-1].T for n, v in f.items()} | coordinates, grid=OBLONG)
    assert_true_fluid(read_all(tmp_path), OBLONG)
    said = checked(capsys, tmp_path)
    assert "Axes: stored as (x, y); y descends, and is reversed; cells of 0.25 x 0.5." in said


def released(folder, targets, **changes):
    """The layout that the first release stored, for a set on the same grid."""
    layout = surveyed(plain_set(folder, 1)).layout
    return replace(layout, targets=targets, walls="", reading_revision=1, **changes)


def read_by(run, folder, **settings):
    options = parse_options({"data_dir": folder, "inputs": run.inputs, "targets": run.targets})
    found = survey(options, trained=run, **settings)
    return [read_shot(shot, found.layout) for shot in sorted(found.all_shots, key=str)]


def test_a_stored_run_keeps_a_reversed_distance_and_is_told(tmp_path, capsys):
    run = released(tmp_path / "any", ("T",), fluid_side=-1)
    warm = make(tmp_path / "warm", heated)
    np.testing.assert_array_equal(read_by(run, warm)[0]["given"][0], -plain_fields(0)["SDF"])
    assert "learnt the inside of the solids" in capsys.readouterr().out
    assert_true_fluid(read_by(run, warm, is_other_data=True))
    assert "learnt the inside of the solids" in capsys.readouterr().out
    warn_of_guessed_side(run, {"share": {"mean": 0.95}})
    assert "learnt the inside of the solids" in capsys.readouterr().out

    right = make(tmp_path / "right", lambda f: {"SDF": -f["SDF"], "T": f["u"]})
    assert_true_fluid(read_by(run, right))
    assert_true_fluid(read_by(run, right, is_other_data=True))
    warn_of_guessed_side(run, {"share": {"mean": 0.05}})
    assert "Warning" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("bend", "words"), [(np.sinh, "stretched"), (np.negative, "exchanged or reversed")]
)
def test_a_stored_run_keeps_its_axes_and_is_told(tmp_path, capsys, bend, words):
    coordinates = dict(zip(("xs", "ys"), lines(SQUARE, bend), strict=True))
    folder = make(tmp_path / "set", lambda f: f | coordinates)
    assert_true_fluid(read_by(released(tmp_path / "any", ("u", "v")), folder))
    assert words in capsys.readouterr().out


def test_options_without_effect_are_named(tmp_path, capsys):
    def said(folder, **options):
        surveyed(tmp_path / folder, **options)
        return capsys.readouterr().out

    make(tmp_path / "split" / "train", lambda f: {"a": f["SDF"], "Ux": f["u"], "v": f["v"]})
    base = {"inputs": "a", "rename": "ux=u"}
    assert not said("split", **base)
    assert not said("split", validation_ratio=0.1, test_ratio=0.1, **base)  # As config.yaml has.
    assert not said("split/train", validation_ratio=0.3, **base)
    assert "validation_ratio has no effect" in said("split", validation_ratio=0.1, **base)
    assert "test_ratio has no effect" in said("split", validation_ratio=0.1, test_ratio=0, **base)
    assert "fluid_side has no effect" in said("split", fluid_side="negative", **base)
    assert "rename Uy=v has no effect" in said("split", inputs="a", rename="Ux=u,Uy=v")


@pytest.mark.parametrize(
    ("change", "words", "is_sound"),
    [
        (lambda f: f | {"SDF": f["SDF"] + 0.4}, "has an SDF and no solid cell", False),
        (lambda f: f | {"SDF": 1 + np.indices(SQUARE)[0] + f["u"][0, 0]}, "3 of the 3 shots", True),
        (lambda f: f | {"v": 5 * (f["SDF"] > 0)}, "The target v is constant", False),
        (lambda f: f | {"Re": 7}, "the input Re is the same in all shots", True),
    ],
)
def test_check_names_what_teaches_nothing(tmp_path, capsys, change, words, is_sound):
    make(tmp_path, lambda f: {"Re": f["u"].sum()} | change(f))
    said = checked(capsys, tmp_path, "--inputs", "SDF,Re")
    assert words in said
    assert ("Every shot is sound" in said) == is_sound


def test_check_tells_a_shot_at_rest_from_a_set_without_flow(tmp_path, capsys):
    rest = dict.fromkeys("uv", np.zeros(SQUARE))
    with pytest.raises(InputError, match="holds no flow"):
        command("check", make(tmp_path, lambda f: f | rest))
    with h5py.File(write_h5(tmp_path / "shot3.h5", plain_fields(3)), "a") as file:
        file.attrs["import_warning"] = "The body covers no cell."
    said = checked(capsys, tmp_path)
    assert ".h5 has targets that are zero everywhere (such shots: 3)" in said
    assert "shot3.h5: The body covers no cell (such shots: 1)." in said


@pytest.mark.parametrize(("grid", "panels"), [(OBLONG, 2), ((8, 10, 12), 6)])
def test_the_picture_shows_solids_and_a_faint_variation(tmp_path, monkeypatch, grid, panels):
    drawn, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (drawn.append(f), save(f, *a, **k)))
    name = r"$\p_{$"  # Broken as mathtext.
    make(
        tmp_path / name,
        lambda f: {"SDF": f["SDF"], name: 1e5 + 1e-3 * f["u"].astype(float)},
        2,
        grid,
    )
    picture = tmp_path / "new" / "set.png"
    command("check", tmp_path / name, "--targets", name, "--dim", len(grid), "--plot", picture)
    assert picture.read_bytes().startswith(b"\x89PNG")
    title = name.replace("$", r"\$")
    images = [axes.images[0] for axes in drawn[0].axes if axes.get_title("left") == title]
    assert len(images) == panels
    fields = plain_fields(0, grid)
    sdf, u = (fields[n][(4,) * (len(grid) - 2)] for n in ("SDF", "u"))
    image = next(one for one in images if np.array_equal(one.get_array().mask, sdf <= 0))
    np.testing.assert_allclose(image.get_array().compressed() - 1e5, 1e-3 * u[sdf > 0], atol=1e-8)
    assert np.ptp(image.get_clim()) < 1e-3
    assert "the fluid is where SDF is positive" in drawn[0].texts[0].get_text()


def test_a_bad_picture_name_is_refused_before_any_reading(tmp_path):
    with pytest.raises(InputError, match=r"ends in \.png"):
        command("check", tmp_path / "absent", "--plot", tmp_path / "shot0.h5")
