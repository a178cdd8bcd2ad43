import pytest
import torch
from hpc_train.training.stepper import AdasumStepper, Stepper

from hpc_train.data.loader import Share
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.task import Scores


def one_step(micro_batches, kind=Stepper, clip_norm=0, **settings):
    """SGD at rate 1 on the loss w . x, so the weights end at minus the mean of x."""
    model = torch.nn.Linear(2, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    stepper = kind(
        model,
        torch.optim.SGD(model.parameters()),
        SerialCommunicator(),
        PhaseClock(torch.device("cpu")),
        metric_names=["first"],
        clip_norm=clip_norm,
        **{"fp16": False, "predivide": 1} | settings,
    )
    count = sum(map(len, micro_batches))
    update = stepper.step(
        Share([{"x": torch.tensor(rows)} for rows in micro_batches], count, count),
        lambda batch: Scores(model(batch["x"]).sum(), {"first": batch["x"][:, 0]}),
        1.0,
        lambda: [5.0],
    )
    return update, (-model.weight[0]).tolist()


@pytest.mark.parametrize("kind", [Stepper, AdasumStepper])
def test_uneven_micro_batches_are_weighted_by_count(kind):
    update, mean = one_step([[[1.0, 0.0], [2.0, 0.0]], [[6.0, 12.0]]], kind)
    assert mean == pytest.approx([3, 4])
    assert (update.applied, update.votes, update.meters.means("")) == (True, [5], {"first": 3})
    assert one_step([[[3.0, 4.0]]], kind, clip_norm=1)[1] == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("kind", [Stepper, AdasumStepper])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_gradient_changes_nothing(kind, value):
    update, mean = one_step([[[value, 1.0]]], kind)
    assert (update.applied, mean) == (False, [0, 0])


def test_predividing_keeps_half_precision_from_overflowing():
    assert not one_step([[[1e5, 1.0]]], fp16=True)[0].applied
    assert one_step([[[1e5, 1.0]]], fp16=True, predivide=8)[1] == pytest.approx([1e5, 1], rel=1e-3)
