"""The sections that a mesh run adds to its report."""

from collections.abc import Mapping

from hpc_train.problems.mesh.report.case import PredictedCase
from hpc_train.problems.mesh.report.loads import loads_section
from hpc_train.problems.mesh.report.pictures import (
    Picture,
    flow_picture,
    paint_pictures,
    surface_picture,
)
from hpc_train.problems.mesh.report.wall_lines import draw_walls
from hpc_train.problems.painter import ERROR_PERCENTILE, MOST_TARGETS
from hpc_train.problems.trust.report import estimates_section
from hpc_train.runfiles.headline import beats
from hpc_train.runfiles.run import ERROR, Run
from hpc_train.runfiles.sample_scores import SampleScores
from hpc_train.util.plotting.sections import Plot, Section
from hpc_train.util.plotting.style import number

_LEAST_GAIN = 2.0  # Even random weights can be somewhat better than a uniform field.
_MEAN_FIELD = "On meshes, the mean field is uniform, at the training shots' mean."


def mesh_sections(run: Run) -> list[Section]:
    baseline = _baseline(run)
    if not (scored := next(iter(run.scored.values()), None)):
        return [baseline]
    loads = loads_section(scored)
    if scored.split != run.verdict_split or not run.is_own_data(scored.split):
        loads.text, loads.verdict = f"{loads.verdict} {loads.text}", ""
    elif loads.verdict and not run.is_inference_current:
        loads.verdict = f"With the weights that were last inferred: {loads.verdict}"
    estimates = estimates_section(scored.predictions, scored.split)
    return [baseline, loads, estimates, *_pictures(scored)]


def _baseline(run: Run) -> Section:
    """It adds only to the top of the page."""
    section, split = Section("Baseline"), run.verdict_split
    fields = [quantity.name for quantity in run.quantities if quantity.is_field]
    if not (split and fields):
        return section
    section.verdict, weak = _MEAN_FIELD, []
    for name in fields:
        error, baseline = run.score(split, f"{ERROR}_{name}"), run.baseline(split, name)
        if error and baseline and beats(error, baseline) and baseline < _LEAST_GAIN * error:
            weak.append(name)
    if weak:
        section.findings.append(
            f"For {', '.join(weak)}, the model has learnt little: its {split} error is over half "
            "of a uniform field's."
        )
    return section


def _pictures(scored: SampleScores) -> list[Section]:
    if not scored.predictions.ragged:
        return []
    flows, surfaces, walls, methods = {}, {}, {}, []
    for pick, shot in scored.picks().items():
        case = PredictedCase(scored.predictions, shot)
        flows[pick] = flow_picture(case)
        methods.append(_method(case))
        if case.mesh.dim == 3:
            surfaces[pick] = surface_picture(case)
        elif case.targets("face"):
            walls[f"{pick}: {shot}"] = case
        case.mesh.points, case.mesh.cells = case.mesh.points[:0].copy(), None  # They may be large.
    fields, wall = Section("Flow fields"), Section("Wall")
    fields.plots = _plots("fields", flows, scored)
    if fields.plots:
        fields.text = (
            f"The pictures are zoomed to where the flow varies. {' '.join(dict.fromkeys(methods))} "
            "Where there is no fluid, they are grey. The error is prediction minus truth. Its "
            f"largest value is that in the picture, and its scale holds {ERROR_PERCENTILE}% of the "
            "pixels."
        )
        if len(case.targets("point")) > MOST_TARGETS:
            fields.text += f" The first {MOST_TARGETS} targets are shown."
    if walls:
        wall.plots = [Plot("wall", f"Along the wall, in {scored.split} samples", draw_walls(walls))]
        wall.text = (
            "Each body, or piece of wall, has its own colour. Friction is the component along the "
            "wall, and is positive towards the right of the plot."
        )
    elif plots := _plots("wall", surfaces, scored):
        wall.plots, wall.text = plots, "Friction is shown by its magnitude."
    return [wall, fields]


def _plots(stem: str, pictures: Mapping[str, Picture], scored: SampleScores) -> list[Plot]:
    drawn, plots = {pick: own for pick, own in pictures.items() if own}, []
    for pick, figure in zip(drawn, paint_pictures(list(drawn.values())), strict=True):
        error = number(scored.error(shot := scored.shot(pick)), scored.metric)
        title = f"The {pick} {scored.split} sample: {shot}, {error}"
        plots.append(Plot(f"{stem}_{pick}", title, figure))
    return plots


def _method(case: PredictedCase) -> str:
    if case.mesh.dim == 3:
        return "They are slices, in which each pixel has the value of the nearest point."
    if case.mesh.cells:
        return "They show the mesh's own cells."
    return "Without the shots' cells, the values are interpolated between the points."
