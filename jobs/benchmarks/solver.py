"""The flow solver beside lbmpy on one core, and `generate` on one and two ranks.

    pip install -r jobs/benchmarks/solver-requirements.txt
    python jobs/benchmarks/solver.py [updates] [flows] [ranks]

The two sides alternate. Compiling is never timed, and nor is lbmpy's set-up. lbmpy gets the fastest
of its settings, found in a trial beforehand.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from hpc_train.geometry.domain import REFERENCE_LENGTH, WIDTH, sample_distance
from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.geometry.shapes import Geometry
from hpc_train.solvers import lbm
from hpc_train.solvers.lbm.convergence import TOLERANCE, run_to_steady_state
from hpc_train.solvers.lbm.lattice import Units
from hpc_train.solvers.lbm.simulation import Simulation

REPEATS = 3
# Within a repeat the sides take this many short turns, so that both meet the same machine.
TURNS = 10
REYNOLDS = 20.0
OUTLETS = ("pressure", "extrapolation")
PEER_SPEEDS = (0.125, 0.18, 0.22, 0.25)


def obstacles(seed: int, dim: int = 2) -> Geometry:
    return random_obstacles(np.random.default_rng(seed), dim=dim)


def units(cells: int, speed: float = 0.125) -> Units:
    return Units.choose(WIDTH / cells, REFERENCE_LENGTH / REYNOLDS, speed)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def report(title: str, ours: list[float], theirs: list[float]) -> None:
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    cells = [
        f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"
        for values in (ours, theirs, ratios)
    ]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def time_per_update(simulation: Simulation) -> float:
    """Of whole steps, boundaries and our damping included."""
    cells, before = simulation.fluid.size, simulation.steps
    steps = max(128, 3e7 / cells)
    taken = seconds(lambda: simulation.advance(steps * simulation.units.time_step))
    return taken / cells / (simulation.steps - before)


def fastest_build(sdf: np.ndarray):
    from solver_peer import Build, Peer

    builds = [Build(*choice) for choice in itertools.product((True, False), repeat=2)]
    peers = {build: Peer(sdf, units(len(sdf)), build, "pressure") for build in builds}
    times = np.array([[time_per_update(peer) for peer in peers.values()] for _ in range(TURNS)])
    best = builds[np.median(times, axis=0).argmin()]
    print(f"lbmpy on {sdf.shape}: {best}", file=sys.stderr)
    return best, peers[best]


@one_core()
def updates() -> None:
    for dim, cells in (2, 128), (2, 512), (3, 48):
        sdf = sample_distance(obstacles(0, dim), cells)
        sides = Simulation(sdf, units(cells)), fastest_build(sdf)[1]
        time_per_update(sides[0])
        times = [[time_per_update(side) for side in sides] for _ in range(REPEATS * TURNS)]
        rates = 1e-6 / np.reshape(times, (REPEATS, TURNS, 2)).mean(axis=1)
        if not all(np.isfinite(side.fields()).all() for side in sides):
            sys.exit("A flow diverged, so its speed means nothing.")
        report(f"Million cell updates a second, {cells}^{dim}", *rates.T.tolist())


@one_core()
def flows() -> None:
    from solver_peer import Peer

    geometries = [obstacles(seed) for seed in range(TURNS)]
    solved = [lbm.solve(geometry, 128, REYNOLDS) for geometry in geometries]
    build, _ = fastest_build(solved[0].sdf)

    def peer_run(flow: lbm.Flow, outlet: str, speed: float) -> tuple[float, Peer]:
        peer = Peer(flow.sdf, units(128, speed), build, outlet)
        try:
            return seconds(partial(run_to_steady_state, peer, TOLERANCE)), peer
        except lbm.NoSteadyFlow:
            return np.inf, peer

    settings = min(
        itertools.product(OUTLETS, PEER_SPEEDS),
        key=lambda choice: sum(peer_run(flow, *choice)[0] for flow in solved[:4]),
    )
    times, steps, differences = [], [], []
    for _, (geometry, flow) in itertools.product(
        range(REPEATS), zip(geometries, solved, strict=True)
    ):
        ours = seconds(partial(lbm.solve, geometry, 128, REYNOLDS))
        theirs, peer = peer_run(flow, *settings)
        times.append((ours, theirs))
        steps.append((flow.steps, peer.steps))
        velocity = np.stack([flow.fields["u"], flow.fields["v"]])
        differences.append(np.linalg.norm(peer.fields()[:2] - velocity) / np.linalg.norm(velocity))
    print(
        f"lbmpy's outlet and inflow speed: {settings}; mean steps, ours and lbmpy's: "
        f"{np.mean(steps, axis=0)}; velocities differ by up to {max(differences):.1%}",
        file=sys.stderr,
    )
    means = np.reshape(times, (REPEATS, TURNS, 2)).mean(axis=1)
    report("Seconds to a converged 128^2 flow", *means.T.tolist())


def ranks() -> None:
    def generate(count: int, size: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            options = f"--train {count} --val 0 --test 0 --reynolds 12 --ranks {size}"
            command = [sys.executable, "-m", "hpc_train", "generate", folder, *options.split()]
            return seconds(partial(subprocess.run, command, check=True, capture_output=True))

    generate(2, 2)
    times = [[generate(200, size) for size in (1, 2)] for _ in range(REPEATS)]
    report(
        "Seconds for 200 flows, start-up included: 1 rank, 2 ranks", *np.transpose(times).tolist()
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (updates, flows, ranks)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"No such part: {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    print("| Median (range) | hpc-train | lbmpy | Ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or parts:
        parts[name]()
