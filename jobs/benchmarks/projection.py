"""Project the efficiency of training to 1,024 ranks, from what two ranks measure here.

python jobs/benchmarks/projection.py DATA [--run RUN_DIR] [--seconds 8] [--speed-up 1]
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from projection_model import Link, relative_times, slowest, step_seconds

from hpc_train import load_results
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.launch import usable_cores
from hpc_train.distributed.spawn import run_ranks
from hpc_train.problems.steady.model import Surrogate
from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.options import parse_options
from hpc_train.training.checkpoint import load_checkpoint

RANKS = (1, 2, 4, 16, 64, 256, 1024)
SIZES = (8, 2**19, 2**23)
# Assumed, not measured. The ranks of a node share its adapter.
STATED = (
    Link("200 Gb/s InfiniBand, 4 ranks a node", 2e-6, 25e9 / 4),
    Link("100 Gb/s InfiniBand, 32 ranks a node", 2e-6, 12.5e9 / 32),
    Link("10 Gb/s Ethernet, 4 ranks a node", 50e-6, 1.25e9 / 4),
)


def on_ranks(ranks: int, scratch: Path, *arguments: object) -> dict:
    out, script = scratch / "measured.json", Path(__file__).with_name("projection_ranks.py")
    if run_ranks([str(word) for word in (script, out, *arguments)], ranks):
        sys.exit(f"The measurement on {ranks} ranks failed.")
    return json.loads(out.read_text())


def gradient_bytes(run: Path) -> dict[str, int]:
    """Of each preset, on the run's grid."""
    name = json.loads((run / "status.json").read_text())["checkpoint"]
    saved = load_checkpoint(run / "checkpoints" / name)
    layout, statistics = saved.read("layout", Layout), saved.read("statistics", Statistics)
    sizes = {}
    for preset in ("fast", "paper"):
        options = with_defaults(parse_options({"preset": preset}), 1)
        with torch.device("meta"):
            model = Surrogate(layout, statistics, options)
        sizes[preset] = 4 * sum(weight.numel() for weight in model.parameters())
    return sizes


def compute_of(run: Path) -> tuple[float, int]:
    """A rank's seconds of computing in a step of that run, and its gradient's bytes."""
    results = load_results(run)
    own = [n for n in results if n.startswith("seconds_") and ("train" in n or "optimizer" in n)]
    seconds = sum(float(results[name].mean("rank").sum()) for name in own)
    return seconds / float(results["step"].max()), 4 * int(results.attrs["parameters"])


def table(head: list[str], rows: list[list[str]]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def check(name: str, model: float, measured: float) -> list[str]:
    return [name, f"{model * 1e3:.2f}", f"{measured * 1e3:.2f}", f"{model / measured - 1:+.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="A data set to time the default network on.")
    parser.add_argument("--run", type=Path, help="Project this run's compute time and gradient.")
    parser.add_argument("--seconds", type=float, default=8, help="Of training on two ranks.")
    parser.add_argument("--speed-up", type=float, default=1, help="Of computing, as on a GPU.")
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        scratch, steps = Path(folder), {}
        sys.stdout.flush()
        terminal = os.dup(1)
        os.dup2(2, 1)  # The trainings' lines are no part of the tables.
        for ranks, seconds in ((1, given.seconds / 3), (2, given.seconds)):
            found = on_ranks(ranks, scratch, "steps", given.data, scratch / str(ranks), seconds)
            steps[ranks] = np.array(found["steps"])
        sizes = gradient_bytes(scratch / "2")
        timed = {}
        for ranks in (2, 4) if len(usable_cores()) >= 4 else (2,):  # Each needs its own core.
            found = on_ranks(ranks, scratch, "transport", *SIZES, sizes["fast"])
            timed[ranks] = {int(size): seconds for size, seconds in found.items()}
        script, departures = Path(__file__).with_name("overlap.py"), scratch / "buckets.json"
        if run_ranks([str(script), str(given.data), "--out", str(departures)], 2):
            sys.exit("The measurement of the buckets failed.")
        buckets = json.loads(departures.read_text())
        os.dup2(terminal, 1)

    here = Link.through("This machine's shared memory", {size: timed[2][size] for size in SIZES})
    whole, exchanging, with_gradient = np.moveaxis(steps[2], -1, 0)
    computing, sent = whole - exchanging, with_gradient[0].astype(bool)
    # The model's inputs come from the steps without an allreduce, and the others check it.
    compute, times = computing[:, ~sent].mean(), relative_times(computing[:, ~sent])
    step = whole[:, sent].mean()
    exchange = np.median(exchanging[:, sent].min(0)) - np.median(exchanging[:, ~sent].min(0))
    print(
        f"Measured on 2 ranks, in {len(sent)} steps: a rank computes for {compute * 1e3:.1f} ms, "
        f"with a scatter of {times.std():.1%} between ranks. The gradient adds "
        f"{exchange * 1e3:.2f} ms to a step. Samples/s are {whole[:, ~sent].mean() / step:.3f} of "
        f"those of ranks that only meet, and {steps[1][0, :, 0].mean() / step:.3f} of twice one "
        "rank's.\n"
    )
    checks = [
        check(f"Allreduce of {size / 1e6:.1f} MB, {ranks} ranks", here.allreduce(size, ranks), took)
        for ranks, own in timed.items()
        for size, took in own.items()
        if size in (SIZES[1], sizes["fast"])
    ]
    for ranks, took in ((1, steps[1][0, :, 0].mean()), (2, step)):
        model = step_seconds(compute, times, sizes["fast"], here, ranks)
        checks.append(check(f"Step, ranks: {ranks}", model, took))
    table(["Check", "Model, ms", "Measured, ms", "Error"], checks)

    if given.run:
        compute, size = compute_of(given.run)
        sizes = {given.run.name: size, **sizes}
    compute /= given.speed_up
    print(
        f"**Projection**, not a measurement: efficiency at {compute * 1e3:.1f} ms of computing a "
        "step in every row, and a fixed batch a rank.\n"
    )
    rows = [["Waiting for the slowest rank alone", "", "", ""]]
    rows[0] += [f"{1 / slowest(times, ranks):.0%}" for ranks in RANKS]
    cases = [(name, size, [], "") for name, size in sizes.items()]
    cases.append(("paper", sizes["paper"], buckets, ", during backward"))
    for name, size, early, remark in cases:
        for link in STATED if early else (here, *STATED):  # Shared memory needs the same cores.
            row = [link.name, f"{link.latency * 1e6:.0f}", f"{link.bandwidth / 1e9:.2f}"]
            row.append(f"`{name}`, {size / 1e6:,.1f} MB{remark}")
            seconds = (step_seconds(compute, times, size, link, ranks, early) for ranks in RANKS)
            rows.append(row + [f"{compute / own:.0%}" for own in seconds])
    table(["Link", "Latency, µs", "GB/s a rank", "Gradient", *(f"{r:,}" for r in RANKS)], rows)


if __name__ == "__main__":
    main()
