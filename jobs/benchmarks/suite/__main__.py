"""Measure the rows that the record lacks, then print the table and draw the plot."""

import argparse
import os
import shutil
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError, RunError
from jobs.benchmarks.suite import (
    accuracy,
    adaptive,
    costs,
    latency,
    manual,
    meshes,
    rollouts,
    sets,
    throughput,
)
from jobs.benchmarks.suite.plot import draw
from jobs.benchmarks.suite.record import Record
from jobs.benchmarks.suite.setting import ROOT, Row, Setting
from jobs.benchmarks.suite.table import markdown

_GRIDS: dict[str, Row] = {
    "startup": costs.startup,
    "prediction": latency.prediction,
    "published": latency.published,
    "throughput": throughput.throughput,
    "memory": costs.memory,
    "streaming": costs.streaming,
    "short": partial(accuracy.ours, "short"),
    "long": partial(accuracy.ours, "long"),
    "finer": accuracy.finer,
    "refine": latency.refine,
    "scarce": accuracy.scarce,
    "airfoils": accuracy.airfoils,
    "adaptive": adaptive.large,
    "adaptive_small": adaptive.small,
    "sweep": accuracy.sweep,
    "short_peers": partial(accuracy.peers, "short"),
    "long_peers": partial(accuracy.peers, "long"),
}
_MESHES: dict[str, Row] = {
    "mesh_short": partial(meshes.ours, "short"),
    "mesh_long": partial(meshes.ours, "long"),
    "mesh_sweep": meshes.sweep,
    "mesh_short_peers": partial(meshes.peers, "short"),
    "mesh_long_peers": partial(meshes.peers, "long"),
}
_ROLLOUTS: dict[str, Row] = {
    "rollout": rollouts.ours,
    "rollout_sweep": rollouts.sweep,
    "rollout_peers": rollouts.peers,
}
ROWS = _GRIDS | _MESHES | _ROLLOUTS
_GROUPS = {"all": ROWS, "grids": _GRIDS, "meshes": _MESHES, "rollouts": _ROLLOUTS, "none": {}}
# The row whose measurements each of these builds on.
_AFTER = {
    "finer": "long",
    "refine": "long",
    "short_peers": "sweep",
    "long_peers": "sweep",
    "mesh_short_peers": "mesh_sweep",
    "mesh_long_peers": "mesh_sweep",
    "rollout_peers": "rollout_sweep",
}
_NEED_PEERS = {"prediction", "throughput", *(n for n in ROWS if n.endswith(("sweep", "peers")))}
_BUSY_CORES = 0.2


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m jobs.benchmarks.suite", description=__doc__)
    add = parser.add_argument
    add("--rows", default="all", help=f"with commas, any of {', '.join([*_GROUPS, *ROWS])}")
    add("--repeats", type=int, default=3)
    add("--again", action="store_true", help="forget these rows' measurements first")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--data", type=Path, help="a generated set; by default it is made in OUT/data")
    add("--out", type=Path, help="by default runs/bench/DEVICE")
    add("--peers", type=Path, default=ROOT / ".venv-bench/bin/python", help="the peers' Python")
    add("--manual", type=Path, help="a page whose marked table gets the measured lines")
    add("--airfoils", type=Path, help="a folder of Deep-Flow-Prediction's .npz files")
    add("--large", type=Path, help="solved flows for the row adaptive; by default zoomed ones")
    add("--meshes", type=Path, help="a mesh set; by default OpenFOAM solves the tutorial's")
    add("--trajectories", type=Path, help="from navier_stokes_set.py; by default made in OUT")
    add("--long_seconds", type=float, default=300, help="airfoils get 0.4 times it, rollouts 2")
    add("--short_seconds", type=float, default=60)
    add("--sweep_seconds", type=float, default=20, help="for each trial of a peer")
    add("--finalists", type=int, default=2, help="how many of a sweep's best peers go on")
    add("--zoom", type=int, default=8, help="the large grid's side over the set's")
    add("--adaptive_steps", type=int, default=100, help="adaptive_small takes 15 times as many")
    arguments = parser.parse_args()
    words = arguments.rows.split(",")
    if unknown := set(words) - ROWS.keys() - _GROUPS.keys():
        parser.error(f"no row is called {min(unknown)}; the rows are {', '.join(ROWS)}")
    for name in ("repeats", "finalists", "zoom", "adaptive_steps"):
        if getattr(arguments, name) < 1:
            parser.error(f"{name} must be 1 or more")
    for name in ("airfoils", "large", "meshes", "trajectories"):
        if folder := getattr(arguments, name):
            if not folder.is_dir():
                parser.error(f"--{name}: {folder} is not a folder")
            setattr(arguments, name, folder.absolute())
    named = {name for word in words for name in _GROUPS.get(word, [word])}
    for rows, need in unmet_needs(arguments):
        if asked := rows.intersection(words):
            parser.error(f"the row {min(asked)} needs {need}")
        if left_out := rows & named:
            print(f"Left out, for want of {need}: {', '.join(sorted(left_out))}.")
            named -= rows
    arguments.rows = [name for name in ROWS if name in named]
    return arguments


def unmet_needs(arguments: argparse.Namespace) -> Iterator[tuple[set[str], str]]:
    if not arguments.airfoils:
        yield {"airfoils"}, "--airfoils"
    if not arguments.meshes and not shutil.which("simpleFoam"):
        yield set(_MESHES), "--meshes, or OpenFOAM on the PATH"


def count_ranks(device: str) -> int:
    if device == "cpu":
        return 2
    import torch

    if not torch.cuda.is_available():
        raise InputError("No GPU is visible to torch. Run on a GPU node, with its CUDA build.")
    return min(2, torch.cuda.device_count())


def busy_cores() -> float:
    each = psutil.cpu_percent(0.5, percpu=True)
    return sum(each[core] for core in os.sched_getaffinity(0) if core < len(each)) / 100


def measure(name: str, setting: Setting, record: Record, repeats: int) -> None:
    wanted = range(1 if name.endswith("sweep") else repeats)
    missing = [repeat for repeat in wanted if repeat not in record.of(name)]
    if not missing:
        return
    if busy := (cores := busy_cores()) > _BUSY_CORES:
        print(f"Warning: other work keeps {cores:.1f} cores busy, which spoils times.", flush=True)
    began = time.monotonic()
    for repeat, values in zip(missing, ROWS[name](setting, record, missing), strict=True):
        record.add(name, repeat, values, busy=busy)
        figures = (f"{key} {v:.4g}" for key, v in values.items() if isinstance(v, float))
        print(
            f"{name} {repeat}, {time.monotonic() - began:.0f} s: {', '.join(figures)}", flush=True
        )


def main() -> None:
    arguments = parse()
    rows, out = arguments.rows, (arguments.out or ROOT / "runs/bench" / arguments.device).absolute()
    setting = Setting(
        data=(arguments.data or out / "data").absolute(),
        out=out,
        peers=arguments.peers.absolute(),
        device=arguments.device,
        ranks=count_ranks(arguments.device),
        long_seconds=arguments.long_seconds,
        short_seconds=arguments.short_seconds,
        sweep_seconds=arguments.sweep_seconds,
        finalists=arguments.finalists,
        zoom=arguments.zoom,
        adaptive_steps=arguments.adaptive_steps,
        airfoils=arguments.airfoils,
        large=arguments.large,
        meshes=arguments.meshes,
        trajectories=arguments.trajectories,
    )
    rows = [name for name in ROWS if name in rows or name in map(_AFTER.get, rows)]
    if arguments.manual:
        manual.split(arguments.manual)  # A page without markers is refused before the long work.
    if _NEED_PEERS.intersection(rows) and not setting.peers.exists():
        raise InputError(f"{setting.peers} is missing. `make bench` installs the peers there.")
    out.mkdir(parents=True, exist_ok=True)
    record = Record(out / "measurements.jsonl", setting.conditions())
    if arguments.again:
        record.forget(arguments.rows)
    if rows:
        record.warn_of_other_code()
    if (_GRIDS.keys() - {"airfoils"}) & set(rows):
        sets.ensure_benchmark_set(setting, ours=arguments.data is None)
    for name in rows:
        measure(name, setting, record, arguments.repeats)
    write_atomic(out / "table.md", table := markdown(record))
    print(f"\n{table}")
    if arguments.manual:
        manual.write(record, arguments.manual)
        print(f"The measured lines are now in {arguments.manual}.")
    if draw(record, out / "error_against_time.png"):
        print(f"The plot is {out / 'error_against_time.png'}.")


if __name__ == "__main__":
    try:
        main()
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command continues.")
