"""Measure the rows that the record lacks, then print the table and draw the plot."""

import argparse
import os
import sys
import time
from pathlib import Path

import psutil

from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError, RunError
from jobs.benchmarks.suite import accuracy, costs, latency, sets, throughput
from jobs.benchmarks.suite.plot import draw
from jobs.benchmarks.suite.record import Record
from jobs.benchmarks.suite.setting import ROOT, Row, Setting
from jobs.benchmarks.suite.table import markdown

ROWS: dict[str, Row] = {
    "startup": costs.startup,
    "prediction": latency.prediction,
    "published": latency.published,
    "throughput": throughput.throughput,
    "memory": costs.memory,
    "streaming": costs.streaming,
    "sweep": accuracy.sweep,
    "short": accuracy.short,
    "long": accuracy.long,
}
_NEED_PEERS = {"prediction", "throughput", "sweep"}
_BUSY_CORES = 0.2


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m jobs.benchmarks.suite", description=__doc__)
    add = parser.add_argument
    add("--rows", default="all", help=f"all, none, or some of {','.join(ROWS)}")
    add("--repeats", type=int, default=3)
    add("--again", action="store_true", help="forget these rows' measurements first")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--data", type=Path, help="a generated set; by default it is made in OUT/data")
    add("--out", type=Path, help="by default runs/bench/DEVICE")
    add("--peers", type=Path, default=ROOT / ".venv-bench/bin/python", help="the peers' Python")
    add("--skip_short_fno", action="store_true", help="only the plot needs that run")
    add("--long_seconds", type=float, default=300)
    add("--short_seconds", type=float, default=60)
    add("--sweep_seconds", type=float, default=30, help="for each of FNO's rates")
    add("--zoom", type=int, default=8, help="the large grid's side over the set's")
    arguments = parser.parse_args()
    named = {"all": list(ROWS), "none": []}.get(arguments.rows, arguments.rows.split(","))
    if unknown := set(named) - ROWS.keys():
        parser.error(f"no row is called {min(unknown)}; the rows are {', '.join(ROWS)}")
    if arguments.repeats < 1:
        parser.error("repeats must be 1 or more")
    arguments.rows = [name for name in ROWS if name in named]
    return arguments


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
    wanted = range(1 if name == "sweep" else repeats)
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
        short_fno=not arguments.skip_short_fno,
        zoom=arguments.zoom,
    )
    if "sweep" not in rows and ("long" in rows or ("short" in rows and setting.short_fno)):
        rows = ["sweep", *rows]
    if _NEED_PEERS.intersection(rows) and not setting.peers.exists():
        raise InputError(f"{setting.peers} is missing. `make bench` installs the peers there.")
    out.mkdir(parents=True, exist_ok=True)
    record = Record(out / "measurements.jsonl", setting.conditions())
    if arguments.again:
        record.forget(arguments.rows)
    if rows:
        record.warn_of_other_code()
        sets.ensure_benchmark_set(setting, ours=arguments.data is None)
    for name in rows:
        measure(name, setting, record, arguments.repeats)
    write_atomic(out / "table.md", table := markdown(record))
    print(f"\n{table}")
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
