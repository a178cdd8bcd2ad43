"""Trying the named entries of a search space, such as `loss_args.viscosity`, before any trial."""

from torch import nn

from hpc_train.config import plugins
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.registry import problem_for
from hpc_train.runs import trust
from hpc_train.runs.options import Options
from hpc_train.runs.plans import make_plans
from hpc_train.training.aggregators import make_aggregator
from hpc_train.training.stages import stepper_kind
from hpc_train.training.steppers.base import StepperSettings


def check_arguments(options: Options) -> None:
    """By building the parts that take them, around a stand-in for the network."""
    problem_for(options).check_arguments(options)
    for option, arguments in (("task", options.task_args), ("model_name", options.model_args)):
        if arguments and plugins.is_plugin(getattr(options, option) or ""):
            trust.check_stored_names(options, options, only=[option])
            plugins.check_names(getattr(options, option), option, arguments)
    aggregator = make_aggregator(options.aggregator, options.aggregator_args, 1, options.seed)
    model = nn.Linear(1, 1)
    (plan,) = make_plans(options.model_copy(update={"stages": None}), ["all"])
    clock = PhaseClock(model.weight.device)
    settings = StepperSettings(model, aggregator, SerialCommunicator(), clock, (), ())
    rates = dict.fromkeys(model.parameters(), 1.0)
    stepper_kind(plan.optimizer, adasum=False)(rates, plan, settings)
