"""Exporting a run, or an ensemble, to a file that runs without this package."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.console import say
from hpc_train.distributed.placement import claim_device
from hpc_train.runs.trained import load_predictor
from hpc_train.serving.export.formats import FORMATS
from hpc_train.serving.export.tracing import BATCH, FileModel, quiet, trace
from hpc_train.util.atomic import atomic_path, make_folder
from hpc_train.util.errors import InputError, RunError, describe
from hpc_train.util.version import FORMAT_VERSION, __version__

TOLERANCE = 1e-4
_ROUNDING = 4 * torch.finfo(torch.float32).eps
_CHECKED_BATCHES = (1, 3)
_TRACED_BATCH = 2
_UNTRACEABLE = (
    "Its forward pass must use torch operations alone, and must not branch on a tensor's values "
    "or depend on the batch size: use torch.where for `if`, and x.shape[0] for len(x)."
)
_TRY_PT2 = "A .pt2 file keeps torch's own operators, so try that."


def export_run(
    run: Path,
    out: Path,
    epoch: int | None,
    trust_code: bool = False,
    case: Path | None = None,
    grid: tuple[int, ...] | None = None,
) -> None:
    """`out` is replaced only by a file that has passed the check."""
    device, suffix = claim_device("cpu", SerialCommunicator()), out.suffix.lower()
    predictor = load_predictor(run, epoch, device, trust_code=trust_code)
    if case:
        predictor.fix_mesh(case)
    if grid:
        predictor.use_grid(grid, "--grid")
    plan = predictor.plan_export()
    model = FileModel(predictor, plan.stacked, plan.numbers)
    name = " + ".join(dict.fromkeys(weights.model_name for weights in predictor.weights))
    make_folder(out.parent)
    for weights in predictor.weights:
        say(f"Weights: {weights.checkpoint}")
    batches = [plan.example(count) for count in _CHECKED_BATCHES]
    with torch.no_grad():
        expected = [(plan.expected or predictor.model)(batch) for batch in batches]
    if not all(output.isfinite().all() for outputs in expected for output in outputs.values()):
        raise InputError(
            f"{run} predicts values that are not finite, so no file can be checked against it. "
            "Choose an earlier epoch with --load_nth_state_file, or train again."
        )
    with _explaining(f"{name} cannot be traced for export.", _UNTRACEABLE):
        axes = [plan.free_axes[n] if plan.free_axes else BATCH for n in model.input_names]
        program = trace(model, model.packed(plan.example(_TRACED_BATCH)), axes)
    remedy = _TRY_PT2 if suffix == ".onnx" else "Use torch's own operators and plain tensors."
    metadata = {
        "format_version": FORMAT_VERSION,
        "hpc_train_version": __version__,
        "input_fields": predictor.inputs,
        "output_fields": [name for name in predictor.targets if name not in plan.numbers],
        **({"output_numbers": plan.numbers} if plan.numbers else {}),
        "outputs": model.output_names,
        **plan.metadata,
        "models": [
            {"name": own.model_name, "epoch": own.epoch, "step": own.step}
            for own in predictor.weights
        ],
    }
    if plan.free_axes:
        named = {
            f"{n}{end}": own for n, own in plan.free_axes.items() for end in ("", "_hat", "_std")
        }
        metadata["free_axes"] = {n: named[n] for n in (*model.input_names, *model.output_names)}
    scales = predictor.ensemble.scales if predictor.ensemble else {}
    with atomic_path(out) as temporary:
        with _explaining(f"{name} cannot be written as {suffix}.", remedy):
            FORMATS[suffix].write(program, model.input_names, metadata, temporary)
        with _explaining(f"{name} does not run from a {suffix} file.", remedy):
            exported = FORMATS[suffix].read(temporary)
            found = [model.unpacked(exported(*model.packed(batch))) for batch in batches]
        pairs = zip(found, expected, strict=True)
        worst = max(difference(*pair, plan.spreads, scales) for pair in pairs)
        if worst > TOLERANCE:
            raise RunError(
                f"The exported model differs from the run by {worst:.1e} of a field's "
                f"{plan.spread_name}, and the limit is {TOLERANCE:.0e}, so {out} was not written. "
                f"Does {name} draw random numbers, keep state between calls, or treat a batch of "
                "one differently?"
            )
    sizes = " and ".join(map(str, _CHECKED_BATCHES))
    checked = "on two cases of other sizes" if plan.free_axes else f"at batch sizes {sizes}"
    say(f"Checked {checked}: it differs by {worst:.1e}, of {TOLERANCE:.0e} allowed.")
    deviations = " and their deviations" if scales else ""
    say(
        f"{out} ({out.stat().st_size / 1e6:.1f} MB) maps {', '.join(predictor.inputs)} to "
        f"{', '.join(predictor.targets)}{deviations}{predictor.domain}."
    )


@contextmanager
def _explaining(fault: str, remedy: str) -> Iterator[None]:
    """Silences an exporter, and cuts its error down to the first line of the cause."""
    try:
        with quiet():
            yield
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        first_line = describe(cause).splitlines()[0][:300]
        raise InputError(f"{fault} {remedy} The cause: {first_line}") from None


def difference(
    found: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    spreads: Mapping[str, float],
    scales: Mapping[str, float],
) -> float:
    """The largest in any cell, in units of the target's standard deviation in `spreads`.

    `scales` are an ensemble's: they magnify its members' rounding in `{target}_std`.
    """
    if any(name not in found or found[name].shape != own.shape for name, own in expected.items()):
        return math.inf
    largest = []
    for target, spread in spreads.items():
        # A pressure of 1e5 that varies by 1 has last bits far above the tolerance.
        rounding = _ROUNDING * expected[target].abs()
        gains = {target: 1.0} | ({f"{target}_std": max(scales[target], 1)} if scales else {})
        for name, gain in gains.items():
            excess = (found[name] - expected[name]).abs() / gain - rounding
            largest.append(excess.max().double() / (spread or 1.0))
    return torch.stack(largest).max().clip(min=0).nan_to_num(math.inf, math.inf).item()
