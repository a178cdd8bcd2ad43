"""The page of `optimise`: the shape before and after, its loads, the search and the checks."""

from pathlib import Path

import numpy as np

from hpc_train.report import optimisation_plots as plots
from hpc_train.report.page import Page, Tile, table_of
from hpc_train.runfiles.optimisation import WALLS, Numbers, Optimisation, Outcome, Shape
from hpc_train.util.errors import InputError
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import counted, number

_STOPS = {
    "converged": "Converged",
    "trust": "Limit of trust",
    "step": "Limit of the deformation",
    "infeasible": "Constraints not met",
    "unconverged": "Not converged",
}
_DASH = number(None)


def optimisation_page(root: Path) -> Page:
    record = Optimisation.read(root)
    if not record.verdict or not (root / WALLS).is_file():
        raise InputError(
            f"The optimisation in {root} has not ended. Wait for it, or repeat its command."
        )
    with np.load(root / WALLS) as file:
        walls = dict(file)
    start, best = record.shapes[0], record.shapes[record.best]
    verb = "Maximise" if record.sign > 0 else "Minimise"
    where = record.conditions[0] if len(record.conditions) == 1 else ""
    return Page(
        root.resolve().name,
        f"{verb} {record.objective} at {where or counted(len(record.conditions), 'condition')}",
        record.verdict,
        _tiles(record, start, best),
        [
            _shape_section(record, walls, start, best),
            _loads_section(record, start, best),
            _constraints_section(record, start, best),
            _search_section(record),
            _solver_section(record),
        ],
        findings=record.warnings,
    )


def _source(shape: Shape) -> str:
    if shape.solved:
        return "by the solver"
    doubt = shape.predicted.doubt
    return f"predicted, ± {number(doubt, digits=2)}" if doubt else "predicted"


def _tiles(record: Optimisation, start: Shape, best: Shape) -> list[Tile]:
    tiles = [
        Tile(
            f"{record.objective} {when}", number(_last_word(own).objective, digits=4), _source(own)
        )
        for when, own in (("before", start), ("after", best))
    ]
    iterations = sum(max(0, len(shape.history) - 1) for shape in record.shapes)
    tiles.append(Tile("Search", _STOPS[record.shapes[-1].stop], counted(iterations, "iteration")))
    if best.error is not None:
        tiles.append(Tile("Model's error", f"{best.error:.2%}", "before it had seen this shape"))
    return tiles


def _last_word(shape: Shape) -> Outcome:
    return shape.solved or shape.predicted


def _shape_section(record: Optimisation, walls: plots.Walls, start: Shape, best: Shape) -> Section:
    rows = [
        {"Size": name, "Before": own, "After": best.measures[name]}
        for name, own in start.measures.items()
    ]
    note = "In the units of the shape's file. The thickness is the largest extent along y."
    section = Section("Shape", tables=[table_of("sizes", "Sizes", rows, note=note)])
    if walls["faces"].shape[1] == 2:
        section.plots.append(Plot("shapes", "Before and after", plots.draw_outlines(walls)))
        if walls["pressures_after"].size:
            figure = plots.draw_pressures(walls, record.conditions)
            section.plots.append(Plot("pressure", "Predicted wall pressure", figure))
        return section
    section.plots.append(Plot("shapes", "Cuts through the middle", plots.draw_cuts(walls)))
    if walls["pressures_after"].size:
        caption = f"At {record.conditions[0]}."
        figure = plots.draw_surfaces(walls)
        section.plots.append(Plot("pressure", "Predicted wall pressure", figure, caption))
    return section


def _loads_section(record: Optimisation, start: Shape, best: Shape) -> Section:
    known = start.predicted.loads[0]
    usual: list[str] = [name for name in ("Cd", "Cl", "Cm") if name in known]
    usual = usual or [name for name in ("force_x", "force_y", "force_z") if name in known]
    rows, trust = [], []
    for place, label in enumerate(record.conditions):
        for name in dict.fromkeys((*usual, *record.loads)):
            row = {"Condition": label, "Load": name}
            for when, shape in (("Before", start), ("After", best)):
                row[f"{when}, predicted"] = _with_interval(shape.predicted.loads[place], name)
                if shape.solved:
                    row[f"{when}, solver"] = number(shape.solved.loads[place].get(name), digits=4)
            rows.append(row)
        own = {"Condition": label, "Weight": number(record.weights[place])}
        for when, shape in (("before", start), ("after", best)):
            loads = shape.predicted.loads[place]
            own[f"Estimated error {when}"] = number(loads.get("estimated_error"), "rel_error", 2)
            own[f"Unfamiliarity {when}"] = number(loads.get("unfamiliarity"))
        trust.append(own)
    note = (
        "In brackets are the 90% intervals. Each prediction was made before that shape was solved."
    )
    limit = "At an unfamiliarity of 1, predict begins to warn."
    return Section(
        "Loads",
        tables=[
            table_of("loads", "Before and after", rows, note=note),
            table_of("trust", "How far the model can be trusted", trust, note=limit),
        ],
    )


def _with_interval(loads: Numbers, name: str) -> str:
    value, low, high = (number(loads.get(name + end), digits=4) for end in ("", "_low", "_high"))
    return value if _DASH in (low, high) else f"{value} ({low} to {high})"


def _constraints_section(record: Optimisation, start: Shape, best: Shape) -> Section:
    before, after = _last_word(start), _last_word(best)
    broken = record.broken(after, by_solver=bool(best.solved))
    rows = [
        {
            "Constraint": text,
            "Bound": after.bounds[place],
            "Before": before.constraints[place],
            "After": after.constraints[place],
            "State": "broken"
            if place in broken
            else "at its bound"
            if after.slack[place] < 0.005
            else "met",
        }
        for place, text in enumerate(record.constraints)
    ]
    note = "Each at its worst condition, and by the solver where that has run."
    held = f"Held as they were: {', '.join(record.held)}." if record.held else ""
    return Section("Constraints", held, tables=[table_of("constraints", "Values", rows, note=note)])


def _search_section(record: Optimisation) -> Section:
    return Section(
        "Search",
        f"{record.shapes[-1].stop_text} The first point is the start, and each line is one search.",
        [
            Plot("objective", "Objective", plots.draw_history(record, "objective")),
            Plot("unfamiliarity", "Unfamiliarity", plots.draw_history(record, "unfamiliarity")),
        ],
    )


def _solver_section(record: Optimisation) -> Section:
    if record.tolerance is None:
        return Section("Solver checks", "There were none. `--solver` adds them.")
    rows = [
        [
            shape.name + (" (best)" if place == record.best else ""),
            number(shape.predicted.objective, digits=5),
            number(shape.solved.objective if shape.solved else None, digits=5),
            number(shape.error, "rel_error", 2),
            shape.failure or (_STOPS[shape.stop] if place else _DASH),
        ]
        for place, shape in enumerate(record.shapes)
    ]
    note = (
        "Each prediction was made before the model had trained on that shape. The error is that at "
        f"the worst condition, and the tolerance is {100 * record.tolerance:g}%."
    )
    header = ["Shape", "Predicted", "Solver", "Error", "Search"]
    return Section(
        "Solver checks", tables=[Table("checks", record.objective, header, rows, note=note)]
    )
