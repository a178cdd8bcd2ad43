"""Steppers: each takes one training step with its kind of optimiser, identically on all ranks."""

from hpc_train.training.steppers.adahessian import AdaHessianStepper
from hpc_train.training.steppers.base import Step, Stepper, StepperSettings, StepResult
from hpc_train.training.steppers.first_order import AdasumStepper, FirstOrderStepper
from hpc_train.training.steppers.lbfgs import LbfgsStepper

__all__ = ["Step", "StepResult", "Stepper", "StepperSettings", "stepper_kind"]


def stepper_kind(optimizer: str, *, adasum: bool) -> type[Stepper]:
    usual = AdasumStepper if adasum else FirstOrderStepper
    kinds: dict[str, type[Stepper]] = {"adahessian": AdaHessianStepper, "lbfgs": LbfgsStepper}
    return kinds.get(optimizer, usual)
