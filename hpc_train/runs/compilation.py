"""Compiling a task's network, and recording it as CUDA graphs."""

from importlib import import_module
from typing import Any

from hpc_train.config.options import Options
from hpc_train.training.task import Task


def compile_network(task: Task, options: Options) -> None:
    """Only the network, and in place: its keys stay, and no loss weight is frozen in a graph."""
    settings: dict[str, Any] = {"backend": "cudagraphs"} if options.cuda_graphs else {}
    if options.compile and options.cuda_graphs:
        settings = {"mode": "reduce-overhead"}
    if options.cuda_graphs:  # The stepper marks its passes once this is loaded.
        import_module("torch._inductor.cudagraph_trees")
    if options.compile or options.cuda_graphs:
        for module in task._compilable():
            module.compile(**settings)
