"""A request that has passed its checks: the shape, its deformation, the goal and the model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from hpc_train.design.optimise.checks import stop_if_asked
from hpc_train.design.optimise.conditions import design_points
from hpc_train.design.optimise.deformation import Deformation
from hpc_train.design.optimise.goal import Goal
from hpc_train.design.optimise.measures import Measures
from hpc_train.design.optimise.region import Region
from hpc_train.design.optimise.request import OptimiseRequest
from hpc_train.design.optimise.search import Search, jacobian
from hpc_train.design.optimise.seen_shapes import seen_designs
from hpc_train.design.optimise.surrogate import UNFAMILIARITY, ShapeSurrogate
from hpc_train.design.optimise.training_data import TrainingData
from hpc_train.design.optimise.verdict import stop_text
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.console import progress, say
from hpc_train.distributed.placement import claim_device
from hpc_train.geometry.grids import Array
from hpc_train.geometry.shape_files import read_shape_file
from hpc_train.runfiles.optimisation import Numbers, Optimisation, Shape
from hpc_train.runs.trained import load_predictor
from hpc_train.util.errors import InputError

_PLACINGS, _SAME_PLACE = 3, 1e-4  # The second is a share of the size.
_SAME_DESIGN = 0.05  # In design variables. It is a thousandth of the size.
_NO_QUANTITY = ("_low", "_high", "_std", UNFAMILIARITY, "estimated_error")


class Design:
    """Making it writes nothing."""

    def __init__(self, request: OptimiseRequest) -> None:
        self.request, notes = request, list[str]()
        self.shape = read_shape_file(request.shape, notes)
        self.measures = Measures(self.shape)
        self.goal = Goal(request, self.measures)
        self._device = claim_device(request.device, SerialCommunicator())
        self._model: str | None = None
        self.use_model("")
        self.first_weights = self.predictor.weights[0]
        self.points = design_points(self.predictor, request, self.shape.kind == "airfoil")
        if (dim := len(self.points[0].placement.offset)) != self.shape.dim:
            raise InputError(f"{request.shape} is {self.shape.dim}-D, and the run is {dim}-D.")
        free = _learnt(request.free, self.points[0].placement.varied)
        self.deformation = Deformation(
            self.shape, request.degree, request.fixed, free, request.symmetric
        )
        notes += [self.predictor.trust.note] if self.predictor.trust.note else []
        self.goal.weights = torch.tensor([own.weight for own in self.points], dtype=torch.float64)
        if request.loop or not request.explore:
            notes.append(f"The run has {len(self.data.splits['train'])} training shapes.")
        for note in notes:
            say(note)

    def use_model(self, name: str) -> None:
        """See `Shape.model`."""
        if name != self._model:
            request, self._model = self.request, name
            run = request.out / name if name else request.run
            self.predictor = load_predictor(run, None, self._device, trust_code=request.trust_code)

    def surrogate(self, shifts: Sequence[Sequence[float]] | Array) -> ShapeSurrogate:
        parts = (self.predictor, self.shape, self.deformation, self.points)
        return ShapeSurrogate(*parts, np.array(shifts))

    def _placed(self, design: Array) -> ShapeSurrogate:
        """`predict` puts an airfoil where the training shots would have had one of that shape."""
        shifts, request = np.zeros((len(self.points), self.shape.dim)), self.request
        if self.shape.kind != "airfoil" or request.pose.position:
            return self.surrogate(shifts)
        bent = design * (np.arange(len(design)) < self.deformation.bending)
        with TemporaryDirectory() as folder:
            self.shape.write(path := Path(folder, "shape.dat"), self.deformation.nodes(bent))
            for shift, point in zip(shifts, self.points, strict=True):
                own = self.predictor.placement(path, point.pose, point.given, request.reference)
                shift += own.offset - point.placement.offset
                shift += (own.matrix - point.placement.matrix) @ self.shape.nodes.mean(0)
        return self.surrogate(shifts)

    def new_record(self) -> Optimisation:
        request, goal, points = self.request, self.goal, self.points
        identity = request.identity() | {
            "RUN": [[own.checkpoint.name, own.step] for own in self.predictor.weights],
            "the conditions": [[own.parameters, own.weight] for own in points],
        }
        record = Optimisation(
            identity,
            goal.objective.text,
            goal.sign,
            [own.text for own in goal.constraints],
            [goal.is_geometric(own) for own in goal.constraints],
            goal.loads,
            [own.label for own in points],
            [own.weight for own in points],
            self._held(),
            tolerance=request.loop.tolerance if request.loop else None,
        )
        record.shapes = [self._start(record)]
        return record

    def _held(self) -> list[str]:
        request = self.request
        held = [f"the {own}" for own in ("chord", "angle", "position") if own not in request.free]
        if "position" in request.free:
            still = set("xyz"[: self.shape.dim]) - set(self.points[0].placement.varied)
            held += [f"the position along {axis}" for axis in sorted(still)]
        held += [f"the part where {text}" for text in request.fixed]
        held += ["the edges of the openings"] if self.deformation.has_rim else []
        return held + [f"the symmetry in {axis}" for axis in request.symmetric]

    def _start(self, record: Optimisation) -> Shape:
        """It also sets what the constraints are measured by."""
        goal, surrogate = self.goal, self.surrogate(np.zeros((len(self.points), self.shape.dim)))
        design = np.zeros(self.deformation.count)
        loads = surrogate.loads(design)
        goal.require_known([name for name in loads[0] if not name.endswith(_NO_QUANTITY)])
        goal.start = goal.values_of(loads, self._measured(design))
        goal.scales = record.scales = self._scales(surrogate)
        found = self._shape("start", design, surrogate)
        unfamiliarity = max(own[UNFAMILIARITY] for own in loads)
        found.history = [{"objective": found.predicted.objective, UNFAMILIARITY: unfamiliarity}]
        if not np.isfinite(found.predicted.objective):
            raise InputError(f"{goal.objective.text} is not finite for the starting shape.")
        return found

    def _scales(self, surrogate: ShapeSurrogate) -> list[float]:
        """Of the constraints. The change in one step stands in for a size near 0, such as Cm's."""
        goal, scales = self.goal, []
        variables = torch.zeros(self.deformation.count, dtype=torch.float64, requires_grad=True)
        values = surrogate.linearised(variables, goal.loads if goal.constraints else ())
        values |= self.measures(self.deformation(variables), goal.measures)
        for constraint in goal.constraints:
            quantity, bound = goal.sides(constraint, values)
            if not torch.cat([quantity, bound]).isfinite().all():
                raise InputError(f"--constraint {constraint.text} is not finite for this shape.")
            size = torch.cat([quantity, bound]).abs().max().item()
            slope = max(jacobian(quantity - bound, variables), key=np.linalg.norm)
            if (change := float(np.linalg.norm(slope))) > size:
                # At an unfamiliar start the slope can be huge, and would loosen the constraint.
                step = slope / change
                there = goal.values_of(surrogate.loads(step), self._measured(step))
                real = torch.sub(*goal.sides(constraint, there)) - (quantity - bound)
                change = min(change, real.abs().max().item())
            scales.append(max(size, change) or 1.0)
        return scales

    def adopt(self, record: Optimisation) -> None:
        """Go on from a stored record."""
        start = record.shapes[0]
        self.goal.scales = record.scales
        self.goal.start = self.goal.values_of(
            (start.solved or start.predicted).loads, start.measures
        )

    def search(self, record: Optimisation, origin: Shape, radius: float) -> Shape:
        """Among the blends of the training shapes, unless the request is to explore.

        If none of those is a gain, the origin keeps its own features, and changes as they differ.
        """
        first = np.array(origin.design)
        if self.request.explore:
            shape = self._search_in(Region.around(first), record, first, radius)
        else:
            blends = Region.of_blends(self._seen, first)
            shape = self._search_in(blends, record, first, radius)
            before = self.goal.outcome(self._placed(first).loads(first), origin.measures)
            is_worse = record.sign * (shape.predicted.objective - before.objective) < 0
            if shape.stop == "infeasible" or (is_worse and not record.broken(before)):
                shape = self._search_in(blends.moved_to(first), record, first, radius)
                is_blend = np.linalg.norm(blends.design(blends.first) - first) < _SAME_DESIGN
                if shape.stop != "infeasible" and not is_blend:
                    shape.stop_text += (
                        " No blend alone would do, so it keeps features of the start."
                    )
        say(f"{shape.name}: the model gives {record.objective} = {shape.predicted.objective:.5g}.")
        return shape

    @cached_property
    def data(self) -> TrainingData:
        return TrainingData(self.first_weights, self.request.data_dir)

    @cached_property
    def _seen(self) -> Array:
        matrix = self.points[0].placement.matrix
        return seen_designs(self.data.splits["train"], self.shape, self.deformation, matrix)

    def _search_in(
        self, region: Region, record: Optimisation, origin: Array, radius: float
    ) -> Shape:
        """A search keeps the shape in one place. It goes on if its result belongs elsewhere."""
        most, history = self.request.max_iterations, list[Numbers]()
        placed = self._placed(design := region.design(region.first))
        # What is unfamiliar from the beginning, such as a parameter, may stay so.
        own = [loads[UNFAMILIARITY] for loads in placed.loads(design)]
        trusted = np.maximum(own, self.request.max_unfamiliarity)
        with progress("Searching") as show:

            def on_iteration(count: int, row: Numbers) -> None:
                stop_if_asked()
                show((len(history) + count) / most, f"{record.objective} {row['objective']:.5g}")

            for _ in range(_PLACINGS):
                surrogate = placed
                search = Search(
                    surrogate, self.goal, self.measures, region, origin, radius, trusted
                )
                found = search.run(most, on_iteration)
                history += found.history
                region = replace(region, first=found.variables)
                placed = self._placed(design := region.design(found.variables))
                moved = np.abs(placed.shifts - surrogate.shifts).max()
                size = self.shape.size * np.linalg.norm(self.points[0].placement.matrix, 2)
                if moved < _SAME_PLACE * size or found.stop in ("unconverged", "infeasible"):
                    break
        shape = self._shape(f"shape_{len(record.shapes)}", design, surrogate)
        shape.stop, shape.history = found.stop, history
        shape.stop_text = stop_text(shape, found.limits, record)
        return shape

    def _shape(self, name: str, design: Array, surrogate: ShapeSurrogate) -> Shape:
        measures, shifts = self._measured(design), surrogate.shifts.tolist()
        predicted = self.goal.outcome(surrogate.loads(design), measures)
        return Shape(name, design.tolist(), shifts, measures, self._model or "", predicted)

    def _measured(self, design: Array) -> Numbers:
        names = dict.fromkeys((*self.measures.names, *self.goal.measures))
        found = self.measures(self.deformation(torch.tensor(design)), names)
        return {name: float(own) for name, own in found.items()}


def _learnt(free: Sequence[str], varied: Sequence[str]) -> list[str]:
    """The moves of the whole shape that are free, with a position as its axes.

    A network's slope by a move that it has never seen is arbitrary, and would give a false gain.
    """
    moves = {"chord": ["chord"], "angle": ["angle"], "position": ["x", "y", "z"]}
    found = []
    for name in filter(moves.__contains__, free):
        if not (own := [move for move in moves[name] if move in varied]):
            remedy = "Train on cases that differ in it, or leave it out."
            if name == "angle":
                remedy = "Leave it out, and find the best angle with `predict --angle -4:12:1`."
            raise InputError(
                f"--free {name}: the model has not learnt what that changes, since the training "
                f"bodies' {name} was the same, or followed from their inputs or shapes. {remedy}"
            )
        found += own
    return found
