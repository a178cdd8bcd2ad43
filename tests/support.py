"""Running the program as a user does, and making small data sets."""

import csv
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import torch
import yaml

from hpc_train import get_trainer, load_results
from hpc_train.cli.main import program
from hpc_train.datasets.detect_layout import survey
from hpc_train.datasets.reader import read_shot
from hpc_train.runs.options import parse_options

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
BIN = Path(sys.executable).parent
PROGRAM = [sys.executable, "-m", "hpc_train"]
ENVIRONMENT = os.environ | {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # The same for Open MPI 5.
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
}

STARTED = []
IS_FAST_TIER = False  # Set by `pytest --fast`.

needs_horovod = pytest.mark.skipif(
    not (importlib.util.find_spec("horovod") and shutil.which("mpirun")),
    reason="needs Horovod and MPI; `make test` installs them",
)
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"needs the flow data in {SHARED}")
needs_slurm = pytest.mark.skipif(
    not shutil.which("slurmd", path=os.environ["PATH"] + ":/usr/sbin"),
    reason="needs Slurm; `slurm/local-cluster.sh install` adds it",
)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def launcher(name, ranks):
    """The words before the command. `torch` and `mpi4py` are mpirun with Horovod left aside."""
    mpirun = ["mpirun", "--bind-to", "none", "-np", ranks]
    return {
        "mpirun": mpirun,
        "torch": ["env", "HPC_TRAIN_BACKEND=torch", *mpirun],
        "mpi4py": ["env", "HPC_TRAIN_BACKEND=mpi4py", *mpirun],
        "horovod-mpi": ["horovodrun", "--mpi", "-np", ranks],
        "horovod-gloo": ["horovodrun", "--gloo", "-np", ranks],
    }[name]


def start(*command, env=None, **settings):
    if IS_FAST_TIER:
        pytest.skip("starts a process")
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | settings
    words = [str(word) for word in command]
    process = subprocess.Popen(
        words, env=ENVIRONMENT | (env or {}), stdin=subprocess.DEVNULL, **settings
    )
    STARTED.append(process)
    return process


def finish(process, status=0, timeout=120):
    """The output of a process that must exit with `status`; None stands for any failure."""
    output = process.communicate(timeout=timeout)[0]
    assert process.returncode != 0 if status is None else process.returncode == status, output
    return output


def run(*command, status=0, timeout=120, **settings):
    return finish(start(*command, **settings), status, timeout)


def cli(*arguments, under=(), **settings):
    return run(*under, *PROGRAM, *arguments, **settings)


def flags(**options):
    words = []
    for name, value in options.items():
        words += [f"--{name}"] if value is True else [f"--{name}", value]
    return words


def train(**options):
    """In this process."""
    if IS_FAST_TIER:
        pytest.skip("trains")
    trainer = get_trainer()(**{"device": "cpu", **options})
    trainer.fit()
    trainer.finalize()
    return trainer


def train_on_ranks(runs, under):
    """One launch for all the runs, since each rank needs seconds to import torch."""
    script = "import json, sys; from support import train\n"
    script += "for options in json.loads(sys.argv[1]): train(**options)"
    return run(*under, sys.executable, "-c", script, json.dumps(runs, default=str), timeout=1500)


def infer(run_dir, **options):
    trainer = get_trainer()(
        inference_mode=True, state_file_dir=run_dir, **{"device": "cpu", **options}
    )
    return trainer.infer()


def status(run_dir):
    return json.loads((run_dir / "status.json").read_text())


def last_checkpoint(run_dir):
    return torch.load(run_dir / "checkpoints" / status(run_dir)["checkpoint"], weights_only=True)


def scores(run_dir):
    """The losses and errors of the joined history, as `(variable, epoch)`."""
    history = load_results(run_dir).sel(rank=0)
    names = sorted(name for name in history if name.startswith(("log_loss", "rel_l2")))
    assert len(names) >= 3
    return np.stack([history[name].values for name in names])


def assert_same_run(one, other):
    np.testing.assert_array_equal(scores(one), scores(other))
    assert np.isfinite(scores(one)).all()
    torch.testing.assert_close(
        last_checkpoint(one)["model"], last_checkpoint(other)["model"], rtol=0, atol=0
    )
    assert status(one)["best_epoch"] == status(other)["best_epoch"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def plain_fields(seed, grid=(16, 16)):
    """A ball, and smooth fields that depend on where it is."""
    random = np.random.default_rng(seed)
    axes = np.meshgrid(*(np.linspace(-1, 1, cells) for cells in grid), indexing="ij")
    offsets = [axis - random.uniform(-0.3, 0.3) for axis in axes]
    sdf = np.sqrt(sum(offset**2 for offset in offsets)) - 0.3
    fluid = sdf > 0
    fields = {"SDF": sdf, "u": np.tanh(3 * sdf) * fluid, "v": offsets[-2] * np.exp(-sdf) * fluid}
    return {name: field.astype(np.float32) for name, field in fields.items()}


def write_h5(path, fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in fields.items():
            file[name] = values
    return path


def plain_set(folder, count=6, grid=(16, 16)):
    for number in range(count):
        write_h5(folder / f"shot{number}.h5", plain_fields(number, grid))
    return folder


def surveyed(folder, **options):
    return survey(parse_options({"data_dir": folder, **options}))


def read_all(folder, **options):
    """The samples that training would see, in the files' order."""
    found = surveyed(folder, **options)
    shots = sorted(found.all_shots, key=lambda shot: (shot.path.name, shot.position))
    return [read_shot(shot, found.layout) for shot in shots]


def command(*arguments):
    """In this process. A refusal is raised."""
    words = [str(word) for word in arguments]
    return program.main(words, "hpc-train", standalone_mode=False, obj=words)


def events(run_dir, kind):
    lines = map(json.loads, (Path(run_dir) / "events.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == kind]


def weights(run_dir):
    return last_checkpoint(Path(run_dir))["model"]


def steps_done(run_dir):
    return status(run_dir)["step"] if (run_dir / "status.json").exists() else 0


def wait_for_training(run_dir, beyond=0):
    wait_for(lambda: steps_done(run_dir) > beyond and status(run_dir)["state"] == "running")


def queue():
    return dict(line.split() for line in run("squeue", "-h", "-o", "%i %T").splitlines())


def family(process):
    """A process that a test started, and all that it has started."""
    head = psutil.Process(process.pid)
    return [head, *head.children(recursive=True)]


def kill_all(members):
    for member in reversed(members):
        with suppress(psutil.NoSuchProcess):
            member.kill()


def rank_process(process, rank):
    names = ("OMPI_COMM_WORLD_RANK", "HOROVOD_RANK", "HPC_TRAIN_RANK")
    ranks = [p for p in family(process) if str(rank) in map(p.environ().get, names)]
    return next(p for p in ranks if "python" in p.name())


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def job_file(data_dir, name="job.yaml", **options):
    Path(name).write_text(yaml.safe_dump({"data_dir": str(data_dir), "device": "cpu", **options}))
    return name
