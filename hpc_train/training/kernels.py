"""Choosing the network's kernels: compiled, replayed as CUDA graphs, TF32 or deterministic.

Only this module names private parts of torch's compiler. None is imported before it is needed,
since that takes seconds.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any

import torch
from torch.backends import cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel

from hpc_train.training.options import DeviceOptions
from hpc_train.training.task import Task
from hpc_train.util.float32 import float32_precision

_COMPILER, _CUDA_GRAPHS = "torch._dynamo", "torch._inductor.cudagraph_trees"
# Each batch size, chunk shape, level and stage may need a compiled form of its own. After 8 of
# them, torch would by default run the rest uncompiled.
_MOST_COMPILED_FORMS = 256


def compile_network(task: Task, options: DeviceOptions) -> None:
    """Compile in place, so the weights keep their names. The loss stays out of the graph."""
    if not (options.compile or options.cuda_graphs):
        return
    settings: dict[str, Any] = {}
    if options.cuda_graphs:
        import_module(_CUDA_GRAPHS)  # This turns `begin_cuda_graph_step` on.
        # Once a size is symbolic, the cudagraphs backend replays one recording for all its values.
        alone = {"backend": "cudagraphs", "dynamic": False}
        settings = {"mode": "reduce-overhead"} if options.compile else alone
    with suppress(ImportError, AttributeError):
        limits = import_module(_COMPILER).config
        limits.cache_size_limit = max(limits.cache_size_limit, _MOST_COMPILED_FORMS)
    for module in task._compilable():
        if hasattr(module, "_call_impl") and hasattr(module, "_compiled_call_impl"):
            _compile_in_place(module, settings)
        else:
            module.compile(**settings)


def _compile_in_place(module: torch.nn.Module, settings: dict[str, Any]) -> None:
    """`module.compile` would skip an nn.Sequential: the compiler does not start in torch's code."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return module._call_impl(*args, **kwargs)

    module._compiled_call_impl = torch.compile(call, **settings)


def begin_cuda_graph_step() -> None:
    """Tell CUDA graphs, if they are in use, that the last pass's outputs may be overwritten."""
    if _CUDA_GRAPHS in sys.modules:
        torch.compiler.cudagraph_mark_step_begin()


@contextmanager
def gpu_kernels(*, tf32: bool, deterministic: bool) -> Iterator[None]:
    """For training's forward and backward passes. Optimisers and scores need true float32.

    torch's switches are global, so they also apply to the thread that runs the backward pass.
    """
    already = torch.are_deterministic_algorithms_enabled()
    exact = deterministic or already
    with ExitStack() as stack:
        for switch, value in (("benchmark", not exact), ("deterministic", exact)):
            stack.callback(setattr, cudnn, switch, getattr(cudnn, switch))
            setattr(cudnn, switch, value)
        if exact and not already:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            # Otherwise interpolation and padding also add up their gradients in any order.
            torch.use_deterministic_algorithms(True, warn_only=True)
            stack.callback(torch.use_deterministic_algorithms, False)
        if exact:  # Fused attention would only warn that its backward pass is not repeatable.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(float32_precision(torch.device("cuda"), tf32=tf32))
        yield


@contextmanager
def evaluating() -> Iterator[None]:
    """Turn off gradients, and compiling too: a few passes do not repay it for a new batch size."""
    eager = torch.compiler.set_stance("force_eager") if _COMPILER in sys.modules else nullcontext()
    with torch.no_grad(), eager:
        yield
