"""Exporting a run, or an ensemble, to a file that runs without this package."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hpc_train.datasets.layout import grid_text
from hpc_train.datasets.offsets import float32_error
from hpc_train.distributed.console import say
from hpc_train.problems.steady.predict.training_range import sdf_scale
from hpc_train.runfiles.ensemble import Ensemble, is_ensemble
from hpc_train.runs.trained import Trained, load_trained
from hpc_train.serving.export.check import TOLERANCE, difference, plausible_inputs
from hpc_train.serving.export.formats import FORMATS, as_predictor
from hpc_train.serving.export.tracing import Committee, exportable, quiet, trace
from hpc_train.util.atomic import atomic_path, make_folder
from hpc_train.util.errors import InputError, RunError, describe
from hpc_train.util.version import FORMAT_VERSION, __version__

_CHECKED_BATCHES = (1, 3)
_TRACED_BATCH = 2
_NOTICED, _TOO_COARSE = 1e-3, 0.1  # Rounding errors, as shares of a field's variation.
_UNTRACEABLE = (
    "Its forward pass must use torch operations alone, and must not branch on a tensor's values "
    "or depend on the batch size: use torch.where for `if`, and x.shape[0] for len(x)."
)
_TRY_PT2 = "A .pt2 file keeps torch's own operators, so try that."


def export_run(run: Path, out: Path, epoch: int | None, trust_code: bool = False) -> None:
    """`out` is replaced only by a file that has passed the check."""
    members, scales = _load(run, epoch, trust_code)
    layout, statistics, suffix = members[0].layout, members[0].statistics, out.suffix.lower()
    _check_precision(members[0])
    models = [member.model for member in members]
    model = Committee(models, scales).eval() if scales else exportable(models[0])
    name = " + ".join(dict.fromkeys(member.options.model_name for member in members))
    make_folder(out.parent)
    for member in members:
        say(f"Weights: {member.checkpoint}")
    batches = [plausible_inputs(layout, statistics, count) for count in _CHECKED_BATCHES]
    expected = [as_predictor(model)(batch) for batch in batches]
    if not all(output.isfinite().all() for outputs in expected for output in outputs):
        raise InputError(
            f"{run} predicts values that are not finite, so no file can be checked against it. "
            "Choose an earlier epoch with --load_nth_state_file, or train again."
        )
    with _step(f"{name} cannot be traced for export.", _UNTRACEABLE):
        program = trace(model, plausible_inputs(layout, statistics, _TRACED_BATCH))
    remedy = _TRY_PT2 if suffix == ".onnx" else "Use torch's own operators and plain tensors."
    spreads = [statistics.fields[target]["std"] for target in layout.targets]
    with atomic_path(out) as temporary:
        with _step(f"{name} cannot be written as {suffix}.", remedy):
            FORMATS[suffix].write(program, _metadata(members), temporary)
        with _step(f"{name} does not run from a {suffix} file.", remedy):
            found = list(map(FORMATS[suffix].read(temporary), batches))
        worst = max(difference(*p, spreads, scales) for p in zip(found, expected, strict=True))
        if worst > TOLERANCE:
            raise RunError(
                f"The exported model differs from the run by {worst:.1e} of a field's standard "
                f"deviation, and the limit is {TOLERANCE:.0e}, so {out} was not written. Does "
                f"{name} draw random numbers, keep state between calls, or treat a batch of one "
                "apart?"
            )
    sizes = " and ".join(map(str, _CHECKED_BATCHES))
    say(f"Checked at batch sizes {sizes}: it differs by {worst:.1e}, of {TOLERANCE:.0e} allowed.")
    say(
        f"{out} ({out.stat().st_size / 1e6:.1f} MB) maps {', '.join(layout.given)} to "
        f"{', '.join(layout.targets)}{' and their deviations' if scales else ''} on "
        f"{grid_text(layout.grid)} cells."
    )


def _check_precision(trained: Trained) -> None:
    """An exported model takes and gives float32, in which a large offset leaves few digits."""
    layout, statistics = trained.layout, trained.statistics
    typical = statistics.typical(layout.targets)
    for name, offset in layout.offsets:
        variation = typical.get(name, statistics.fields[name]["std"])
        share = float32_error(offset) / variation if variation else 0
        found = (
            f"{name} lies near {offset:.7g} and varies by {variation:.2g}, so the float32 of an "
            f"exported model rounds it by {share:.1%} of that."
        )
        if share > _TOO_COARSE:
            raise InputError(
                f"{found} Use `hpc-train predict` or load_surrogate, which keep the variation, or "
                f"train on {name} relative to a reference value."
            )
        if share > _NOTICED:
            say(f"Warning: {found} `hpc-train predict` and load_surrogate do not.")


def _load(run: Path, epoch: int | None, trust_code: bool) -> tuple[list[Trained], list[float]]:
    """The models, and for an ensemble each target's calibration."""
    if not is_ensemble(run):
        return [load_trained(run, epoch, "cpu", trust_code=trust_code)], []
    if epoch is not None:
        raise InputError(
            "An ensemble is calibrated for its members' best weights. For another epoch, name a "
            "member."
        )
    ensemble = Ensemble.read(run)
    members = [load_trained(f, None, "cpu", trust_code=trust_code) for f in ensemble.folders(run)]
    return members, [ensemble.scales[target] for target in members[0].layout.targets]


def _metadata(members: Sequence[Trained]) -> dict[str, Any]:
    layout, frame, fields = members[0].layout, members[0].frame, members[0].statistics.fields
    axes = list(frame.coordinates(layout.grid))
    described = {name: frame.attributes(name) for name in (*layout.given, *layout.targets, *axes)}
    return {
        "format_version": FORMAT_VERSION,
        "hpc_train_version": __version__,
        "input_fields": layout.given,
        "output_fields": layout.targets,
        "outputs": ["prediction", "deviation"] if len(members) > 1 else ["prediction"],
        "axes": axes,
        "grid": layout.grid,
        "origin": frame.origin,
        "spacing": frame.spacing,
        "sdf_scale": sdf_scale(layout, members[0].statistics, frame),
        "units": {name: own["units"] for name, own in described.items()},
        "long_names": {name: own["long_name"] for name, own in described.items()},
        "masked": layout.masked,
        "input_ranges": {
            name: [fields[name]["low"], fields[name]["high"]] for name in layout.given
        },
        "models": [
            {"name": m.options.model_name, "epoch": m.epoch, "step": m.step} for m in members
        ],
    }


@contextmanager
def _step(fault: str, remedy: str) -> Iterator[None]:
    """Silences an exporter, and cuts its error down to the first line of the cause."""
    try:
        with quiet():
            yield
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{fault} {remedy} The cause: {_first_line(error)}") from None


def _first_line(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return describe(error).splitlines()[0][:300]
