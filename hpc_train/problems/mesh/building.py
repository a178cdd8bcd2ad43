"""From a data set, and a checkpoint if there is one, to the task of a run."""

import math
from dataclasses import replace
from typing import Any

from hpc_train.config.plugins import is_plugin
from hpc_train.datasets.find_files import read_manifest
from hpc_train.datasets.loader import Samples
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.staging import stage
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.probes.memory import available_bytes
from hpc_train.problems.mesh.cases import held_bytes, hold_cases, stream_cases
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.history import (
    ShotHistory,
    mesh_sources,
    warn_of_trained_shots,
    without_trained_held_out,
)
from hpc_train.problems.mesh.inheriting import with_new_shapes
from hpc_train.problems.mesh.measuring import measure_encoding
from hpc_train.problems.mesh.mesh_set import MeshSet, open_set
from hpc_train.problems.mesh.model import ENCODING, SAMPLE_SIZE, MeshModel
from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.problems.mesh.samples import SCORED_ROWS, DrawnCases, SampleSize, ScoredCases
from hpc_train.problems.mesh.scaling import ParameterScaling
from hpc_train.problems.mesh.set_warnings import (
    refuse_loads_as_inputs,
    set_warnings,
    unread_parameters,
)
from hpc_train.problems.mesh.setup import MeshSetup
from hpc_train.problems.mesh.task import MeshTask
from hpc_train.problems.setup import SetupContext, refuse_changed_data, seeded, wanted_splits
from hpc_train.runfiles.stored import to_stored
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_POINTS, _FACES = 256, 64  # In a training sample, by default.
_MEMORY_SHARE = 0.5
# Preparing every point of a larger shot would take longer than preparing those that are drawn.
_LARGEST_HELD = 200_000
_VALIDATION_SHARE = 0.02  # Of the time. Scoring a point costs about a third of training on it.


def training_setup(
    options: MeshOptions, saved: Checkpoint | None, context: SetupContext
) -> MeshSetup:
    comm, reading = context.comm, ShotReading(context.comm, context.stop_if_asked)
    with comm.checking():
        _refuse_depth(options)
    encoding = saved.read(ENCODING, Encoding) if saved else None
    data = comm.on_root(lambda: open_set(options, encoding.layout if encoding else None))
    options = data.options
    if options.stage_to:
        staged = stage(data.splits, options.data_dir, options.stage_to, comm, context.stop_if_asked)
        data = replace(data, splits=staged)
    if saved and encoding:
        history, size = ShotHistory.of(saved), saved.read(SAMPLE_SIZE, SampleSize)
        data = _resumed(data.summarised(reading, history.summaries), history, context)
    else:
        data, trained, encoding = _started(data.summarised(reading, {}), comm)
        summaries = {key: data.summaries[shot] for key, shot in data.named()}
        train = [data.summaries[shot] for shot in data.splits["train"]]
        imported = comm.on_root(lambda: read_manifest(options.data_dir).get("import_options", {}))
        seen = sorted({*trained, *(own.checksum for own in train)})
        history = ShotHistory(summaries, seen, imported)
        warn_of_trained_shots(data, history.trained)
        if encoding and not is_plugin(options.model_name):  # Ours can be given a wider code.
            encoding = with_new_shapes(encoding, data, reading)
        encoding = encoding or measure_encoding(data, reading, options.no_slip)
        for text in (*unread_parameters(data), *set_warnings(data, encoding.parameters)):
            say(text)
        size = SampleSize(
            min(options.sample_points or _POINTS, max(own.points for own in train)),
            min(options.sample_faces or _FACES, max(own.faces for own in train)),
        )

    def make_model(seed: int) -> MeshModel:
        with seeded(seed):
            return MeshModel(encoding, options, size)

    with comm.checking():
        _require_usable_parameters(data, encoding)
        model = make_model(options.seed).to(context.device)
    in_memory = _fits_in_memory(data, encoding, comm)
    cases = hold_cases(data, encoding, reading) if in_memory else stream_cases(data, encoding)
    drawn = DrawnCases([cases[s] for s in data.splits["train"]], encoding, size, options.seed)
    splits: dict[str, Samples] = {
        split: drawn if split == "train" else ScoredCases([cases[s] for s in shots], encoding)
        for split, shots in data.splits.items()
    }
    return MeshSetup(
        task=MeshTask(splits, model),
        description=_describe(data, in_memory),
        digests=data.checksums,
        make_model=make_model,
        in_memory=in_memory,
        options=_validation_interval(data, len(drawn) * (size.points + size.faces))
        | options.given(),
        stored={ENCODING: to_stored(encoding), SAMPLE_SIZE: to_stored(size), **history.entry()},
        losses=options.losses,
        data=data,
        training=history.training,
        trained=set(history.trained),
    )


def inference_setup(
    options: MeshOptions, saved: Checkpoint, context: SetupContext, splits: tuple[str, ...]
) -> MeshSetup:
    comm, history = context.comm, ShotHistory.of(saved)
    with comm.checking():
        model = MeshModel.of_run(saved, options).to(context.device)
    encoding = model.encoding
    data = comm.on_root(lambda: open_set(options, encoding.layout))
    is_own_folder = str(options.data_dir) == str(saved.options["data_dir"])
    data = data.summarised(ShotReading(comm), history.summaries if is_own_folder else {})
    known = history.regrouped(data, None)
    if data.is_drawn and (known.splits or "" in data.splits):
        # A fold leaves the set's own test split out.
        data = known if known.splits and options.folds else history.regrouped(data, "test")
    with comm.checking():
        data = replace(data, splits=wanted_splits(data.splits, splits, options.data_dir))
        _require_usable_parameters(data, encoding)
    warn_of_trained_shots(data, history.trained)
    for text in set_warnings(data, encoding.parameters):
        say(text)
    cases = stream_cases(data, encoding)
    scored = {s: ScoredCases([cases[x] for x in own], encoding) for s, own in data.splits.items()}
    return MeshSetup(
        task=MeshTask(scored, model),
        description=_describe(data, None),
        digests=data.checksums,
        make_model=lambda seed: model,
        losses=options.losses,
        data=data,
        training=history.training,
        trained=set(history.trained),
    )


def _refuse_depth(options: MeshOptions) -> None:
    for own in getattr(options, "stages", None) or ():
        if own.depth or own.blocks == ("grow",):
            raise InputError(
                "stages: grow and depth run a network's first blocks alone, and a network on "
                "meshes always runs whole. Leave them out; `blocks` chooses what a stage trains."
            )


def _started(data: MeshSet, comm: Communicator) -> tuple[MeshSet, list[str], Encoding | None]:
    """The splits of a new run. With `init_from`, also the checksums of the shots that its weights
    have seen, and the encoding that they were trained with, if that suits this set."""

    def read_sources() -> tuple[list[str], Encoding | None]:
        sources = mesh_sources(data.options.init_from or ())
        trained = [own for saved in sources for own in ShotHistory.of(saved).trained]
        encodings = (saved.read(ENCODING, Encoding) for saved in reversed(sources))
        return trained, next((own for own in encodings if own.layout == data.layout), None)

    trained, encoding = comm.on_root(read_sources)
    with comm.checking():
        refuse_loads_as_inputs(data)
        divided = data.divided()
        if encoding:
            _require_inheritable(divided, encoding)
    if trained and data.is_drawn and not data.options.folds:
        divided = without_trained_held_out(divided, trained)
    return divided, trained, encoding


def _require_inheritable(data: MeshSet, encoding: Encoding) -> None:
    """The inherited encoding must not drop what this set varies, or undo what the user asks."""
    scaling, wanted = encoding.parameters, data.options.no_slip
    varied = ParameterScaling.of([data.summaries[shot] for shot in data.splits["train"]]).varied
    for n, name in enumerate(data.layout.inputs.scalars):
        if n in varied and n not in scaling.varied:
            raise InputError(
                f"init_from: {name} varies in {data.options.data_dir}, but was constant in that "
                "run, so its network cannot read it. Train without init_from."
            )
    if wanted is not None and wanted != bool(encoding.boundary_layer):
        raise InputError("init_from: that run has another no_slip. Leave one of the two out.")


def _resumed(data: MeshSet, history: ShotHistory, context: SetupContext) -> MeshSet:
    with context.comm.checking():
        now = data.divided()
        if data.options.init_from and data.is_drawn and not data.options.folds:
            now = history.regrouped(data, "train")
        before = {key: own.checksum for key, own in history.summaries.items()}
        refuse_changed_data(before, now.checksums, data.options.data_dir, context.run)
    return now


def _require_usable_parameters(data: MeshSet, encoding: Encoding) -> None:
    for shot in data.shots:
        values = data.summaries[shot].parameters
        encoding.parameters.require_fit(values, data.layout.inputs.scalars, str(shot))


def _fits_in_memory(data: MeshSet, encoding: Encoding, comm: Communicator) -> bool:
    loading, needed, room = data.options.loading, held_bytes(data, encoding), available_bytes()
    with comm.checking():
        if loading == "memory" and needed > room:
            raise InputError(
                f"The data take {needed / 1e9:.1f} GB, and {room / 1e9:.1f} GB are free for them "
                f"on {comm.hosts[comm.rank]}. Pass --loading stream."
            )
    if loading != "auto":
        return loading == "memory"
    largest = max(own.points + own.faces for own in data.summaries.values())
    return largest <= _LARGEST_HELD and not comm.any(needed > _MEMORY_SHARE * room)


def _validation_interval(data: MeshSet, rows_per_epoch: int) -> dict[str, Any]:
    held_out = [data.summaries[shot] for key, shot in data.named() if not key.startswith("train/")]
    rows = sum(min(own.points, SCORED_ROWS) + min(own.faces, SCORED_ROWS) for own in held_out)
    epochs = math.ceil(rows / 3 / _VALIDATION_SHARE / max(1, rows_per_epoch))
    return {"validate_every": f"{max(1, epochs)} epochs"}


def _describe(data: MeshSet, in_memory: bool | None) -> str:
    inputs = ("geometry", *data.layout.inputs.all)
    parts = [
        ", ".join(f"{len(shots)} {split}" for split, shots in data.splits.items()),
        f"{', '.join(inputs)} -> {', '.join(data.layout.targets.all)} on {data.extent()}",
    ]
    if in_memory is not None:
        parts.append("in memory" if in_memory else "streamed from disk")
    return f"Data: {data.options.data_dir}: {'; '.join(parts)}."
