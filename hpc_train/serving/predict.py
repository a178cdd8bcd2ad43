"""The `predict` command: a run's or an ensemble's predictions for new inputs, written to files."""

from pathlib import Path

from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.console import say
from hpc_train.distributed.placement import claim_device
from hpc_train.problems.conditions.values import Sweep
from hpc_train.problems.predictor import PredictJob, Predictor, PredictRequest
from hpc_train.runs.trained import load_predictor
from hpc_train.serving.sweeps import polar
from hpc_train.serving.sweeps.failures import Failures
from hpc_train.serving.sweeps.files import FilesJob
from hpc_train.serving.sweeps.plan import accepted, plan_sweep
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.netcdf import Attribute


def predict(
    run: Path,
    request: PredictRequest,
    epoch: int | None,
    device: str,
    trust_code: bool = False,
    sweep: Sweep | None = None,
) -> None:
    claimed = claim_device(device, SerialCommunicator())
    predictor = load_predictor(run, epoch, claimed, trust_code=trust_code)
    if sweep:
        job = _sweep_job(predictor, request, sweep)
    else:
        job = predictor.plan_predict(accepted(predictor, request))
    if lost := {path.resolve() for path in job.outputs} & {path.resolve() for path in job.sources}:
        raise InputError(f"--out would overwrite the input {lost.pop()}. Choose another name.")
    for folder in {path.parent for path in job.outputs}:
        make_folder(folder)

    attributes: dict[str, Attribute] = {"source": str(request.source)}
    if predictor.ensemble:
        attributes |= {"model_name": "ensemble", "members": ",".join(predictor.ensemble.members)}
        say(f"An ensemble of {len(predictor.weights)} runs.")
    else:
        weights = predictor.weights[0]
        attributes["model_name"] = weights.model_name
        attributes |= {"checkpoint": weights.checkpoint.name, "epoch": weights.epoch}
        say(f"Weights: {weights.checkpoint}")
    faults = job.run(attributes)
    first, *others = job.outputs
    more = f" and {others[0] if len(others) == 1 and sweep else f'{len(others)} more'}"
    say(f"Wrote {first}{more if others else ''}.")
    if faults:
        raise RunError("\n".join(faults))


def _sweep_job(predictor: Predictor, request: PredictRequest, sweep: Sweep) -> PredictJob:
    points, table = plan_sweep(predictor, request, sweep)
    for note in table.notes:
        say(note)
    kind = polar.PolarJob if request.out.suffix.lower() in polar.SUFFIXES else FilesJob
    job: PredictJob = kind(predictor, points, Failures(table.failures))
    job.sources = [*job.sources, *([sweep.table] if sweep.table else [])]
    return job
