from pathlib import Path

import pytest

from hpc_train import InputError
from hpc_train.config.jobfile import read_yaml
from hpc_train.runs.options import parse_options


def load(content):
    Path("job.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_options(read_yaml(Path("job.yaml")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_job_file_is_read_as_typed(encoding):
    lines = [
        "# café",
        "lr: 1e-3",
        "time_budget: 1:00:00",
        "use_adasum: yes",
        "mirror:\xa0y",
        "batch-size: 08",
        "max_steps: 1e4",
        "model_name: amr_net",
        "targets:\r\n\t- u\r\n\t- v\r\n\t- p",
        "inputs: SDF, Re",
        "data_dir: ~/flows",
        "n_epochs:",
    ]
    options = load("\r\n".join(lines).encode(encoding))
    assert options.given() == {
        "lr": 0.001,
        "time_budget": 3600,
        "use_adasum": True,
        "mirror": "y",
        "batch_size": 8,
        "max_steps": 10000,
        "model_name": "AMR_Net",
        "targets": ["u", "v", "p"],
        "inputs": ["SDF", "Re"],
        "data_dir": str(Path.home() / "flows"),
    }


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("02:30", 150), ("1-01:00:01", 90001)])
def test_durations(text, seconds):
    assert parse_options({"time_budget": text}).time_budget == seconds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("n_epoch: 3", "unknown option 'n_epoch'. Did you mean 'n_epochs'"),
        ("model_name: AMRNet", "unknown model.*Did you mean 'AMR_Net'"),
        ("lr: 1\nseed: 0\nlr: 2", "line 3: 'lr' is given twice"),
        ("lr: nan", "lr 'nan'.*finite"),
        ("batch_size: 0", "batch_size .*greater than or equal to 1"),
        ("batch_size: 2.5", "batch_size '2.5'"),
        ("time_budget: soon", "seconds or HH:MM:SS"),
        ("device: tpu", "auto, cpu, cuda"),
        ("targets: u,u", "named twice"),
        ("validation_ratio: 0.5\ntest_ratio: 0.5", "nothing to train on"),
        ("use_adasum: true\ngradient_predivide_factor: 2", "drop gradient_predivide_factor"),
        ("- lr", "option: value"),
        ("lr: [1", "job.yaml, line"),
        ("format_version: 99", "Upgrade"),
        (b"\x89HDF\r\n\x1a\n\x00", "not a YAML text file"),
        ("#" * 1_000_001, "larger than"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_faults_are_named(content, message):
    with pytest.raises(InputError, match=message):
        load(content)
