"""The solver's cases for a shape: making them, solving them, and checking that they are of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from hpc_train.datasets.meshes.reader import is_mesh_shot, read_mesh_shot
from hpc_train.design.optimise.surrogate import ShapeSurrogate
from hpc_train.design.solving import Case, Solver, prepare_all, solve_all
from hpc_train.distributed.console import say
from hpc_train.distributed.stop_signals import signalled
from hpc_train.geometry.grids import Array
from hpc_train.geometry.simplices import offsets_from
from hpc_train.geometry.wall import Polygons
from hpc_train.runfiles.optimisation import Shape
from hpc_train.util.errors import InputError, RunError

_OTHER_SHAPE = 0.005  # Of the size: the RMS distance beyond which a wall is not the shape's.
_SAME_SHAPE = 1e-4  # Two shapes that are nearer than this cannot be told apart.
_MOST_POINTS = 5000


def stop_if_asked() -> None:
    if signalled():
        raise RunError(f"Stopped by {signalled()}. The same command goes on from here.")


@dataclass(frozen=True)
class Checks:
    solver: Solver
    root: Path
    parallel: int

    def cases(self, shape: Shape, surrogate: ShapeSurrogate) -> list[Case]:
        """One for each condition. They are made if they are not there."""
        points, file = surrogate.points, surrogate.shape
        names = (
            [shape.name] if len(points) == 1 else [f"{shape.name}_{n}" for n in range(len(points))]
        )
        cases = [Case(self.root / "cases" / name) for name in names]
        source = self.root / f".for_solver{file.suffix}"
        if missing := [(c, p) for c, p in zip(cases, points, strict=True) if not c.exists]:
            file.write_for_solver(source, surrogate.deformation.nodes(shape.design))
            for case, point in missing:
                Case.create(case.folder, point.parameters, source)
            source.unlink()
        return cases

    def prepare(self, cases: Sequence[Case]) -> None:
        prepare_all(self.solver, cases, self.parallel, lambda: bool(signalled()))
        stop_if_asked()

    def solve(self, cases: Sequence[Case]) -> None:
        """Once one has failed, the others are of no use."""
        waiting = [case for case in cases if case.state != "solved"]

        def report(case: Case) -> None:
            say(f"  {case.name}: {case.state} after {case.record.seconds:.3g} s.")

        def should_stop() -> bool:
            return bool(signalled()) or (self.parallel == 1 and bool(failure_of(cases)))

        if not failure_of(cases):
            solve_all(self.solver, waiting, self.parallel, should_stop, report)
        stop_if_asked()

    def require_wall(
        self, case: Case, surrogate: ShapeSurrogate, number: int, shapes: Sequence[Shape]
    ) -> None:
        """Refuse a case that shows another wall than that of the last of `shapes`.

        It may lie elsewhere than `predict` puts it, since that does not change the flow.
        """
        if not (shot := self.solver.candidate(case)):
            return
        if not is_mesh_shot(shot) or not len(wall := read_mesh_shot(shot, (), drawing=True).wall):
            raise InputError(
                f"{case.folder} gives no wall on a mesh. Leave `grid` out of `solver`."
            )
        counted = np.flatnonzero(wall.force_areas)
        points = wall.centres[counted]
        if wall.polygons:  # Unlike the centres of flat faces, the corners lie on the shape.
            points = wall.polygons.select(counted).without_unused_nodes().nodes
        points = points[:: -(-len(points) // _MOST_POINTS)]
        middle = np.average(wall.centres, 0, wall.force_areas)
        fits = []
        for shape in shapes:
            nodes = torch.from_numpy(surrogate.deformation.nodes(shape.design))
            fits.append(_fit(points, middle, surrogate.corners(nodes, number).numpy()))
        distance = fits[-1]
        file = f"shape{surrogate.shape.suffix}"
        if any(own + _SAME_SHAPE < distance / 2 for own in fits) and min(fits) < _OTHER_SHAPE:
            fault = (
                f"The solver has ignored {file}: the wall in {case.folder} is an earlier shape's."
            )
        elif distance > _OTHER_SHAPE:
            fault = (
                f"The solver has ignored {file}, or has turned or scaled it otherwise than "
                f"`predict` does: the wall in {case.folder} is {distance:.1%} of its size away."
            )
        else:
            return
        case.update(state="failed", reason=fault, has_run=False)
        raise InputError(f"{fault} `prepare` must mesh the {file} in its current folder.")


def _fit(points: Array, middle: Array, corners: Array) -> float:
    """The RMS distance of the points from the faces over their size, after the best shift."""
    faces = Polygons.of_corners(corners)
    centres, vectors = faces.centres_and_area_vectors()
    shift = middle - np.average(centres, 0, np.linalg.norm(vectors, axis=1))
    for _ in range(6):
        offsets, normals = offsets_from(points - shift, corners)
        shift = shift + np.linalg.lstsq(normals, offsets, rcond=1e-3)[0]
    return float(np.sqrt(np.mean(offsets**2)) / np.ptp(faces.nodes, axis=0).max())


def failure_of(cases: Sequence[Case]) -> str:
    failed = (case for case in cases if case.state == "failed")
    return next(
        (f"{case.name}: {case.record.reason} Its log is {case.log}." for case in failed), ""
    )
