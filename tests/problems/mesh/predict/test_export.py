"""Exporting a run on meshes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from mesh_flows import ball_flow, directions, mesh_set, without_wall
from support import command, train

from hpc_train import load_surrogate
from hpc_train.problems.mesh.predict import exporting
from hpc_train.util.errors import InputError, RunError


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_the_file_matches_the_surrogate_for_any_counts(ball_run, suffix):
    runtime = pytest.importorskip("onnxruntime") if suffix == "onnx" else None
    command("export", ball_run, "--out", f"a.{suffix}")
    if runtime:
        session = runtime.InferenceSession("a.onnx")
        about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
        assert [own.shape for own in session.get_inputs()] == [["point", 2], ["face", 2, 2], []]
    else:
        extra = {"metadata.json": ""}
        model = torch.export.load("a.pt2", extra_files=extra).module()
        about = json.loads(extra["metadata.json"])
    assert about["free_axes"]["p_wall_hat"] == "face"
    for points, faces in ((1, 25), (150, 90)):
        ring = 0.52 * directions(faces, 2)
        given = {
            "points": np.random.default_rng(0).uniform(0.5, 2, (points, 2)),
            "faces": np.stack([ring, np.roll(ring, -1, 0)], 1),
            "speed": np.array(1.3),
        }
        outputs = session.run(None, given) if runtime else model(*map(torch.tensor, given.values()))
        found, expected = (
            dict(zip(about["outputs"], outputs, strict=True)),
            load_surrogate(ball_run)(**given),
        )
        for name in ("u", "p", "p_wall", "tau_y", "force_x", "force_y_friction", "moment_z"):
            np.testing.assert_allclose(found[f"{name}_hat"], expected[name], atol=1e-4)


def with_all_kinds_of_input(shot):
    shot.point_fields["heat"], shot.face_fields["rough"] = (
        shot.points[:, 1],
        shot.wall.normals[:, 0],
    )
    wall = replace(shot.wall, in_forces=shot.wall.centres[:, 0] < 0)
    return replace(shot, wall=wall, reference=ball_flow().reference)


@pytest.mark.parametrize(
    ("dim", "change", "options", "mapping"),
    [
        (
            3,
            with_all_kinds_of_input,
            {"inputs": "speed,heat,rough", "targets": "u,v,w,p_wall,tau_x,tau_y,tau_z,Nu"},
            "maps points, heat, faces, rough, in_forces, speed to u, v, w, p_wall",
        ),
        (2, without_wall, {}, "maps points, speed to u, v, p on 2-D meshes"),
    ],
)
@pytest.mark.slow
def test_other_layouts_pass_the_check(dim, change, options, mapping, capsys):
    pytest.importorskip("onnxruntime")
    data = mesh_set(Path("d"), (5, 1), dim, change)
    train(data_dir=data, run_dir="run", max_steps=10, model_args="width=16,depth=1", **options)
    command("export", "run", "--out", "a.onnx")
    assert mapping in capsys.readouterr().out


def test_a_file_that_differs_from_the_predictor_is_not_kept(ball_run, monkeypatch):
    faces = exporting.faces_of
    monkeypatch.setattr(exporting, "faces_of", lambda c: (*faces(c)[:2], 1.01 * faces(c)[2]))
    with pytest.raises(RunError, match="differs from the run"):
        command("export", ball_run, "--out", "a.pt2")
    assert not Path("a.pt2").exists()


def test_an_own_network_predicts_but_is_not_exported(balls):
    train(data_dir=balls, run_dir="run", max_steps=2, model_name="mesh_flows:PointNet")
    found = load_surrogate("run", trust_code=True)(balls / "train/case00.nc")
    assert found["u"].shape == (len(found["points"]),)
    with pytest.raises(InputError, match="cannot be exported, since your own network"):
        command("export", "run", "--out", "a.pt2", "--trust_code")
