"""What the release wrote still opens and gives its figures, and what it offered is still there."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from release.surface import broken_promises, public_surface
from support import ENVIRONMENT, command, read_all, status, table

import hpc_train

HERE = Path(__file__).parent
RUNS = ("revision1", "revision2", "revision3", "staged")
EXPECTED = np.load(HERE / "v1/expected.npz")
SURFACE = json.loads((HERE / "v1/surface.json").read_text())


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(HERE / "v1/stored.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def _stored_files(unpacked, tmp_path, monkeypatch):
    shutil.copytree(unpacked, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", f"{ENVIRONMENT['PYTHONPATH']}:{HERE}")
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])


def data_of(run):
    return "packed" if run == "staged" else "data"


def assert_as_released(name, values, tolerance=1e-5):
    expected = EXPECTED[name]
    np.testing.assert_allclose(values, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_no_public_name_argument_or_flag_is_gone():
    assert broken_promises(SURFACE, public_surface()) == []


def test_a_broken_promise_is_noticed(monkeypatch):
    from hpc_train.cli.training import infer
    from hpc_train.runfiles import predictions

    monkeypatch.setattr(infer, "params", [p for p in infer.params if p.name != "all_levels"])
    monkeypatch.delattr(hpc_train.Timer, "elapsed_ms")
    monkeypatch.setattr(predictions, "load_predictions", lambda run, split, *, epoch=None: None)
    assert broken_promises(SURFACE, public_surface()) == [
        "hpc-train infer lost: --all-levels",
        "hpc-train infer lost: --all_levels",
        "hpc_train.Timer lost: elapsed_ms",
        "hpc_train.Timer.elapsed_ms() is gone",
        "hpc_train.load_predictions() lost: split = 'test'",
        "hpc_train.load_predictions() now has: required split",
    ]


@pytest.mark.parametrize("run", RUNS)
def test_a_half_done_run_resumes_to_the_figures_of_the_release(run):
    assert status(Path(run))["state"] == "stopped"
    places = ("--run_dir", run, "--data_dir", data_of(run), "--ranks", 1)
    command("train", f"{run}/config.yaml", *places, "--device", "cpu")
    assert status(Path(run))["state"] == "finished"
    history = hpc_train.load_results(run).sel(rank=0)
    for name in ("rel_l2_train", "rel_l2_validation", "learning_rate", "step"):
        assert_as_released(f"{run}.{name}", history[name].values, 2e-4)


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_scores_as_it_did(run):
    command("infer", run, "--data_dir", data_of(run), "--out_dir", f"{run}/inference")
    assert_as_released(f"{run}.test_errors", hpc_train.load_predictions(run)["rel_l2"].values)


@pytest.mark.parametrize("run", [*RUNS, "study"])
def test_a_stored_model_predicts_as_it_did(run):
    surrogate = hpc_train.load_surrogate(run)
    assert (surrogate.inputs, surrogate.targets, surrogate.grid) == (("SDF",), ("u", "v"), (16, 16))
    assert surrogate.sdf_scale == pytest.approx(1) and set(surrogate.coordinates) == {"x", "y"}
    fields = surrogate(EXPECTED["SDF"])
    assert set(fields) == ({"u", "v", "u_std", "v_std"} if run == "study" else {"u", "v"})
    for name, field in fields.items():
        assert_as_released(f"{run}.{name}", field)


@pytest.mark.parametrize(
    "run", ["revision1", *(pytest.param(r, marks=pytest.mark.slow) for r in (*RUNS[1:], "study"))]
)
def test_a_stored_model_is_exported(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    command("export", run, "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (fields,) = session.run(["prediction"], {"inputs": EXPECTED["SDF"][:, None]})
    assert_as_released(f"{run}.u", fields[:, 0], 1e-4)
    assert_as_released(f"{run}.v", fields[:, 1], 1e-4)


def test_stored_predictions_and_results_open_whole():
    predictions = hpc_train.load_predictions("revision3")  # From the files of two ranks.
    assert_as_released("revision3.test_errors", predictions["rel_l2"].values)
    assert_as_released("revision3.u", predictions["u_hat"].values[:1])
    history = hpc_train.load_results("revision3")
    assert dict(history.sizes) == {"rank": 2, "epochs": 1}
    assert history["rel_l2_validation"][1, 0] == EXPECTED["revision3.rel_l2_validation"][0]


@pytest.mark.parametrize("sources", [["revision3"], ["study"], RUNS])
def test_stored_files_are_reported(sources):
    command("report", *sources, "--out", "page.html")
    page = Path("page.html").read_text()
    assert "<img" in page and all(name in page for name in sources)
    if sources == ["revision3"]:
        assert f"{EXPECTED['revision3.test_errors'].mean():.1%}" in page


def test_a_stored_study_keeps_its_members_and_gains_one():
    before = Path("study/member_000/status.json").read_bytes()
    command("study", "ensemble", "--study_dir", "study", "--data_dir", "data", "--members", 3)
    assert Path("study/member_000/status.json").read_bytes() == before
    assert [row["state"] for row in table("study/summary.csv")[:3]] == ["finished"] * 3
    errors = hpc_train.load_predictions("study")["rel_l2"].values
    assert_as_released("study.test_errors", errors, 2e-4)


def test_a_packed_set_holds_the_shots_of_its_source():
    def checksums(folder):
        return sorted(b"".join(np.asarray(s[k]).tobytes() for k in sorted(s)) for s in folder)

    packed = read_all("packed")
    assert len(packed) == 10 and checksums(packed) == checksums(read_all("data"))
