"""Looking at a mesh set without training on it, and so without torch."""

import hashlib
from dataclasses import replace

import numpy as np

from hpc_train.distributed.console import progress, say
from hpc_train.problems.base import CheckRequest, DataPreview
from hpc_train.problems.mesh.mesh_set import MeshSet, open_set
from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.problems.mesh.scaling import ParameterScaling
from hpc_train.problems.mesh.set_warnings import (
    refuse_loads_as_inputs,
    set_warnings,
    unread_parameters,
)
from hpc_train.util.errors import InputError

_BYTES_PER_ROW = 200  # Of a point's features and targets, roughly.
_LOADS_SHOWN = ("force_x", "force_y", "force_z", "Cd", "Cl", "Cm")


def check_set(options: MeshOptions, request: CheckRequest) -> None:
    if request.unlabelled:
        raise InputError("--unlabelled is for grids. Every mesh shot needs its flow.")
    data, summaries, faults = open_set(options), {}, []
    with progress("Checking") as show:
        for done, shot in enumerate(data.shots, 1):
            try:
                summaries[shot] = data.summarise(shot)
            except InputError as error:
                faults.append(str(error))
            show(done / len(data.shots), "")
    if faults:
        raise InputError("\n  ".join([f"bad shots in {options.data_dir}: {len(faults)}", *faults]))
    data = replace(data.divided(), summaries=summaries)
    refuse_loads_as_inputs(data)
    say("\n".join([*_description(data), *unread_parameters(data)]))
    scaling = ParameterScaling.of([summaries[shot] for shot in data.splits["train"]])
    warnings = list(set_warnings(data, scaling))
    first: dict[str, str] = {}
    twins = [
        (k, own) for k, value in data.checksums.items() if (own := first.setdefault(value, k)) != k
    ]
    if twins:
        warnings.append(
            f"Warning: {len(twins)} shots repeat another, such as {' and '.join(twins[0])}."
        )
    verdict = (
        "Every shot can be read, but see the warnings." if warnings else "Every shot is sound."
    )
    say("\n".join([*warnings, verdict]))


def preview_set(options: MeshOptions) -> DataPreview:
    """The digest is of the shots' names, and of the values of each split's first shot."""
    data = open_set(options).divided()
    firsts = {split: data.summarise(shots[0]) for split, shots in data.splits.items()}
    contents = [[key for key, _ in data.named()], [own.checksum for own in firsts.values()]]
    rows = firsts["train"].points + firsts["train"].faces
    return DataPreview(
        splits=list(data.splits),
        digest=hashlib.sha256(ascii(contents).encode()).hexdigest()[:16],
        memory_bytes=len(data.shots) * rows * _BYTES_PER_ROW,
    )


def _description(data: MeshSet) -> list[str]:
    layout, summaries = data.layout, [data.summaries[shot] for shot in data.shots]
    counts = ", ".join(f"{len(shots)} {split}" for split, shots in data.splits.items())
    lines = [
        f"{data.options.data_dir}: {counts}; {data.extent()}.",
        f"Inputs: {', '.join(('the geometry', *layout.inputs.all))}.",
        f"Targets: {', '.join(layout.targets.all)}.",
    ]
    ranges = {
        name: [own.parameters[n] for own in summaries]
        for n, name in enumerate(layout.inputs.scalars)
    }
    for n, name in enumerate(layout.targets.all):
        label = name if name in layout.targets.scalars else f"mean of {name}"
        ranges[label] = [own.means[n] for own in summaries]
    for name in _LOADS_SHOWN:
        if known := [own.loads[name] for own in summaries if name in own.loads]:
            ranges[name] = known
    return lines + [f"  {k}: {np.min(own):.4g} to {np.max(own):.4g}" for k, own in ranges.items()]
