"""Records what a release stores and offers, for the tests in this folder.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/write_fixtures.py tests/release/v1

Run it once for a release, and never again for that folder: later code must fit what it wrote.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from surface import public_surface

import hpc_train

HERE = Path(__file__).parent.absolute()
RUNS = ("revision1", "revision2", "revision3", "staged")
# An optimiser's state is as large as the weights, so only one built-in network stores any.
STATELESS = "--batch_size 2 --optimizer sgd --beta_1 0 --lr 0.02"
SMALL = "--device cpu --model_name own_parts:Small --batch_size 2"
STAGES = (
    "[{blocks: '4', max_steps: 2}, {optimizer: muon, max_steps: 2}, "
    "{optimizer: adamw, max_steps: 3}, {optimizer: lbfgs, max_steps: 1}]"
)
ONE_EPOCH = """
import sys, hpc_train
options = dict(zip([name[2:] for name in sys.argv[1::2]], sys.argv[2::2]))
trainer = hpc_train.get_trainer()(n_epochs=2, device="cpu", **options)
trainer.step(0)
trainer.finalize()
"""


def call(*words, **variables):
    path = os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(HERE)])
    subprocess.run(words, check=True, env=os.environ | {"PYTHONPATH": path} | variables)


def program(line, *words, **variables):
    call(sys.executable, "-m", "hpc_train", *line.split(), *words, **variables)


def write_runs():
    program("generate data --train 6 --val 2 --test 2 --patch 8 --levels 2 --reynolds 12")
    program("pack data packed")
    for revision, launcher, options in (
        (1, [], STATELESS),
        (2, [], STATELESS),
        (3, ["horovodrun", "-np", "2"], "--batch_size 1"),
    ):
        # Fresh blocks are the identity, and would give the same answers under each revision.
        both = f"--data_dir data --network_revision {revision}"
        program(f"train {both} --run_dir donor --device cpu --max_steps 20")
        words = f"{both} --run_dir revision{revision} --init_from donor {options}".split()
        call(*launcher, sys.executable, "-c", ONE_EPOCH, *words)
        shutil.rmtree("donor")
    program("infer revision3 --device cpu --ranks 2")
    staged = f"train --data_dir packed --run_dir staged --hooks own_parts:Pause {SMALL} --stages"
    program(staged, STAGES, PAUSE_AT="5")
    study = "study ensemble --data_dir data --study_dir study --members 2 --n_epochs 2"
    program(f"{study} --optimizer muon {SMALL}")


def expected_values():
    """What the release itself makes of the stored runs. This changes them."""
    sys.path.append(str(HERE))
    distance = hpc_train.load_predictions("revision3")["SDF"].values[:1]
    values = {"SDF": distance}
    for run in (*RUNS, "study"):
        for name, field in hpc_train.load_surrogate(run)(distance).items():
            values[f"{run}.{name}"] = field
    for run in RUNS:
        program(f"infer {run} --device cpu")
        values[f"{run}.test_errors"] = hpc_train.load_predictions(run)["rel_l2"].values
        program(f"train {run}/config.yaml --device cpu")
        history = hpc_train.load_results(run).sel(rank=0)
        for name in ("rel_l2_train", "rel_l2_validation", "learning_rate", "step"):
            values[f"{run}.{name}"] = history[name].values
    program("study ensemble --study_dir study --members 3")
    values["study.test_errors"] = hpc_train.load_predictions("study")["rel_l2"].values
    return values


def main(out):
    out.mkdir()
    lines = [f"{json.dumps(name)}: {json.dumps(own)}" for name, own in public_surface().items()]
    (out / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    scratch = Path(tempfile.mkdtemp(prefix="release"))
    os.chdir(scratch)
    write_runs()
    with tarfile.open(out / "stored.tar.xz", "w:xz", preset=9) as archive:
        for folder in sorted(scratch.iterdir()):
            archive.add(folder, folder.name)
    np.savez_compressed(out / "expected.npz", **expected_values())
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
