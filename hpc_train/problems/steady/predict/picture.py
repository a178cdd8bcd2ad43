"""A picture of one predicted flow."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.painter import PredictedFlow, paint_flow
from hpc_train.problems.steady.predict.own_files import SOFTWARE
from hpc_train.util.plotting.style import save_figure
from hpc_train.util.version import FORMAT_VERSION


def draw_answer(
    path: Path,
    lines: Sequence[str],
    fields: Mapping[str, Array],
    layout: Layout,
    frame: Frame,
    reference: str,
) -> None:
    """`lines` are the heading, and `reference` says where any true flow comes from."""
    predicted, truth, deviation = (
        {name: fields[name + suffix] for name in layout.targets if name + suffix in fields}
        for suffix in ("_hat", "", "_std")
    )
    flow = PredictedFlow(frame, fields.get(SDF), predicted, truth, deviation)
    metadata = {"format_version": str(FORMAT_VERSION), "Software": SOFTWARE}
    save_figure(paint_flow(flow, heading=lines, reference=reference), path, 110, metadata)
