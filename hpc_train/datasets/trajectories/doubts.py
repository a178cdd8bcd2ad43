"""Signs that a set of trajectories is misread, or that a model will lack an input."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

import numpy as np

from hpc_train.datasets.axes import CLOCKS
from hpc_train.datasets.files import Fault
from hpc_train.datasets.frame_view import OneFrame
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.datasets.trajectories.reader import TrajectoryReader
from hpc_train.geometry.seams import seam_warnings
from hpc_train.util.errors import InputError

_COMPARED = 8
# These label or describe a trajectory, and do not steer its flow.
_LABELS = {*CLOCKS, "m", "seed", "index", "format_version", "reference_length", "reference_speed"}


def trajectory_warnings(
    layout: Layout, shots: Sequence[Shot], *, with_attributes: bool
) -> list[str]:
    """From a few trajectories across the set. `with_attributes`, those may be parameters too."""
    places = np.unique(np.linspace(0, len(shots) - 1, _COMPARED).round().astype(int))
    seen: dict[str, set[bytes]] = defaultdict(set)
    found: dict[str, str] = {}
    seams: list[list[str]] = []
    with closing(Reader(layout)) as steady, closing(TrajectoryReader(layout)) as reader:
        for shot in (shots[place] for place in places):
            with suppress(InputError), steady.opened(shot) as file:
                for name, digest in _unused_constants(file, shot, layout, with_attributes):
                    seen[name].add(digest)
                if file.has_other_spacing(layout):
                    found.setdefault("cells", f"{shot} has other cell sizes than the first ones.")
                last = reader.frames(shot, reader.times(shot).frames - 1, 1)
                if any(layout.periodic):
                    fluid = reader.constants(shot)[1][None, None]
                    seams.append([*seam_warnings(layout.targets, last, fluid, layout.periodic)])
                if not last.any():
                    found.setdefault(
                        "zeros",
                        f"{shot} ends with a frame that is 0 everywhere, which counts as a flow. "
                        "If it only pads the trajectory, store NaN there.",
                    )
    if seams and all(seams):  # In one frame, a shock may happen to lie on the seam.
        found |= {text: text.removeprefix("Warning: ") for text in seams[0]}
    if varying := [name for name, digests in seen.items() if len(digests) > 1]:
        found["inputs"] = (
            f"the model does not see {', '.join(varying)}, in which the trajectories differ. If "
            f"the flow depends on that, pass --inputs {','.join([*layout.inputs, *varying])}."
        )
    return list(found.values())


def _unused_constants(
    file: ShotFile, shot: Shot, layout: Layout, with_attributes: bool
) -> Iterator[tuple[str, bytes]]:
    """The parameters and static fields that are no inputs, each with a digest of its values."""
    names = file.other_names(layout.given + layout.targets)
    names += [name for name in file.file.attributes() if with_attributes and name not in names]
    walls = file.walls(None) if layout.masked else None
    for name in names:
        if name in _LABELS or name in layout.inputs or name in file.axes.coordinates:
            continue
        with suppress(KeyError, Fault):  # It is a link to nothing, or on another grid.
            variable = file.find(name)
            # `--rename NAME=unused` is how a user sets a variable aside.
            if name == "unused" or isinstance(variable, OneFrame) or (walls and variable is walls):
                continue
            if variable and variable.shape == (shot.count,) and variable.axis_names() == (name,):
                continue  # The samples' own coordinate.
            if (value := file.parameter(name, shot)) is not None:
                yield name, repr(value).encode()
            elif variable:
                values = file.read(variable, layout.grid, shot, patched=False)
                yield name, hashlib.sha256(values.data).digest()
