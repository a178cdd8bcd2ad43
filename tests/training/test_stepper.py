import pytest
import torch

from hpc_train.datasets.loader import Share
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.objective import Outcome
from hpc_train.training.options import DeviceOptions
from hpc_train.training.schedule import StagePlan
from hpc_train.training.steppers.adahessian import AdaHessianStepper
from hpc_train.training.steppers.base import Step, StepperSettings
from hpc_train.training.steppers.first_order import AdasumStepper
from hpc_train.training.steppers.first_order import FirstOrderStepper as Stepper
from hpc_train.training.steppers.lbfgs import LbfgsStepper


class Counting(SerialCommunicator):
    messages = 0

    def sum_(self, *tensors):
        self.messages += 1


def stepper_for(model, kind, plan=None, comm=None, **settings):
    clock = PhaseClock(torch.device("cpu"))
    options = DeviceOptions(**settings)
    setting = StepperSettings(
        model, Aggregator(1), comm or Counting(), clock, ["first"], ["first"], options
    )
    return kind(dict.fromkeys(model.parameters(), 1.0), StagePlan(1.0, None, **plan or {}), setting)


def take(stepper, micro_batches, loss, rate=1.0, step=0):
    count = sum(map(len, micro_batches))
    given = Step(
        Share([{"x": torch.tensor(rows)} for rows in micro_batches], count, count),
        lambda batch: Outcome(loss(batch["x"]).float()[None], {"first": batch["x"][:, 0]}),
        lambda: [5.0],
        rate,
        step,
    )
    return stepper.step(given)


def linear(size=2):
    model = torch.nn.Linear(size, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    return model


def one_step(micro_batches, kind=Stepper, clip_norm=0, **settings):
    """SGD at rate 1 on the loss w . x, so the weights end at minus the mean of x."""
    model = linear()
    stepper = stepper_for(model, kind, {"clip_norm": clip_norm}, **settings)
    return take(stepper, micro_batches, lambda x: model(x)[:, 0]), (-model.weight[0]).tolist()


@pytest.mark.parametrize("kind", [Stepper, AdasumStepper])
def test_uneven_micro_batches_are_weighted_by_count(kind):
    update, mean = one_step([[[1.0, 0.0], [2.0, 0.0]], [[6.0, 12.0]]], kind)
    assert mean == pytest.approx([3, 4])
    assert (update.applied, update.votes, update.meters.means("a")) == (True, [5], {"first_a": 3})
    assert one_step([[[3.0, 4.0]]], kind, clip_norm=1)[1] == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("kind", [Stepper, AdasumStepper])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_gradient_changes_nothing(kind, value):
    update, mean = one_step([[[value, 1.0]]], kind)
    assert (update.applied, mean) == (False, [0, 0])


def test_predividing_keeps_half_precision_from_overflowing():
    assert not one_step([[[1e5, 1.0]]], fp16_allreduce=True)[0].applied
    _, mean = one_step([[[1e5, 1.0]]], fp16_allreduce=True, gradient_predivide_factor=8)
    assert mean == pytest.approx([1e5, 1], rel=1e-3)


@pytest.mark.parametrize("kind", [Stepper, AdaHessianStepper])
def test_accumulation_takes_one_allreduce(kind):
    comm = Counting()
    one_step([[[1.0, 0.0]]] * 5, kind, comm=comm)
    assert comm.messages == 1


def test_fp16_halves_its_scale_until_the_gradient_fits():
    model = linear()
    stepper = stepper_for(model, Stepper, precision="fp16")
    updates = [take(stepper, [[[100.0, 1e-3]]], lambda x: model(x)[:, 0]) for _ in range(4)]
    assert [(u.applied, u.overflowed) for u in updates] == [(False, True)] * 3 + [(True, False)]
    assert (-model.weight[0]).tolist() == pytest.approx([100, 1e-3], rel=1e-3)
    resumed = stepper_for(model, Stepper, precision="fp16")
    resumed.load_state_dict(stepper.state_dict())
    assert resumed.state_dict()["scaler"] == {"scale": 512, "steps": 1}


def test_a_bad_batch_leaves_batch_normalisation_as_it_was():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), linear())
    stepper = stepper_for(model, Stepper)
    take(stepper, [[[1.0, 0.0], [3.0, 0.0]]], lambda x: model(x)[:, 0])
    take(stepper, [[[torch.nan, 0.0], [3.0, 0.0]]], lambda x: model(x)[:, 0])
    assert model[0].running_mean.tolist() == pytest.approx([0.2, 0])
    assert model[0].num_batches_tracked == 1


HESSIAN = torch.tensor([[4.0, 1.0, 0.0], [1.0, 2.0, -0.5], [0.0, -0.5, 9.0]])
MINIMUM = torch.tensor([1.0, -2.0, 0.5])


def quadratic(model, hessian=HESSIAN):
    def loss(x):
        offset = model.weight[0] - MINIMUM
        return x[:, 0] * (offset @ hessian @ offset) / 2

    return loss


def test_adahessian_finds_the_diagonal_of_a_quadratic():
    model, estimates = linear(3), []
    stepper = stepper_for(model, AdaHessianStepper)
    for step in range(400):
        take(stepper, [[[0.5]], [[1.5]]], quadratic(model), rate=0, step=step)
        estimates.append(stepper.diagonal.clone())
    estimates = torch.stack(estimates)
    torch.testing.assert_close(estimates.mean(0), HESSIAN.diagonal(), atol=0.15, rtol=0)
    assert set(estimates[:, 0].tolist()) == {3, 5}


def test_adahessian_takes_newtons_step_where_the_hessian_is_diagonal():
    model = linear(3)
    take(stepper_for(model, AdaHessianStepper), [[[1.0]]], quadratic(model, HESSIAN.diag().diag()))
    torch.testing.assert_close(model.weight[0].detach(), MINIMUM, atol=0, rtol=1e-3)


def test_lbfgs_solves_a_quadratic_whose_size_changes_with_the_batch():
    model = linear(3)
    stepper = stepper_for(model, LbfgsStepper)
    for step in range(15):
        before = quadratic(model)(torch.ones(1, 1)).item()
        take(stepper, [[[1 + step % 2 / 10]]], quadratic(model))
        assert quadratic(model)(torch.ones(1, 1)).item() <= before
    torch.testing.assert_close(model.weight[0].detach(), MINIMUM, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adam])
def test_our_adam_steps_and_stores_as_torchs_does(kind):
    from hpc_train.training.steppers.adam import FusedAdam

    settings = {"betas": (0.8, 0.95), "weight_decay": 0.1}
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 1, 7)) for _ in range(2))
    reference = kind([theirs], lr=0.1, fused=True, **settings)
    for step in range(3):
        own = FusedAdam(
            [{"params": [ours], "lr": 0.1}], decoupled=kind is torch.optim.AdamW, **settings
        )
        own.load_state_dict(reference.state_dict())
        ours.grad, theirs.grad = (torch.sin(p.detach() + step) for p in (ours, theirs))
        own.step()
        reference.step()
        assert torch.equal(ours, theirs)
        torch.testing.assert_close(own.state_dict()["state"], reference.state_dict()["state"])


def test_muon_steps_along_the_orthogonalised_gradient_and_can_skip():
    from hpc_train.training.steppers.muon import Muon

    torch.manual_seed(0)
    kernel = torch.randn(6, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    parameters = [torch.nn.Parameter(p) for p in (kernel, *map(torch.randn, [(9, 3), 6, (2, 6)]))]
    for parameter, scale in zip(parameters, (1e-9, 1e3, 1, 1), strict=True):
        parameter.grad = scale * torch.randn_like(parameter)
    before = [parameter.detach().clone() for parameter in parameters]
    muon = Muon([{"params": parameters, "lr": 0.01}], weight_decay=0.5, matrix_gain=10)
    muon.step(skip=torch.ones(()))
    assert all(map(torch.equal, parameters, before))
    muon.step()
    for parameter, old, gain in zip(parameters[:2], before, (1, 3**0.5), strict=False):
        step = (old * (1 - 0.005) - parameter.detach()).flatten(1) / (0.1 * gain)
        left, _, right = torch.linalg.svd(parameter.grad.flatten(1), full_matrices=False)
        stretch = left.T @ step @ right.T
        assert 0.65 < stretch.diag().min() <= stretch.diag().max() < 1.25
        torch.testing.assert_close(left @ stretch.diag().diag() @ right, step, atol=1e-3, rtol=0)
    for parameter, old in zip(parameters[2:], before[2:], strict=True):  # Adam's first step.
        torch.testing.assert_close(old - parameter.detach(), 0.01 * parameter.grad.sign())
