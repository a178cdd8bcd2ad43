"""The stage under way: which weights train, and the stepper that updates them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from hpc_train.distributed.console import say
from hpc_train.training.position import Position
from hpc_train.training.schedule import StagePlan
from hpc_train.training.steppers.adahessian import AdaHessianStepper
from hpc_train.training.steppers.base import Stepper, StepperSettings
from hpc_train.training.steppers.first_order import AdasumStepper, FirstOrderStepper
from hpc_train.training.steppers.lbfgs import LbfgsStepper
from hpc_train.training.task import Task
from hpc_train.util.errors import InputError, RunError

# A start has collapsed if, early on, this share of the weights gets no gradient for some steps.
_IDLE_SHARE, _IDLE_STEPS, _EARLY_STEPS = 0.9, 5, 30
_LEAST_RATE = 1e-7  # Below this rate, an output layer that starts at zero passes no gradient.


def stepper_kind(optimizer: str, *, adasum: bool) -> type[Stepper]:
    usual = AdasumStepper if adasum else FirstOrderStepper
    kinds: dict[str, type[Stepper]] = {"adahessian": AdaHessianStepper, "lbfgs": LbfgsStepper}
    return kinds.get(optimizer, usual)


@dataclass
class Stages:
    task: Task
    plans: Sequence[StagePlan]
    settings: StepperSettings
    adasum: bool
    fresh_weights: Callable[[int], Mapping[str, Tensor]]  # From the number of the new start.
    most_reinits: int

    def __post_init__(self) -> None:
        self._trainable = [p for p in self.task.model.parameters() if p.requires_grad]
        for index in reversed(range(len(self.plans))):  # A later stage's error then shows at once.
            self.enter(index)

    def enter(self, index: int) -> None:
        self.plan = plan = self.plans[index]
        self._is_training = False
        factors: dict[nn.Parameter, float] = {}
        for name, factor in (plan.blocks or {}).items():
            for parameter in self.task.blocks()[name]:
                factors[parameter] = max(factors.get(parameter, 0), factor)
        rates = {p: factors.get(p, 1.0) for p in self._trainable if p in factors or not plan.blocks}
        if not rates:
            raise InputError(f"stage {index + 1} has no weights that the model allows to train.")
        for parameter in self._trainable:
            parameter.requires_grad_(parameter in rates)
            parameter.grad = None
        kind = stepper_kind(plan.optimizer, adasum=self.adasum)
        self.stepper: Stepper = kind(rates, plan, self.settings)

    def set_training(self, training: bool) -> None:
        """Switch the model's mode. Frozen normalisation layers always stay in evaluation mode."""
        if training and self._is_training:
            return
        self._is_training = training
        self.task.model.train(training)
        self.task.depth = self.plan.depth if training else None
        for layer in self.task.model.modules() if training and self.plan.blocks else ():
            own = list(layer.parameters(recurse=False))
            if hasattr(layer, "running_mean") and own and not own[0].requires_grad:
                layer.eval()

    def checks_for_collapse(self, at: Position) -> bool:
        return self.most_reinits > 0 and not at.stage and at.step <= at.reinit_step + _EARLY_STEPS

    def restart_if_collapsed(self, at: Position) -> bool:
        """Draw new weights if nearly none has a gradient. All ranks see the same gradient."""
        if not self.checks_for_collapse(at):
            return False
        idle = at.rate > _LEAST_RATE and self.stepper.idle_share() >= _IDLE_SHARE
        at.idle_steps = at.idle_steps + 1 if idle else 0
        if at.idle_steps < _IDLE_STEPS:
            return False
        problem = f"The start has collapsed: nearly no weight has a gradient at step {at.step}"
        if at.reinits == self.most_reinits:
            raise RunError(
                f"{problem}, also after {at.reinits} new starts. Lower lr, or check the model's "
                "activations. --max_reinits 0 turns this check off."
            )
        at.reinits, at.reinit_step, at.idle_steps = at.reinits + 1, at.step, 0
        say(f"{problem}. Starting again with new weights ({at.reinits} of {self.most_reinits}).")
        self.task.model.load_state_dict(self.fresh_weights(at.reinits))
        self.enter(0)
        return True

    def describe(self, index: int) -> str:
        plan = self.plans[index]
        return (
            f"Stage {index + 1} of {len(self.plans)}: {', '.join(plan.blocks or ['all blocks'])}; "
            f"{plan.optimizer} at {plan.rate:.3g}."
        )

    def state_dict(self) -> dict[str, Any]:
        return self.stepper.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The stage must have been entered."""
        self.stepper.load_state_dict(state)
