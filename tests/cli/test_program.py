import os
import pty
import sys
import tarfile

import pytest
import yaml
from support import BIN, PROGRAM, ROOT, cli, finish, flags, launcher, needs_horovod, run, start


def test_help_and_refusals_do_not_wait_for_torch():
    script = "import sys; sys.modules['torch'] = None; from hpc_train.cli.main import main; main()"
    assert "--batch_size" in run(sys.executable, "-c", script, "train", "--help")
    assert "Did you mean" in run(sys.executable, "-c", script, "train", "--seeds", 1, status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--model_name", "ResNet"], "unknown model; the models are AMR_Net"),
        (["train", "missing.yaml"], "Cannot read missing.yaml"),
        (["train", os.devnull], "holds no options"),
        (["train", "--device", "cuda"], "device cuda: "),
        (["infer", "run", "--splits", "tset"], "'tset' is none of"),
        (["generate", "set", "--reynolds", "5000"], "reynolds 5000"),
        (["import", ".", "set", "--format", "deepflow-prediction"], "Did you mean"),
        (["fit"], "No such command"),
    ],
)
def test_a_refusal_is_one_line(arguments, message):
    output = run(BIN / "hpc-train", *arguments, status=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert message in output and len(output.splitlines()) == 1


def test_the_command_line_overrides_the_job_file(tiny, tmp_path):
    (tmp_path / "job.yaml").write_text(
        f"data_dir: {tiny}\nmax_steps: 1\nlr: 1e-4\nranks: 2\nseed: 4"
    )
    cli("train", "job.yaml", "--lr", "1e-3", "--lr-scaling", "linear")
    config = yaml.safe_load((tmp_path / "runs/AMR_Net/config.yaml").read_text())
    assert (config["lr"], config["seed"], config["ranks"], config["mirror"]) == (1e-3, 4, 2, "y")
    assert "peak rate 0.002;" in (tmp_path / "runs/AMR_Net/log_rst000.txt").read_text()


@pytest.mark.parametrize(
    "name", [None, pytest.param("horovod-mpi", marks=[needs_horovod, pytest.mark.slow])]
)
def test_a_terminal_gets_a_progress_bar(tiny, name):
    screen, device = pty.openpty()
    command = [*(launcher(name, 2) if name else []), *PROGRAM, "train"]
    options = flags(data_dir=tiny, n_epochs=3)
    process = start(*command, *options, stdout=device, env={"TERM": "xterm", "COLUMNS": "100"})
    os.close(device)
    shown = b""
    try:
        while chunk := os.read(screen, 4096):
            shown += chunk
    except OSError:  # How Linux reports that the other end has closed.
        pass
    finish(process)
    bars = [line for line in shown.decode().split("\r") if "Training" in line and "loss" in line]
    assert bars and "samples/s" in bars[-1] and "left" in bars[-1] and "<stdout>" not in bars[-1]


def test_the_demo(tmp_path):
    output = cli("demo", "my demo", "--flows", 8, "--seconds", 2)
    assert "Test error (rel_error)" in output and "The mean field scores" in output
    assert output.splitlines()[-1] == f"Report: {tmp_path}/my demo/report.html"
    assert "The worst test sample" in (tmp_path / "my demo/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installation_outside_the_checkout_needs_no_horovod(tmp_path, origin):
    run(sys.executable, "-m", "venv", "env")
    pip = [tmp_path / "env/bin/python", "-m", "pip"]
    package = f"git+file://{ROOT}"
    if origin == "wheel":
        run("git", "-C", ROOT, "archive", "-o", tmp_path / "source.tar", "HEAD")
        with tarfile.open("source.tar") as archive:
            archive.extractall("source", filter="data")
        run(*pip, "wheel", "--no-deps", "./source")
        (package,) = tmp_path.glob("*.whl")
    run(*pip, "install", "-c", ROOT / "constraints.txt", package, timeout=1200)
    output = run("env/bin/hpc-train", "demo", "--flows", 8, "--seconds", 2)
    assert "Using torch.distributed on 2 ranks: Horovod is not installed" in output
    assert "Test error" in output and "Faults: 0" in run("env/bin/hpc-train", "doctor")
