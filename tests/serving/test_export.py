import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from stirred_weights import rewrite_weights, stir
from support import (
    cli,
    command,
    infer,
    job_file,
    plain_fields,
    plain_set,
    run,
    status,
    train,
    write_h5,
)

from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.status import best_weights
from hpc_train.runs.trained import load_run
from hpc_train.serving.export import TOLERANCE, difference
from hpc_train.serving.export import formats as export_formats
from hpc_train.studies.study import Study
from hpc_train.util import extras
from hpc_train.util.errors import InputError, RunError

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
slow = pytest.mark.slow

OWN = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, in_channels, out_channels, quirk=""):
        super().__init__()
        self.mix, self.quirk = nn.Conv2d(in_channels, out_channels, 3, padding=1), quirk

    def forward(self, inputs):
        outputs = self.mix(inputs)
        if self.quirk == "branch" and outputs.mean() > 0:
            return -outputs
        if self.quirk == "loop":
            return torch.stack([outputs[n] for n in range(len(outputs))])
        if self.quirk == "large batch" and outputs.shape[0] > 8:
            return -outputs
        if self.quirk == "noise":
            return outputs + 1e-3 * torch.rand_like(outputs)
        if self.quirk == "rare":
            return outputs + torch.special.bessel_j0(outputs.detach())
        return outputs
"""
# It has the files' readers and nothing of this package.
ALONE = """
import json, sys
sys.modules["hpc_train"] = sys.modules["own_net"] = None
import numpy as np, onnxruntime
given = np.load("given.npy")
session = onnxruntime.InferenceSession("m.onnx")
np.save("onnx.npy", session.run(None, {"inputs": given}))
found = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
assert "torch" not in sys.modules
sys.modules["onnx"] = sys.modules["onnxscript"] = None
import torch
extra = {"metadata.json": ""}
outputs = torch.export.load("m.pt2", extra_files=extra).module()(torch.from_numpy(given))
np.save("pt2.npy", [o.numpy() for o in (outputs if isinstance(outputs, tuple) else [outputs])])
assert json.loads(extra["metadata.json"]) == found
json.dump(found, open("metadata.json", "w"))
"""
CPU = torch.device("cpu")


def run_alone(given):
    np.save("given.npy", given)
    run(sys.executable, "-c", ALONE)
    return np.load("onnx.npy"), np.load("pt2.npy"), json.loads(Path("metadata.json").read_text())


def stacked(file, names):
    return np.stack([file[name].values for name in names], 1)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    (folder / "own_net.py").write_text(OWN)
    for n in range(10):
        fields = plain_fields(n, (9, 14)) | {"Re": np.full((9, 14), 50.0 + 10 * n)}
        write_h5(folder / "data" / f"shot{n}.h5", fields)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


def own_run(home, folder="run", quirk="", **options):
    own = {"model_name": "own_net:Net", "model_args": {"quirk": quirk}, "max_steps": 2}
    train(**{"data_dir": home / "data", "run_dir": folder} | own | options)
    return folder


def assert_exports(suffixes, grid, **options):
    train(data_dir=plain_set(Path("data"), 4, grid), run_dir="run", max_steps=1, **options)
    torch.manual_seed(0)
    rewrite_weights("run", stir)
    given = torch.tensor(np.stack([plain_fields(n, grid)["SDF"][None] for n in range(10, 27)]))
    with torch.no_grad():
        expected = load_run(Path("run"), None, CPU).surrogate(given)
    fluid = (given > 0).all(0)[0]
    assert expected[..., fluid].std(0).max() > 10 * TOLERANCE  # The inputs matter.
    for suffix in suffixes:
        command("export", "run", "--out", path := Path(f"m{suffix}"))
        predict = export_formats.FORMATS[suffix].read(path)
        for count in (1, 2, 17):  # From 16 on, torch picks other kernels for convolutions.
            torch.testing.assert_close(
                predict(given[:count])[0], expected[:count], rtol=0, atol=1e-4
            )
        assert b"hpc_train/" not in path.read_bytes()
    onnx.checker.check_model("m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    assert [(v.name, v.shape) for v in (*session.get_inputs(), *session.get_outputs())] == [
        ("inputs", ["batch", 1, *grid]),
        ("prediction", ["batch", 2, *grid]),
    ]
    shutil.rmtree("run")  # The published networks fill a disk.


def test_amr_net_in_chunks_on_an_odd_grid():
    assert_exports([".onnx"], (33, 35), chunk_memory=1e-9)


@slow
@pytest.mark.parametrize(
    ("name", "preset", "grid", "padding_mode"),
    [
        ("AMR_Net", "fast", (65, 70), "reflect"),
        ("AMR_Net", "fast", (32, 33, 35), "replicate"),
        ("Pix2PixHD", "fast", (33, 47), "replicate"),
        ("Pix2PixHD", "fast", (9, 12, 10), "zeros"),
        ("UNet", "fast", (21, 34), "replicate"),
        ("UNet", "fast", (9, 12, 17), "reflect"),
        ("Patched_UNet", "fast", (33, 47), "zeros"),
        ("Patched_UNet", "fast", (32, 33, 35), "replicate"),
        ("AMR_Net", "paper", (33, 47), "reflect"),
        ("Pix2PixHD", "paper", (33, 47), "replicate"),
        ("UNet", "paper", (21, 35), "reflect"),
        ("UNet", "paper", (9, 12, 17), "zeros"),
        ("Patched_UNet", "paper", (33, 47), "zeros"),
    ],
    ids=lambda value: "x".join(map(str, value)) if isinstance(value, tuple) else value,
)
def test_each_network(name, preset, grid, padding_mode):
    options = {"model_name": name, "preset": preset, "padding_mode": padding_mode}
    assert_exports([".onnx", ".pt2"], grid, chunk_memory=1e-4, dropout=0.1, **options)


@slow
@pytest.mark.parametrize(
    ("name", "preset", "grid", "periodic"),
    [
        ("AMR_Net", "fast", (33, 36), "x,y"),
        ("UNet", "fast", (9, 12, 17), "x,z"),
        ("UNet", "paper", (21, 35), "x"),
        ("Spectral", "fast", (33, 38), "x"),
        ("Spectral", "fast", (9, 12, 17), "y,z"),
    ],
)
def test_periodic_axes(name, preset, grid, periodic):
    options = {"model_name": name, "preset": preset, "periodic": periodic}
    assert_exports([".onnx", ".pt2"], grid, chunk_memory=1e-4, padding_mode="replicate", **options)


def test_the_files_equal_infer_without_this_package_or_the_data(home, capfd):
    shutil.copytree(home / "data", "data")
    infer(own_run(home, data_dir="data", inputs="Re"))  # The SDF is given for the mask alone.
    file = xr.load_dataset(next(Path("run").rglob("predictions_validation*")))
    shutil.rmtree("data")
    capfd.readouterr()
    for name in ("m.onnx", "m.pt2"):
        command("export", "run", "--out", name)
    said = capfd.readouterr()
    assert not said.err and len(said.out.splitlines()) == 6
    assert "maps Re, SDF to u, v on 9 x 14 cells" in said.out
    reynolds = [50.0 + 10 * int(Path(str(shot)).stem[-1]) for shot in file.shot.values]
    given = stacked(file, ["SDF", "SDF"])
    given[:, 0] = np.reshape(reynolds, (-1, 1, 1))
    *outputs, metadata = run_alone(given)
    for (prediction,) in outputs:
        np.testing.assert_allclose(prediction, stacked(file, ["u_hat", "v_hat"]), atol=1e-5)
        assert (solid := given[:, 1] <= 0).any() and not prediction[:, 0][solid].any()
    assert (metadata["input_fields"], metadata["output_fields"]) == (["Re", "SDF"], ["u", "v"])
    assert (metadata["format_version"], metadata["grid"]) == (1, [9, 14])
    assert 50 <= metadata["input_ranges"]["Re"][0] < metadata["input_ranges"]["Re"][1] <= 140
    assert metadata["sdf_scale"] == 1
    assert metadata["units"]["u"] == file.u_hat.units
    for axis, first, step in zip(*map(metadata.get, ("axes", "origin", "spacing")), strict=True):
        np.testing.assert_allclose(file[axis], first + step * np.arange(file.sizes[axis]))


def test_a_set_without_a_distance_and_a_chosen_epoch(home):
    for n in range(6):
        fields = plain_fields(n)
        write_h5(Path(f"data/{n}.h5"), {"k": fields["v"], "p": 1e5 + fields["u"]})
    own_run(home, data_dir="data", inputs="k", targets="p", max_steps=None, n_epochs=2)
    command("export", "run", "--out", "new/M.ONNX", "--load_nth_state_file", 0)
    session = onnxruntime.InferenceSession("new/M.ONNX")
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["masked"] == "false" and json.loads(metadata["models"])[0]["epoch"] == 0
    given = fields["v"][None, None]
    expected = load_run(Path("run"), 0, CPU).surrogate(torch.tensor(given)).detach()
    np.testing.assert_allclose(session.run(None, {"inputs": given})[0], expected, atol=0.02, rtol=0)


def test_an_ensemble_gives_its_mean_and_calibrated_deviation(home):
    members = [own_run(home, Path(f"study/member_{n}"), seed=n) for n in range(3)]
    trained = [load_run(member, None, CPU) for member in members]
    weights = {member.name: best_weights(status(member)) for member in members}
    Ensemble(weights, {"v": 0.5, "u": 3.0}).write(Path("study"))
    given = torch.tensor(plain_fields(20, (9, 14))["SDF"])[None, None]
    each = torch.stack([t.surrogate(given).detach() for t in trained])
    expected = [each.mean(0), each.std(0) * torch.tensor([3.0, 0.5]).view(2, 1, 1)]
    assert expected[1].max() > 0.01
    for suffix, kind in export_formats.FORMATS.items():
        command("export", "study", "--out", f"m{suffix}")
        torch.testing.assert_close(kind.read(Path(f"m{suffix}"))(given), expected)
    with pytest.raises(InputError, match="For another epoch, name a member"):
        command("export", "study", "--out", "m.pt2", "--load_nth_state_file", 0)
    shutil.rmtree(members[0])
    with pytest.raises(InputError, match="member_0 is gone"):
        command("export", "study", "--out", "m.pt2")


@slow
def test_a_studys_ensemble_equals_its_prediction_files(home):
    job = job_file(home / "data", n_epochs=2)
    cli("study", "ensemble", job, "--study_dir", "study", "--members", "AMR_Net,UNet")
    for name in ("m.onnx", "m.pt2"):
        assert len(cli("export", "study", "--out", name).splitlines()) == 4
    file = xr.load_dataset(next(Path("study/inference").glob("predictions_validation*")))
    *outputs, metadata = run_alone(stacked(file, ["SDF"]))
    assert metadata["outputs"] == ["prediction", "deviation"]
    expected = [stacked(file, [f"u{kind}", f"v{kind}"]) for kind in ("_hat", "_std")]
    np.testing.assert_allclose(outputs, [expected, expected], atol=1e-4)


@pytest.mark.parametrize(
    ("quirk", "name", "error", "text"),
    [
        ("branch", "m.onnx", InputError, "own_net:Net cannot be traced.*data-dependent"),
        ("loop", "m.pt2", InputError, "own_net:Net cannot be traced.*batch"),
        ("large batch", "m.onnx", InputError, "own_net:Net cannot be traced.*batch"),
        ("rare", "m.onnx", InputError, r"cannot be written as \.onnx.*\.pt2.*bessel"),
        ("noise", "m.pt2", RunError, "differs from the run by .* was not written"),
    ],
)
def test_a_failure_is_one_line_and_keeps_the_old_file(home, capfd, quirk, name, error, text):
    own_run(home, quirk=quirk)
    Path("out").mkdir()
    (out := Path("out", name)).write_text("old")
    capfd.readouterr()
    with pytest.raises(error, match=text) as caught:
        command("export", "run", "--out", out)
    said = capfd.readouterr()
    assert "\n" not in str(caught.value) and not said.err and len(said.out.splitlines()) == 1
    assert list(out.parent.iterdir()) == [out] and out.read_text() == "old"


def test_the_check_reads_the_written_file(home, monkeypatch):
    kind = export_formats.FORMATS[".onnx"]

    def write_wrongly(program, inputs, metadata, path):
        kind.write(program, inputs, metadata, path)
        model = onnx.load_from_string(path.read_bytes())
        bias = next(t for t in model.graph.initializer if t.name.endswith("bias"))
        bias.raw_data = (onnx.numpy_helper.to_array(bias) + np.float32(3e-4)).tobytes()
        path.write_bytes(model.SerializeToString())

    monkeypatch.setitem(export_formats.FORMATS, ".onnx", replace(kind, write=write_wrongly))
    with pytest.raises(RunError, match=r"differs from the run by 3\.0e-04"):
        command("export", own_run(home), "--out", "out/m.onnx")
    assert not list(Path("out").iterdir())


def test_the_difference_sees_small_fields_bad_values_and_deviations():
    good = torch.ones(1, 2, 3, 3) * torch.tensor([1e5, 1e-6]).view(2, 1, 1)

    def named(mean, deviation):
        pairs = (("p", "u"), mean), (("p_std", "u_std"), deviation)
        return {n: own for names, both in pairs for n, own in zip(names, both[0], strict=False)}

    def measure(*found):
        return difference(named(*found), named(good, good), {"p": 1, "u": 1e-6}, {"p": 1, "u": 1})

    assert measure(good.nextafter(2 * good), good) == 0
    for bad in (good + 1e-9, good * (1 + 1e-5), good * torch.nan, good[:, :1]):
        assert measure(bad, good) > TOLERANCE and measure(good, bad) > TOLERANCE


def test_the_checks_inputs_are_like_the_data(home):
    plan = load_run(Path(own_run(home, inputs="SDF,Re")), None, CPU).plan_export()
    distance, reynolds = plan.example(3).values()
    assert all(0 < (own <= 0).float().mean() < 0.3 for own in distance)
    assert 50 <= reynolds.min() < reynolds.max() <= 140 and not distance[0].equal(distance[1])


def test_refusals(home, monkeypatch):
    def refused(text, out, folder="run"):
        with pytest.raises(InputError, match=text):
            command("export", folder, "--out", out)
        assert not Path(out).is_file()

    own_run(home)
    refused(r"must end in \.onnx or \.pt2", "m.pt")
    refused("is a folder", "run")
    refused("does not exist", "m.pt2", "absent")
    refused("Cannot create the folder", "run/status.json/m.pt2")
    Study(Path(), "cv", 2, {}).write()
    refused("holds a cv study. Name one of its members", "m.pt2", ".")
    Study(Path(), "ensemble", 2, {}).write()
    refused("no calibrated ensemble yet", "m.pt2", ".")
    monkeypatch.setattr(export_formats, "MAX_ONNX_BYTES", 100)
    refused(r"an ONNX file holds at most .* Export to a \.pt2", "m.onnx")
    monkeypatch.setattr(extras, "util", type("Bare", (), {"find_spec": lambda name: None}))
    refused(r"pip install '\.\[onnx\]'", "m.onnx")
    command("export", "run", "--out", "fine.pt2")
    rewrite_weights("run", lambda weight: weight.fill_(torch.nan))
    refused("not finite", "m.pt2")


@slow
@pytest.mark.parametrize("name", ["m.onnx", "m.pt2"])
def test_a_full_disk_gives_one_message_and_no_file(home, name):
    words = ["export", Path(own_run(home)).absolute(), "--out", Path("out", name).absolute()]
    small = {"under": ["prlimit", "--fsize=1000"], "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    said = cli(*words, cwd=home, status=1, **small).splitlines()
    assert len(said) == 2 and "Cannot write" in said[1] and not list(Path("out").iterdir())
