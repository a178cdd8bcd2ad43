"""The `predict` command: a run's or an ensemble's predictions for new inputs, written to files."""

from pathlib import Path

from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.console import say
from hpc_train.distributed.placement import claim_device
from hpc_train.problems.predictor import PredictRequest
from hpc_train.runs.trained import load_predictor
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.netcdf import Attribute


def predict(
    run: Path, request: PredictRequest, epoch: int | None, device: str, trust_code: bool = False
) -> None:
    claimed = claim_device(device, SerialCommunicator())
    predictor = load_predictor(run, epoch, claimed, trust_code=trust_code)
    if unknown := [flag for flag in request.flags() if flag not in predictor.predict_flags]:
        raise InputError(
            f"--{unknown[0]} does not apply to {predictor.weights[0].model_name}, whose inputs are "
            f"{', '.join(predictor.inputs)}. Leave it out."
        )
    job = predictor.plan_predict(request)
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
    say(f"Wrote {first} and {len(others)} more." if others else f"Wrote {first}.")
    if faults:
        raise RunError("\n".join(faults))
