"""Compiling a task's network, and recording it as CUDA graphs."""

from importlib import import_module
from typing import Any

import torch
from torch import nn

from hpc_train.training.options import DeviceOptions
from hpc_train.training.task import Task

# Each batch size, chunk shape, level and stage may need a compiled form of its own. After 8 of
# them, torch would by default run the rest uncompiled.
_MOST_COMPILED_FORMS = 256


def compile_network(task: Task, options: DeviceOptions) -> None:
    """Only the network, and in place: its keys stay, and no loss weight is frozen in a graph."""
    if not (options.compile or options.cuda_graphs):
        return
    settings: dict[str, Any] = {}
    if options.cuda_graphs:
        import_module("torch._inductor.cudagraph_trees")  # The stepper then marks its passes.
        # Once a size is symbolic, the cudagraphs backend replays one recording for all its values.
        alone = {"backend": "cudagraphs", "dynamic": False}
        settings = {"mode": "reduce-overhead"} if options.compile else alone
    limits = import_module("torch._dynamo").config
    limits.cache_size_limit = max(limits.cache_size_limit, _MOST_COMPILED_FORMS)
    for module in task._compilable():
        _compile_in_place(module, settings)


def _compile_in_place(module: nn.Module, settings: dict[str, Any]) -> None:
    """As `module.compile` does, which would leave an `nn.Sequential` uncompiled without a word.

    torch's compiler does not start in torch's own code, so it is given a function of ours.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return module._call_impl(*args, **kwargs)

    module._compiled_call_impl = torch.compile(call, **settings)
