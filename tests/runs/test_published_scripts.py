"""Scripts with the habits of those that were published with AMR-Net."""

import shutil
from pathlib import Path

import pytest
import xarray as xr
from support import BIN, command, infer, launcher, needs_horovod, plain_set, run, train

from hpc_train import InputError, get_trainer, load_results

RUN = Path("torch_model_MPI1/AMR_Net")
# What the published parser hands over when no option is given, apart from its device.
EVERY_OPTION = {
    "data_dir": "./dataset",
    "device": "cpu",
    "dim": 2,
    "batch_size": 25,
    "n_epochs": 3,
    "run_number": 0,
    "padding_mode": "reflect",
    "preprocess_type": "normalization",
    "model_name": "AMR_Net",
    "lr": 0.0002,
    "beta_1": 0.9,
    "beta_2": 0.999,
    "inference_mode": False,
    "state_file_dir": "./",
    "load_nth_state_file": 0,
}


@pytest.fixture(autouse=True)
def _dataset(tmp_path):
    plain_set(tmp_path / "dataset", 4)


def script(**changes):
    options = EVERY_OPTION | changes
    trainer = get_trainer(options["model_name"])(**options)
    trainer.initialize()
    if options["inference_mode"]:
        trainer.infer()
    else:
        for epoch in range(options["n_epochs"]):
            trainer.step(epoch)
    trainer.finalize(1.5)
    return trainer


def logs_here():
    return len(list(Path().glob("log_rst*.txt")))


def test_a_script_that_hands_over_every_option_trains_and_infers(capsys):
    trainer = script(n_epochs=12)
    assert "Warning" not in capsys.readouterr().out
    errors = load_results(RUN).rel_l2_validation.values[0]
    assert errors.min() < errors[0]
    assert trainer.infer()["rel_l2_validation"] == pytest.approx(errors.min(), rel=1e-5)

    # Inference runs in one process, whatever the rank count of the training was.
    moved = Path(shutil.move("torch_model_MPI1", "torch_model_MPI4"), "AMR_Net")
    for epoch in (0, 10):
        script(inference_mode=True, state_file_dir=moved / "rank3", load_nth_state_file=epoch)
        summary = xr.load_dataset(moved / f"inference/inference_{epoch:03}.h5")
        assert summary.rel_l2_validation.item() == pytest.approx(errors[epoch], rel=1e-5)
    assert not Path("torch_model_MPI1").exists()


def test_a_chain_that_counts_logs_repeats_only_an_unfinished_segment(monkeypatch):
    def job():
        script(n_epochs=2, run_number=logs_here(), hooks="toys:Interrupt")

    job()
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="interrupted"):
        patch.setenv("FAIL_AT", "3")
        job()
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "3")
        job()
    assert logs_here() == 1
    job()
    for log in Path().glob("log_rst*"):  # As after a kill, or in a chain from an older release.
        log.unlink()
    job()
    assert logs_here() == 2
    job()
    assert load_results(RUN).segment.values.tolist() == [[0, 0, 1, 1, 2, 2]]


def test_only_a_numbered_segment_leaves_a_log_here_and_none_is_overwritten():
    train(data_dir="dataset", n_epochs=1)
    assert logs_here() == 0
    script(n_epochs=1, run_dir=".")
    assert "Epoch 0" in Path("log_rst000.txt").read_text()


def test_training_says_that_it_ignores_weights_that_were_named(capsys):
    script(n_epochs=1, state_file_dir="old/rank0", load_nth_state_file=7)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "ignores" in line)
    assert "old/rank0 and load_nth_state_file 7" in line and "--init_from" in line


def test_the_published_codes_own_weights_are_refused_by_name():
    script(n_epochs=1)
    (RUN / "rank0").mkdir()
    (RUN / "rank0/model_0_000.pt").touch()
    with pytest.raises(InputError, match="saved by the published AMR-Net code"):
        infer(RUN / "rank0")
    with pytest.raises(InputError, match="rank0 does not exist"):
        infer("torch_model_MPI1/rank0")


@pytest.mark.parametrize(
    ("words", "said", "unsaid"),
    [
        ("-data_dir dataset --lr 1e-4", ["lr 0.0001 goes to Muon", "mae_loss", "t paper"], []),
        ("--data_dir dataset --run_number 0 --optimizer adam", ["mae_loss"], ["Muon"]),
        ("-data_dir dataset --loss_type mae_loss", ["Muon"], ["mae_loss"]),
        ("-data_dir dataset --run_number 0 --preset fast", [], []),
        ("--data_dir dataset --lr 1e-4", [], []),
    ],
)
def test_a_recognisable_command_is_told_of_its_preset_in_one_line(capsys, words, said, unsaid):
    command("train", *words.split(), "--n_epochs", 1, "--device", "cpu")
    lines = [line for line in capsys.readouterr().out.splitlines() if "fast preset" in line]
    assert len(lines) == bool(said)
    assert all(text in lines[0] for text in said) and not any(text in lines[0] for text in unsaid)


JOB = """
import sys
from hpc_train import get_trainer

options = {options} | {{"n_epochs": 1, "run_number": int(sys.argv[1])}}
if len(sys.argv) > 2:
    options |= {{"inference_mode": True, "state_file_dir": sys.argv[2]}}
trainer = get_trainer("AMR_Net")(**options)
trainer.initialize()
trainer.infer() if options["inference_mode"] else trainer.step(0)
trainer.finalize(1.5)
"""


@needs_horovod
@pytest.mark.slow
def test_a_chain_and_its_inference_under_horovodrun():
    Path("job.py").write_text(JOB.format(options=EVERY_OPTION))
    job = [*launcher("horovod-mpi", 2), BIN / "python", "job.py"]
    single_threaded = {"HOROVOD_MPI_THREADS_DISABLE": "1"}
    output = "".join(run(*job, logs_here(), env=single_threaded) for _ in range(2))
    assert output.count("fast preset") == 1
    assert dict(load_results("torch_model_MPI2/AMR_Net").sizes) == {"rank": 2, "epochs": 2}
    run(*job, 0, "torch_model_MPI2/AMR_Net/rank0")
    assert Path("torch_model_MPI2/AMR_Net/inference/inference_000.h5").exists()
