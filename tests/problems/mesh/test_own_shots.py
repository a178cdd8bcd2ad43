"""Mesh shots that users write themselves, with the slips that they make."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from mesh_flows import ball_flow, mesh_set, surface_only
from support import command, infer, train

from hpc_train import InputError, load_predictions
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.geometry.loads import Reference
from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.model import ENCODING
from hpc_train.problems.mesh.wall_signs import reversed_signs
from hpc_train.training.checkpoint import load_checkpoint

BRIEF = {"run_dir": "run", "max_steps": 2, "sample_points": 24, "model_args": "width=8,depth=1"}


@pytest.fixture
def trained(tmp_path):
    def encoding(change, dim=2, **options):
        train(data_dir=mesh_set(tmp_path / "data", (3, 1, 1), dim, change), **BRIEF | options)
        return load_checkpoint(tmp_path / "run").read(ENCODING, Encoding)

    return encoding


def adding(place, **makers):
    def change(shot):
        new = {name: make(shot) for name, make in makers.items()}
        return replace(shot, **{place: getattr(shot, place) | new})

    return change


def first_axis(shot):
    return shot.points[:, 0]


def flipped(shot):
    return replace(shot, wall=replace(shot.wall, normals=-shot.wall.normals))


def reversed_shear(shot):
    return replace(
        shot, face_fields={k: -v if "tau" in k else v for k, v in shot.face_fields.items()}
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (flipped, {}, "normals point away from its points"),
        (adding("parameters", answer=lambda s: s.loads()["Cd"]), {}, "answer equals Cd"),
        (adding("point_fields", u_hat=first_axis), {}, "--rename u_hat=NEW"),
        (adding("point_fields", force_x=first_axis), {}, "force_x is taken"),
        (adding("point_fields", tau_z=first_axis), {}, "one value per wall face"),
        (adding("parameters", sample=lambda s: 1), {}, "sample is taken"),
        (adding("results"), {"inputs": "p", "targets": "Nu"}, "p is a field at the points"),
        (adding("results"), {"stages": "grow"}, "always runs whole"),
        (adding("results"), {"stages": [{"depth": 2}]}, "always runs whole"),
    ],
)
def test_what_would_go_wrong_later_is_refused_before_training(trained, change, options, message):
    with pytest.raises(InputError, match=message):
        trained(change, **options)


def test_a_result_is_an_input_only_on_request(trained, capsys):
    change = adding("parameters", Cd=lambda shot: shot.loads()["Cd"])
    assert trained(change).layout.inputs.scalars == ("speed",)
    assert "no inputs: Cd." in capsys.readouterr().out
    command("check", "data", "--inputs", "speed,Cd")
    assert "Inputs: the geometry, speed, Cd." in capsys.readouterr().out


@pytest.mark.parametrize("dim", [2, 3])
def test_signs(dim):
    shot = ball_flow(faces=100, dim=dim)
    assert reversed_signs(shot) == (False, False)
    assert reversed_signs(flipped(shot)) == (True, False)
    assert reversed_signs(reversed_shear(shot)) == (False, True)
    inside = replace(shot, points=0.9 * shot.wall.centres, point_fields={})
    assert reversed_signs(inside).normals and not reversed_signs(flipped(inside)).normals
    thin = replace(inside, points=np.concatenate([inside.points, 1.1 * shot.wall.centres]))
    assert not reversed_signs(thin).normals and not reversed_signs(flipped(thin)).normals
    towed = adding("face_fields", u_wall=lambda s: np.full(len(s.wall), 2.0))(reversed_shear(shot))
    assert not reversed_signs(towed).shear


def test_check_warns_of_reversed_shear(tmp_path, capsys):
    command("check", mesh_set(tmp_path / "data", (2, 1, 1), change=reversed_shear))
    said = capsys.readouterr().out
    assert "in 4 shots" in said and "minus OpenFOAM's" in said and "is sound" not in said


def test_a_parameter_that_varies_only_by_rounding_is_ignored_aloud(trained, capsys):
    values = iter([0.1, float(np.float32(0.1)), 0.1, 0.1, 0.2])
    assert trained(adding("parameters", nu=lambda _: next(values))).parameters.varied == [0]
    assert "nu is 0.1 in all training shots" in capsys.readouterr().out
    assert infer("run")["rel_error_test"] < 2
    assert "It differs in 1 other shots" in capsys.readouterr().out


def test_coefficients_are_scored_though_the_first_shot_lacks_reference_values(trained):
    blank = [Reference()]
    trained(lambda shot: replace(shot, reference=blank.pop()) if blank else shot)
    assert np.isfinite(infer("run")["Cd_error_test"])


def test_a_stated_wall_velocity_is_no_target_and_turns_no_slip_off(trained):
    found = trained(adding("face_fields", u_wall=lambda shot: 0.1 * shot.wall.normals[:, 1]))
    assert found.boundary_layer is None and "u_wall" not in found.layout.targets.all


def test_nodes_just_off_the_faces_keep_no_slip(trained):
    def with_nodes(shot):
        nodes = np.tile(1.001 * shot.wall.centres, (2, 1))
        fields = {k: np.append(v, np.zeros(len(nodes))) for k, v in shot.point_fields.items()}
        return replace(shot, points=np.concatenate([shot.points, nodes]), point_fields=fields)

    found = trained(with_nodes)
    assert found.boundary_layer and found.lengths.first_cell > 0.01


def test_rounding_on_a_flat_plate_is_not_scaled_up(trained):
    def plate(shot):
        count, noise = len(shot.wall), 1e-12 * shot.wall.normals[:, 0]
        centres = np.stack([(np.arange(count) + 0.5) / count, noise], 1)
        wall = Wall(centres, np.stack([noise, np.ones(count)], 1), np.full(count, 1 / count))
        return replace(surface_only(shot), wall=wall)

    assert min(trained(plate).feature_deviations) > 1e-6


def test_quantities_of_one_name_are_scored_apart(trained):
    trained(adding("point_fields", tau=first_axis))
    infer("run")
    found = load_predictions("run")
    assert found.rel_error_tau.item() != found.rel_error_tau_x_tau_y.item()


def test_gaps_in_a_field_that_is_not_used_do_no_harm(trained):
    gaps = adding("point_fields", y_plus=lambda shot: np.nan * first_axis(shot))
    assert trained(gaps, targets="u,v").layout.inputs.scalars == ("speed",)


def test_a_slice_with_its_own_dimensions_and_directions(tmp_path):
    write_mesh_shot(tmp_path / "ours.nc", ball_flow(layers=1), {})
    own = xr.load_dataset(tmp_path / "ours.nc").rename_dims(point="cell")
    own = own.assign(z=0.5, Re=("one", [20.0])).assign_attrs(reference_drag_direction=[3, 4])
    own.to_netcdf("shot.nc")
    shot = read_mesh_shot(tmp_path / "shot.nc", ["u", "p_wall"])
    assert (shot.dim, [*shot.point_fields], shot.parameters["Re"]) == (2, ["u"], 20)
    assert shot.reference.drag_direction == (0.6, 0.8, 0)
    own.assign(p_wall=("node", np.zeros(25))).to_netcdf("nodes.nc")
    with pytest.raises(InputError, match=r"p_wall has the shape \(25,\)"):
        read_mesh_shot(tmp_path / "nodes.nc")


def test_changed_normals_stop_a_resume(trained, tmp_path):
    trained(surface_only)
    path = tmp_path / "data" / "train" / "case00.nc"
    write_mesh_shot(path, flipped(read_mesh_shot(path)), {})
    with pytest.raises(InputError, match="1 changed: train/case00"):
        train(data_dir=tmp_path / "data", **BRIEF | {"max_steps": 4})
