"""Signs that a new run's modes do not describe its flow."""

from collections.abc import Iterator

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.problems.mesh.set_warnings import set_warnings
from hpc_train.problems.mesh.unsteady.anchors import places_of, stencil
from hpc_train.problems.mesh.unsteady.cases import at_anchors, geometry_code
from hpc_train.problems.mesh.unsteady.modes import Modes
from hpc_train.problems.mesh.unsteady.reading import TrajectorySet, as_states, place_counts

_ENOUGH_IN_TRAINING, _ENOUGH_HELD_OUT = 0.99, 0.8  # Shares of the variance.
_SHOTS_TRIED = 8
_REMEDY = "A rollout lacks the rest. Add cases, or train on a grid: import them with --grid."


def mode_warnings(data: TrajectorySet, modes: Modes) -> Iterator[str]:
    """For a set from `summarised`."""
    parameters, count = modes.encoding.parameters, len(modes.sizes)
    yield from set_warnings(data, parameters)
    held_out = data.splits["others"][:_SHOTS_TRIED]
    for shot in held_out:
        parameters.require_fit(
            data.summaries[shot].parameters, data.layout.inputs.scalars, str(shot)
        )
    if modes.held_share < _ENOUGH_IN_TRAINING:
        share = f"{modes.held_share:.1%} of the training frames' variance"
        yield f"Warning: {count} modes hold only {share}. {_REMEDY}"
    elif held_out:
        missed, whole = np.sum([_variances(data.read(shot), modes) for shot in held_out], axis=0)
        if missed > (1 - _ENOUGH_HELD_OUT) * whole:
            share = f"{1 - missed / whole:.0%} of the held-out frames' variance"
            yield f"Warning: the training frames' {count} modes hold only {share}. {_REMEDY}"


def _variances(shot: MeshShot, modes: Modes) -> tuple[float, float]:
    """Of one frame: what the modes miss, and all. A frame near the mean has the usual variance."""
    encoding, live = modes.encoding, modes.live
    counts = place_counts(shot, encoding.layout)
    fields = {name: shot.value(name)[None] for name in encoding.layout.targets.all}
    to_anchors = stencil(places_of(shot, counts, encoding.lengths), modes.anchors)
    state, code = as_states(fields, counts, encoding.layout)[0], geometry_code(shot, encoding)
    departure = at_anchors(state, to_anchors, code, encoding)[live] - modes.mean
    weights = modes.weights[live.nonzero()[0]]
    rest = departure - (modes.shapes @ (weights * departure)) @ modes.shapes
    return weights @ rest**2, max(weights @ departure**2, np.square(modes.sizes).sum())
