"""The PCA and t-SNE maps, side by side."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hpc_train.geometry.grids import Array
from hpc_train.problems.latents import LatentReader
from hpc_train.runfiles.headline import REL_L2
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.paths import SPLITS
from hpc_train.serving.embed.projection import Projection
from hpc_train.util.atomic import atomic_path

_MARKERS = dict(zip(SPLITS, "o^s", strict=True))
_COLOURS = dict(zip(SPLITS, ("C0", "C1", "C2"), strict=True))
_GREY = "0.7"
_LOG_RANGE = 8  # Positive values that span this factor get a logarithmic scale.
_NAMED = 3  # How many of the worst samples are named.
_ERRORS = (HEADLINE, REL_L2)


@matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})
def draw_embedding(
    path: Path, samples: LatentReader, found: Projection, colour: str, title: str
) -> None:
    """`colour` is `split` or a column. Markers show the split."""
    splits = np.array(samples.splits)
    figure = Figure(figsize=(12, 5.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    maps = {left: found.pca, right: found.tsne}
    figure.suptitle(title)
    shares = [f"component {n + 1} ({found.variance_ratio[n]:.0%} of the variance)" for n in (0, 1)]
    left.set(title="PCA", xlabel=shares[0], ylabel=shares[1])
    right.set(title=f"t-SNE, perplexity {found.perplexity:.3g}", xticks=[], yticks=[])
    if not found.perplexity:
        right.set_title("too few distinct samples for t-SNE: PCA again")

    if colour == "split":
        colours, missing = to_rgba_array([_COLOURS[split] for split in splits]), 0
    else:
        column = samples.columns[colour]
        share = colour.startswith(_ERRORS) or colour == "solid_fraction"
        colours = _colour_bar(figure, right, column.values, column.long_name, percent=share)
        missing = int((~np.isfinite(column.values)).sum())
    size = float(np.clip(12000 / len(splits), 4, 60))
    keys = []
    for split, marker in _MARKERS.items():
        if (own := splits == split).any():
            for axes, points in maps.items():
                axes.scatter(*points[own, :2].T, size, colours[own], marker=marker, linewidths=0)
            shade = _COLOURS[split] if colour == "split" else "0.25"
            keys.append(_key(f"{split} ({own.sum()})", marker, shade))
    if missing:
        keys.append(_key(f"no value ({missing})", "o", _GREY))
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    if colour.startswith(_ERRORS):
        names = _mark_worst(samples, samples.columns[colour].values, maps)
        right.set_xlabel(names, color="crimson", fontsize=8)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png", dpi=110)


def _colour_bar(figure: Figure, axes: Axes, values: Array, label: str, *, percent: bool) -> Array:
    """Each sample's colour."""
    known = values[np.isfinite(values)]
    if not known.size:
        return to_rgba_array([_GREY] * len(values))
    low, high = known.min(), known.max()
    logarithmic = low > 0 and high > _LOG_RANGE * low
    margin = (0.1 * abs(low) or 1) if low == high else 0
    norm = (LogNorm if logarithmic else Normalize)(low - margin, high + margin)
    scale = ScalarMappable(norm, matplotlib.colormaps["viridis"].with_extremes(bad=_GREY))
    text = FuncFormatter(lambda value, _: f"{100 * value:g}%" if percent else f"{value:g}")
    bar = figure.colorbar(scale, ax=axes, label=label, format=text)
    if logarithmic:
        bar.locator = LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))
        bar.minorformatter = NullFormatter()
    return np.asarray(scale.to_rgba(np.ma.masked_invalid(values)))


def _mark_worst(samples: LatentReader, errors: Array, maps: dict[Axes, Array]) -> str:
    """Number them on the maps, where names would cover each other, and return the key."""
    worst = [row for row in np.argsort(-errors)[:_NAMED] if not np.isnan(errors[row])]
    names = []
    for place, row in enumerate(worst, 1):
        names.append(f"{place}: {samples.splits[row]}/{samples.shots[row][-20:]}")
        for axes, points in maps.items():
            where: Any = points[row, :2]
            axes.annotate(str(place), where, (4, 4), textcoords="offset points", color="crimson")
    return f"largest errors\n{'   '.join(names)}" if names else ""


def _key(label: str, marker: str, colour: str) -> Line2D:
    return Line2D([], [], linestyle="", marker=marker, color=colour, label=label)
