"""The tables of docs/internals/performance.md that compare networks, and training with few labels.

hpc-train generate data --train 512 --val 64 --test 64 --reynolds 12
python jobs/benchmarks/features.py networks data SCRATCH_FOLDER
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import xarray as xr

from hpc_train import load_results

FEW = {"max_labelled": 32, "targets": "u,v,p", "max_steps": 1200}
PHYSICS = "continuity,momentum,wall"
TABLES = {
    "networks": {
        name: {"model_name": name, "time_budget": 60, "ranks": 2}
        for name in ("AMR_Net", "Pix2PixHD", "UNet", "Patched_UNet")
    },
    "labels": {
        "32 labelled": FEW,
        "32 labelled, with physics": FEW | {"losses": PHYSICS, "data_dir": "first_32"},
        "32 labelled and 96 unlabelled": FEW | {"losses": PHYSICS, "data_dir": "first_128"},
        "32 labelled and 480 unlabelled": FEW | {"losses": PHYSICS},
    },
}
COLUMNS = ("rel_l2", "near_wall_error", "seam_jump", "divergence")


def call(*arguments: object) -> None:
    command = [sys.executable, "-m", "hpc_train", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def subset(data: Path, folder: Path) -> Path:
    """Links to the first training shots; the folder's name ends in their count."""
    if not folder.exists():
        (folder / "train").mkdir(parents=True)
        for name in ("val", "test", "dataset.yaml"):
            (folder / name).symlink_to(data / name)
        for shot in sorted((data / "train").iterdir())[: int(folder.name.rpartition("_")[2])]:
            (folder / "train" / shot.name).symlink_to(shot)
    return folder


def measure(name: str, options: dict[str, object], data: Path, scratch: Path) -> str:
    run = scratch / name.replace(" ", "_").replace(",", "")
    own = subset(data, scratch / str(options["data_dir"])) if "data_dir" in options else data
    options = options | {"data_dir": own, "run_dir": run}
    if "max_steps" in options:  # Epochs differ in length, and must not decide how often to score.
        options |= {"validate_every": "200 steps", "checkpoint_every_epochs": 1000}
    call("train", *(word for key, value in options.items() for word in (f"--{key}", value)))
    call("infer", run, "--splits", "test")
    scores = xr.load_dataset(next(run.glob("inference/inference_*.h5"))).squeeze()
    history, status = load_results(run), json.loads((run / "status.json").read_text())
    cells = [
        name,
        *(f"{scores[f'{column}_test'].item():.2%}" for column in COLUMNS),
        f"{status['samples_per_second']:.0f}",
        f"{history.memory_reserved.max().item():.2f}",
        f"{history.parameters:,}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Train each row of a table, and score it.")
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    arguments = parser.parse_args()
    print(f"| | {' | '.join(COLUMNS)} | samples/s | GB a rank | parameters |")
    for name, options in TABLES[arguments.table].items():
        print(measure(name, options, arguments.data.absolute(), arguments.scratch), flush=True)


if __name__ == "__main__":
    main()
