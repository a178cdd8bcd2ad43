"""Training on meshes, and what a trained run answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr
from mesh_flows import ball_flow, mesh_set, surface_only, without_wall
from support import command, infer, train, weights

from hpc_train import InputError, load_predictions, load_results
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.model import MeshModel
from hpc_train.problems.mesh.prediction import in_physical_units, loads_of, predict_scaled
from hpc_train.runs.options import parse_options
from hpc_train.training.checkpoint import load_checkpoint

QUICK = {"run_dir": "run", "max_steps": 150, "sample_points": 48, "model_args": "width=24,depth=2"}


def predicted(run, shot):
    saved = load_checkpoint(run)
    model = MeshModel.of_run(saved, parse_options(saved.options)).eval()
    model.load_state_dict(saved.weights)
    values = in_physical_units(predict_scaled(model, shot), model.encoding)
    return values | loads_of(shot, values)


def one_sample(found, index):
    ends = {axis: found[f"{axis}_count"].values.cumsum() for axis in ("point", "face")}
    rows = {a: slice(ends[a][index - 1] if index else 0, ends[a][index]) for a in ends}
    return found.isel(sample=index, **rows)


def test_the_scores_and_forces_of_a_prediction_file_follow_from_its_fields(balls, ball_run):
    found = load_predictions(ball_run, "validation")
    assert found.point_count.sample_dimension == "point" and len(set(found.face_count.values)) > 1
    for index, name in enumerate(found.shot.values):
        own, source = one_sample(found, index), xr.load_dataset(balls / "val" / f"{name}.nc")
        for field in ("x", "u", "p_wall", "area"):
            np.testing.assert_allclose(own[field], source[field], atol=1e-6)
        error = np.hypot(own.u_hat - own.u, own.v_hat - own.v)
        velocity = np.linalg.norm(error) / np.linalg.norm(np.hypot(own.u, own.v))
        pressure = np.sqrt(np.mean((own.p_wall_hat - own.p_wall) ** 2)) / own.p_wall.std()
        drag = ((own.tau_x_hat - own.p_wall_hat * own.normal_x) * own.area).sum()
        np.testing.assert_allclose(
            [own.rel_error_velocity, own.rel_error_p_wall, own.force_x_hat],
            [velocity, pressure, drag],
            rtol=1e-4,
        )
        np.testing.assert_allclose(own.Cd_error, abs(own.Cd_hat / own.Cd - 1), atol=1e-6)
        np.testing.assert_allclose(own.Cl_error, abs(own.Cl_hat - own.Cl), atol=1e-6)
        radius = float(np.hypot(own.face_x, own.face_y)[0])  # The integrals are known exactly.
        np.testing.assert_allclose(own.force_x_pressure, np.pi * radius * own.speed**2)
        np.testing.assert_allclose(own.force_x_friction, np.pi * 0.1 * own.speed)
    assert found.rel_error.mean() < 0.03 and found.Cd_error.mean() < 0.01
    history = load_results(ball_run)
    assert history.samples_train == 13
    np.testing.assert_allclose(found.rel_error.mean(), history.rel_error_validation.min(), 1e-4)


def test_the_answer_depends_on_neither_the_order_nor_the_density_of_the_points(ball_run):
    shot = ball_flow(speed=1.5)
    plain, random = predicted(ball_run, shot), np.random.default_rng(0)
    points, faces = random.permutation(len(shot.points)), random.permutation(len(shot.wall))
    wall = Wall(shot.wall.centres[faces], shot.wall.normals[faces], shot.wall.areas[faces])
    shuffled = predicted(ball_run, replace(shot, points=shot.points[points], wall=wall))
    np.testing.assert_allclose(shuffled["u"], plain["u"][points], atol=1e-5)
    np.testing.assert_allclose(shuffled["p_wall"], plain["p_wall"][faces], atol=1e-5)
    fine = ball_flow(speed=1.5, faces=240, layers=80)  # It takes two chunks.
    finer = predicted(ball_run, fine)
    assert abs(finer["Cd"] / plain["Cd"] - 1) < 0.005
    assert abs(finer["u"] - fine.point_fields["u"]).mean() < 0.03


def test_the_velocity_is_exactly_zero_on_the_wall(ball_run):
    shot = ball_flow(speed=1.5)
    found = predicted(ball_run, replace(shot, points=shot.wall.centres))
    assert not found["u"].any() and not found["v"].any() and found["p"].all()


def test_a_moving_wall_is_noticed(tmp_path, capsys):
    def sliding(shot):
        return replace(shot, point_fields=shot.point_fields | {"u": 3 - shot.point_fields["u"]})

    train(data_dir=mesh_set(tmp_path / "data", change=sliding), **QUICK)
    assert "some seem to move" in capsys.readouterr().out
    shot = ball_flow(speed=1.5)
    on_wall = predicted(tmp_path / "run", replace(shot, points=shot.wall.centres))
    np.testing.assert_allclose(on_wall["u"], 3, rtol=0.15)


def in_pascal_and_millimetres(shot):
    wall = Wall(1000 * shot.wall.centres + 5e4, shot.wall.normals, 1000 * shot.wall.areas)
    return replace(
        shot,
        points=1000 * shot.points + 5e4,
        wall=wall,
        point_fields=shot.point_fields | {"p": 101325 + 1e-3 * shot.point_fields["p"]},
    )


def with_source_term(shot):
    source = np.sin(3 * shot.points[:, 0] + 40 * shot.parameters["speed"])
    return replace(shot, point_fields={"source": source, "T": 2 * source})


@pytest.mark.parametrize(
    ("made", "options", "scores"),
    [
        ({"dim": 3}, {}, ["rel_error_test_velocity", "Cd_error_test"]),
        ({"change": surface_only}, {}, ["rel_error_test_tau", "Cd_error_test"]),
        ({"change": without_wall}, {"max_steps": 400}, ["rel_error_test_p"]),
        ({"change": in_pascal_and_millimetres}, {}, ["rel_error_test_p"]),
        ({"change": with_source_term}, {"inputs": "source", "targets": "T"}, ["rel_error_test_T"]),
        ({}, {"targets": "Nu"}, ["rel_error_test_Nu"]),
        ({}, {"targets": "p_wall,Nu"}, ["rel_error_test_Nu", "Cd_pressure_error_test"]),
        (
            {},
            {"model_name": "mesh_flows:PointNet", "model_args": None},
            ["rel_error_test_velocity"],
        ),
        (
            {},
            {"model_name": "mesh_flows:GraphNet", "model_args": None},
            ["rel_error_test_velocity"],
        ),
    ],
)
def test_other_kinds_of_set_and_network_are_learnt(tmp_path, made, options, scores):
    train(data_dir=mesh_set(tmp_path / "data", **made), **QUICK | options)
    found = infer(tmp_path / "run")
    assert all(found[name] < 0.15 for name in scores), found
    trained = load_results(tmp_path / "run").rel_error_validation.min()
    np.testing.assert_allclose(found["rel_error_validation"], trained, rtol=1e-4)
    assert load_predictions(tmp_path / "run").sizes["sample"] == 2


def test_a_gauge_pressure_vanishes_with_the_flow(ball_run):
    encoding = load_checkpoint(ball_run).entries["mesh_encoding"]
    assert not any(encoding["targets"]["offsets"])


def test_pack_says_that_it_is_for_grids(balls):
    with pytest.raises(InputError, match="holds meshes"):
        command("pack", balls, "packed")


def test_streaming_gives_the_weights_of_a_set_in_memory(balls, tmp_path):
    for loading in ("memory", "stream"):
        own = {"run_dir": loading, "max_steps": 5, "loading": loading, "optimizer": "sgd"}
        train(data_dir=balls, workers=0, **QUICK | own)
    torch.testing.assert_close(weights(tmp_path / "stream"), weights(tmp_path / "memory"))


def test_init_from_keeps_the_answers_and_holds_no_trained_shot_out(ball_run, tmp_path):
    data = mesh_set(tmp_path / "data", counts=(30,))  # Its first 13 are those of `ball_run`.
    train(
        data_dir=data,
        run_dir="run",
        init_from=ball_run,
        model_args="width=32",
        max_steps=1,
        lr=1e-9,
    )
    shot = ball_flow(speed=1.5)
    before, after = (predicted(run, shot)["u"] for run in (ball_run, tmp_path / "run"))
    np.testing.assert_allclose(after, before, atol=1e-5)
    infer(tmp_path / "run")
    for split in ("validation", "test"):
        assert min(load_predictions(tmp_path / "run", split).shot.values) >= "case13"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_name": "UNet"}, "is for grids"),
        ({"mirror": "y"}, "mirror: not an option of training on meshes"),
        ({"targets": "u,pp"}, "has no pp"),
        ({"inputs": "Nu", "targets": "Nu"}, "both an input and a target"),
        ({"losses": "mae"}, "its terms are fields, wall, force"),
        ({"model_args": "widht=3"}, "Did you mean 'width'"),
        ({"model_name": "mesh_flows:WrongShape"}, r"must give a tensor of \(case, point"),
    ],
)
def test_options_that_cannot_work_are_refused(balls, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(data_dir=balls, run_dir="run", **options)
    assert not (tmp_path / "run" / "status.json").exists()


@pytest.mark.parametrize(
    ("shot", "message"),
    [
        (ball_flow(dim=3), "is 3-D"),
        (without_wall(ball_flow()), "has no p_wall"),
        (replace(ball_flow(), parameters={}), "has no speed"),
        (ball_flow(radius=0.51), "1 changed: train/case03"),
    ],
)
def test_a_shot_that_has_been_replaced_is_named(tmp_path, shot, message):
    data = mesh_set(tmp_path / "data")
    train(data_dir=data, **QUICK | {"max_steps": 1})
    write_mesh_shot(data / "train" / "case03.nc", shot, {})
    with pytest.raises(InputError, match=message):
        train(data_dir=data, **QUICK)


def test_init_from_widens_a_shape_code_that_was_measured_on_one_shape(tmp_path):
    def one_shape(shot):
        return ball_flow(speed=shot.parameters["speed"])

    small = {"max_steps": 5, "model_args": "width=8,depth=1"}
    train(data_dir=mesh_set(tmp_path / "one", (3, 1), change=one_shape), run_dir="a", **small)
    train(
        data_dir=mesh_set(tmp_path / "many", (5, 1)), run_dir="b", init_from="a", lr=1e-9, **small
    )
    bases = [load_checkpoint(tmp_path / run).entries["mesh_encoding"]["shapes"] for run in "ab"]
    assert not bases[0]["components"] and bases[1]["components"]
    before, after = (predicted(tmp_path / run, ball_flow(0.55, 1.5))["u"] for run in "ab")
    assert abs(before).max() > 1e-3
    np.testing.assert_allclose(after, before, atol=1e-6)
