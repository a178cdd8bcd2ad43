"""A pretend GPU, on which the package's CUDA code runs without one.

    with PretendGpu() as gpu:
        train(device="cuda", ...)
    print(gpu.waits)

The arithmetic is the CPU's. `pretend_tensors` applies CUDA's rules to tensors, and this module has
the stand-ins for `torch.cuda`, NCCL and CUDA graphs. Processes started with `environment()` get a
pretend GPU too. docs/internals/testing.md says what it can and cannot see.
"""

import os
import time
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from gpu.pretend_tensors import HOST, TaggedTensors, tensors_in
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import checkpoint

_TESTS = Path(__file__).parents[1]
_MEMORY = 10**9  # Bytes; what the allocator reports.
_NCCL_ERRORS = {"shared": "Duplicate GPU detected", "isolated": "invalid device ordinal"}


def environment(layout, path):
    """For launched processes. `layout` says which of a host's two GPUs a rank can use.

    all: both. shared: the first alone. masked: its own, by CUDA_VISIBLE_DEVICES. isolated: its
    own, by a cgroup, as under Slurm's --gpus-per-task; nvidia-smi then lists no other.
    """
    launched = _TESTS / "gpu/launched"
    return {
        "PRETEND_GPUS": layout,
        "PYTHONPATH": os.pathsep.join(map(str, (launched, _TESTS.parent, _TESTS))),
        "PATH": f"{launched}{os.pathsep}{path}",
    }


class PretendGpu:
    def __init__(self, layout="all", rank=0):
        self._tensors = TaggedTensors()
        self.waits, self.products = self._tensors.waits, self._tensors.products
        self.nccl_calls = 0
        self.graphs = []  # The input shapes of each CUDA graph that was recorded.
        self._graph_stand_ins = ExitStack()
        self._layout = layout
        self._visible = {"all": [0, 1], "shared": [0]}.get(layout, [rank])
        self._listed = [0, 1] if layout == "masked" else self._visible

    def __enter__(self):
        self._stand_ins = self._install()
        self._tensors.__enter__()
        return self

    def __exit__(self, *error):
        self._tensors.__exit__(*error)
        self._stand_ins.close()
        self._graph_stand_ins.close()

    def _install(self):
        stack, tensors = ExitStack(), self._tensors
        for owner, stand_ins in (
            (torch.cuda, self._cuda()),
            (torch.cuda.nvtx, {"range_start": lambda name: 1, "range_end": lambda number: None}),
            (torch.accelerator, self._accelerator()),
            (torch.distributed, {"is_nccl_available": lambda: False}),  # Gloo carries its tensors.
            (torch.Tensor, {"pin_memory": lambda tensor, *_: tensors.pin(tensor)}),
            (torch.Tensor, {"is_pinned": lambda tensor: tensors.is_pinned(tensor)}),
            (torch.Tensor, {"record_stream": lambda tensor, stream: None}),
            (torch.autocast, {"__init__": _on_the_cpu(torch.autocast.__init__)}),
            (torch.autograd, {"_engine_run_backward": self._checked_backward()}),
            (torch, {"compile": self._compile(torch.compile)}),
            (torch.profiler, {"profile": _without_cuda(torch.profiler.profile)}),
        ):
            stack.enter_context(patch.multiple(owner, create=True, **stand_ins))
        # Checkpointing compares the devices of saved tensors, and notes them out of our sight.
        checks = checkpoint._allowed_determinism_checks_to_fns
        stack.enter_context(patch.dict(checks, default=lambda tensor: (tensor.shape, tensor.dtype)))
        listed = " ".join(map(str, self._listed))
        stack.enter_context(patch.dict(os.environ, PRETEND_LISTED_GPUS=listed))

        # A saved tensor names its GPU, so that loading it where there is none fails as it would.
        def location(storage):
            place = tensors.places.get(StorageWeakRef(storage), HOST)
            return None if place == HOST else str(place)

        def restore(storage, location):
            if not location.startswith("cuda"):
                return None
            tensors.places[StorageWeakRef(storage)] = tensors.resolve(location)
            return storage

        registry = [(0, location, restore), *torch.serialization._package_registry]
        stack.enter_context(patch.object(torch.serialization, "_package_registry", registry))
        return stack

    def _cuda(self):
        tensors, waits, generator = self._tensors, self.waits, self._tensors.generator

        class Event:
            def __init__(self, enable_timing=False):
                self._moment = None

            def record(self, stream=None):
                self._moment = time.perf_counter()

            def query(self):
                return True

            def synchronize(self):
                waits.append("event")

            def elapsed_time(self, end):
                return 1000 * (end._moment - self._moment)

        class Stream:
            def __init__(self, device=None):
                pass

            def record_event(self):
                event = Event()
                event.record(self)
                return event

            def wait_event(self, event):
                pass

            def wait_stream(self, stream):
                pass

            def synchronize(self):
                waits.append("synchronize")

        def properties(device):
            return SimpleNamespace(uuid=f"pretend-{self._visible[tensors.resolve(device).index]}")

        return {
            "is_available": lambda: True,
            "device_count": lambda: len(self._visible),
            "current_device": lambda: tensors.current.index,
            "set_device": lambda device: setattr(tensors, "current", tensors.resolve(device)),
            "device": lambda device: nullcontext(),
            "get_device_properties": properties,
            "is_bf16_supported": lambda including_emulation=True: True,
            "is_current_stream_capturing": lambda: False,
            "synchronize": lambda device=None: waits.append("synchronize"),
            "Event": Event,
            "Stream": Stream,
            "current_stream": Stream,
            "stream": nullcontext,
            "manual_seed": generator.manual_seed,
            "manual_seed_all": generator.manual_seed,
            "get_rng_state": lambda device=None: generator.get_state(),
            "set_rng_state": lambda state, device=None: generator.set_state(state),
            "_initialized": True,  # Or activation checkpointing would not restore that state.
            "max_memory_reserved": lambda device=None: 2 * _MEMORY,
            "max_memory_allocated": lambda device=None: _MEMORY,
        }

    def _accelerator(self):
        """What the data loader asks before it pins batches."""
        return {
            "is_available": lambda: True,
            "current_accelerator": lambda check_available=False: None,
            "current_device_index": lambda: self._tensors.current.index,
            "set_device_index": lambda index: None,
        }

    def _checked_backward(self):
        run_backward = torch.autograd._engine_run_backward

        def checked(outputs, *args, **kwargs):
            with self._tensors.during_backward(self._tensors.place_of(outputs[0])):
                return run_backward(outputs, *args, **kwargs)

        return checked

    def _compile(self, real_compile):
        """torch's compiler works on the real CPU tensors. Only its results are tagged."""

        def compile(function, **settings):
            with self.set_aside():
                self._add_cuda_graphs()
                compiled = real_compile(function, **settings)

            def call(*args, **kwargs):
                place = self._tensors.place_of(tensors_in((args, kwargs))[0])
                with self.set_aside():
                    result = compiled(*args, **kwargs)
                return self._tensors.tag(result, place)

            return call

        return compile

    @contextmanager
    def set_aside(self):
        """A block in which torch is its real self."""
        self._tensors.__exit__(None, None, None)
        self._stand_ins.close()
        try:
            yield
        finally:
            self.__enter__()

    def _add_cuda_graphs(self):
        """Lets torch's cudagraphs backend take CPU tensors. Importing it takes seconds."""
        from torch._dynamo.backends import cudagraphs
        from torch._inductor import cudagraph_trees

        backend = {"check_for_skip": lambda *_: None, "get_device_index": lambda graph: 0}
        self._graph_stand_ins.enter_context(patch.multiple(cudagraphs, **backend))
        self._graph_stand_ins.enter_context(
            patch.object(cudagraph_trees, "cudagraphify", self._record)
        )

    def _record(self, model, inputs, *args, **kwargs):
        """Like a CUDA graph, the result takes only the shapes with which it was recorded."""
        shapes = [tuple(tensor.shape) for tensor in tensors_in(inputs)]
        self.graphs.append(shapes)

        def replay(inputs):
            if (given := [tuple(tensor.shape) for tensor in tensors_in(inputs)]) != shapes:
                raise RuntimeError(f"A CUDA graph recorded for {shapes} was given {given}.")
            with torch._C.DisableTorchFunction():
                return model(inputs)

        return replay, replay(inputs)

    def add_nccl(self, library, *collectives):
        """Count the GPU tensors that a library's collectives get, or refuse them as NCCL would."""

        def checked(collective):
            def call(tensor, *args, **kwargs):
                if any(own.is_cuda for own in tensors_in(tensor)):
                    if self._layout in _NCCL_ERRORS:
                        raise RuntimeError(f"NCCL: {_NCCL_ERRORS[self._layout]}")
                    self.nccl_calls += 1
                return collective(tensor, *args, **kwargs)

            return call

        for name in collectives:
            setattr(library, name, checked(getattr(library, name)))


def _on_the_cpu(start_autocast):
    """CUDA's autocast would leave these tensors alone."""
    return lambda self, device_type, *args, **kwargs: start_autocast(self, "cpu", *args, **kwargs)


def _without_cuda(profile):
    return lambda activities: profile(activities=[torch.profiler.ProfilerActivity.CPU])
