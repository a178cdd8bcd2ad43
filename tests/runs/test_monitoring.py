import json
import shutil
from base64 import b64decode
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from matplotlib.image import imread
from support import assert_same_run, events, infer, train

from hpc_train import load_results
from hpc_train.training.callbacks.events import is_sampled


def geometry_alone(path):
    with h5py.File(path, "a") as file:
        for name in [name for name in file if name[:2] in ("u_", "v_", "p_")]:
            del file[name]


def test_watching_records_the_models_values_and_changes_nothing(tiny, tmp_path, capsys):
    shutil.copy(tiny / "val" / "shot800000.h5", "new.h5")
    geometry_alone("new.h5")
    common = {"data_dir": tiny, "n_epochs": 2, "model_name": "UNet", "dropout": 0.1}
    train(**common, run_dir="plain")
    monitors = [
        {"name": "probe", "x": 0.9, "y": 0.25},
        {"name": "gradient_norm", "every": "3 steps"},
        "mass_flux",
    ]
    watching = {"inferencer": "new.h5", "figures_every": "2 epochs", "curves_every": "999 s"}
    train(**common, **watching, run_dir="run", monitors=monitors, metrics="all")
    assert_same_run(tmp_path / "run", tmp_path / "plain")

    scores = infer("run", load_nth_state_file=1)
    last = load_results("run").sel(rank=0, epochs=1)
    predicted = xr.load_dataset("run/inference/predictions_validation_rank0_001.h5").isel(sample=0)
    assert last.probe_v == pytest.approx(predicted.v_hat[8, 28].item(), rel=1e-4)
    assert last.mass_flux_out == pytest.approx(predicted.u_hat[:, -1].sum().item() / 8, rel=0.01)
    assert last.wake_error_test == pytest.approx(scores["wake_error_test"])
    assert "wake_error_train" not in last
    norms = {event["step"]: event["gradient_norm"] for event in events("run", "step")}
    watched = [event for event in events("run", "observation") if "gradient_norm" in event]
    assert [(e["step"], e["gradient_norm"]) for e in watched] == [(n, norms[n]) for n in (3, 6, 8)]

    written = sorted(Path("run/inferencer").iterdir())
    assert [path.stem[-1] for path in written] == ["4", "8"]
    np.testing.assert_allclose(xr.load_dataset(written[1]).u_hat[0], predicted.u_hat, atol=1e-5)
    figures = sorted(path.name for path in Path("run/figures").iterdir())
    assert figures == [
        f"{s}_lv2_epoch_001_step_00000008.png" for s in ("test", "train", "validation")
    ]
    assert imread("run/curves.png").std() > 0.05
    assert not Path("plain/curves.png").exists()
    assert last.seconds_figures > 0
    assert "figures " in capsys.readouterr().out.split("time spent on monitoring")[2]


def test_validation_in_mid_epoch_does_not_disturb_streaming(tiny, tmp_path):
    common = {"data_dir": tiny, "n_epochs": 2, "model_name": "toys:Normalised"}
    train(**common, run_dir="memory", validate_every="3 steps")
    train(**common, run_dir="stream", validate_every="3 steps", loading="stream", workers=1)
    assert_same_run(tmp_path / "memory", tmp_path / "stream")
    assert [event["step"] for event in events("stream", "observation")] == [3, 6, 8]


def test_validation_on_a_long_interval_still_ends_the_run():
    train(task="toys:Regression", run_dir="epochs", n_epochs=5, validate_every="2 epochs")
    scored = load_results("epochs").loss_validation.notnull().values[0]
    assert scored.tolist() == [False, True, False, True, True]
    train(task="toys:Regression", run_dir="time", time_budget=0.5, validate_every="1:00:00")
    assert len(events("time", "observation")) == 1
    assert events("time", "observation")[0]["step"] == events("time", "end")[0]["step"]


def test_no_step_is_doubled_after_a_crash(monkeypatch):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    options = {
        "task": "toys:Regression",
        "run_dir": "run",
        "n_epochs": 4,
        "hooks": "toys:Interrupt",
    }
    options |= {"checkpoint_every_epochs": 99, "validate_every": "2 epochs"}
    monkeypatch.setenv("FAIL_AT", "11")
    with pytest.raises(RuntimeError, match="interrupted"):
        train(**options, histograms_every="5 steps")
    monkeypatch.delenv("FAIL_AT")
    with Path("run/events.jsonl").open("a") as file:
        file.write('{"event": "st')
    train(**options)
    steps = {}
    for path in sorted(Path("run/tensorboard").iterdir()):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    assert steps["step/loss"] == [e["step"] for e in events("run", "step")] == list(range(1, 13))
    assert steps["loss_train"] == [e["step"] for e in events("run", "epoch")] == [3, 6, 9, 12]
    assert steps["loss_validation"] == [6, 12]
    assert steps["weights/0.bias"] == steps["gradients/0.bias"] == [5, 10, 12]
    assert steps["configuration/text_summary"] == [0, 6]
    assert "interrupted" in events("run", "failure")[0]["error"]


def test_the_step_history_grows_with_the_logarithm():
    sampled = [step for step in range(1, 100_001) if is_sampled(step)]
    assert sampled[:30] == list(range(1, 31))
    assert sum(step > 10_000 for step in sampled) == 100


@pytest.mark.slow
def test_curves_are_drawn_inline_in_a_notebook():
    import nbformat
    from nbclient import NotebookClient
    from support import ROOT

    code = (
        f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n"
        "from support import train\n"
        "train(task='toys:Regression', n_epochs=4, curves_every='2 epochs');"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    outputs = NotebookClient(notebook).execute().cells[0].outputs
    pictures = [output for output in outputs if "image/png" in output.get("data", {})]
    assert len(pictures) == 1, json.dumps(outputs)[:2000]
    assert (
        b64decode(pictures[0].data["image/png"]) == Path("runs/Regression/curves.png").read_bytes()
    )
