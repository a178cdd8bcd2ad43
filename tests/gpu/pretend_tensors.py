"""The tensors of the pretend GPU: CPU tensors whose storage is tagged with a CUDA device."""

from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

HOST = torch.device("cpu")

# These give the host a value, or an output whose size depends on values.
_WAITING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__complex__", "__index__"),
    *("__contains__", "__format__", "__repr__", "equal", "allclose", "is_nonzero"),
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"),
}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_SHAPED_LIKE = {"view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
_WITHOUT_HOST_SCALARS = {"cat", "stack", "_fused_adam_", "_fused_adamw_"}
_RANDOM = ("dropout", "rand", "bernoulli", "normal", "uniform")
_CONVOLUTIONS = {f"conv{kind}{dim}d" for kind in ("", "_transpose") for dim in (1, 2, 3)}
_PRODUCTS = {"linear", "mm", "bmm", "matmul", "addmm", "addmm_", "baddbmm", "einsum"}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def allows_tf32():
    """What cuDNN's convolutions and cuBLAS's products would each be allowed now."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    if hasattr(torch.backends, "fp32_precision"):
        return cudnn.conv.fp32_precision == "tf32", matmul.fp32_precision == "tf32"
    return cudnn.allow_tf32, matmul.allow_tf32


class TaggedTensors(TorchFunctionMode):
    """Sees each torch call that Python makes, and applies CUDA's rules to the tagged tensors."""

    def __init__(self):
        super().__init__()
        self.current = torch.device("cuda", 0)
        self.generator = torch.Generator()
        self.waits = []  # The name of each call in which the host would wait for the GPU.
        self.products = []  # For each convolution or product: its name, and whether TF32 was on.
        # Not attributes of the storage, which the garbage collector clears in torch 2.6.
        self.places, self._pinned = {}, set()
        self._untagged = HOST

    def place_of(self, tensor, default=None):
        """A tensor that has no tag yet is given `default`."""
        with torch._C.DisableTorchFunction():
            if not torch._C._has_storage(tensor):
                return default or self._untagged
            storage = StorageWeakRef(tensor.untyped_storage())
        return self.places.setdefault(storage, default or self._untagged)

    def pin(self, tensor):
        """`Tensor.pin_memory`, which the loader also calls on a thread that has no mode."""
        if self.place_of(tensor, HOST) != HOST:
            raise RuntimeError("Only CPU tensors can be pinned.")
        copy = tensor.clone()
        self._pinned.add(StorageWeakRef(copy.untyped_storage()))
        return copy

    def is_pinned(self, tensor):
        return StorageWeakRef(tensor.untyped_storage()) in self._pinned

    def tag(self, result, place):
        for tensor in tensors_in(result):
            self.place_of(tensor, place)
        return result

    def resolve(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        return self.current if device.type == "cuda" and device.index is None else device

    @contextmanager
    def during_backward(self, place):
        """Hooks are checked too. The gradients that autograd makes in C++ count as on `place`."""
        before, self._untagged = self._untagged, place
        try:
            with self:
                yield
        finally:
            self._untagged = before

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if name == "__set__":
            if function.__self__.__name__ == "grad":
                self._common_place("grad", tensors_in(args))
            return function(*args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "copy_":
            self._copy(args[1], args[0], *args[2:], **kwargs)
            return function(*args, **kwargs)
        if name == "_parse_to" or name in _SHAPED_LIKE:
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            place = self._index(*args)
        else:
            place = self._common_place(name, tensors_in((args, kwargs)))
        if place != HOST:
            if name in ("numpy", "__array__"):
                raise TypeError(f"can't convert {place} device type tensor to numpy.")
            if name == "get_device":
                return place.index
            self._note(name, args, kwargs)
        return self._call(function, name, place, args, kwargs)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu") and (place := self.place_of(tensor)) != HOST:
            return {"device": place, "is_cuda": True, "is_cpu": False}[name]
        value = getter(tensor)
        return self.tag(value, self.place_of(tensor)) if isinstance(value, Tensor) else value

    def _call(self, function, name, source, args, kwargs):
        """`source` is where the arguments are. A `device` among them puts the result elsewhere."""
        target = source
        if kwargs.get("device") is not None:
            target = self.resolve(kwargs["device"])
            kwargs["device"] = HOST if target.type == "cuda" else target
        pinned = kwargs.pop("pin_memory", False)
        is_random = target.type == "cuda" and any(word in name for word in _RANDOM)
        with self._own_random_numbers() if is_random else nullcontext():
            result = function(*args, **kwargs)
        if name in _FROM_DATA and (target != source or (name == "new_tensor" and target != HOST)):
            self.waits.append(name)
            # `as_tensor` may have returned its argument's memory, which has a tag already.
            result = result.clone() if name.startswith("as") else result
        return self.tag(
            self.pin(result) if pinned else result, target if target.type == "cuda" else HOST
        )

    def _note(self, name, args, kwargs):
        if name in _WAITING or (name == "where" and len(args) + len(kwargs) == 1):
            self.waits.append(name)
        elif name in _CONVOLUTIONS or name in _PRODUCTS:
            self.products.append((name, allows_tf32()[name in _PRODUCTS]))

    def _common_place(self, name, tensors):
        places = [self.place_of(tensor) for tensor in tensors]
        gpu = next((place for place in places if place != HOST), HOST)
        for number, (tensor, place) in enumerate(zip(tensors, places, strict=True)):
            is_written = number == 0 and name.endswith("_") and not name.endswith("__")
            is_scalar = tensor.dim() == 0 and name not in _WITHOUT_HOST_SCALARS and not is_written
            if place != gpu and not (place == HOST and is_scalar):
                raise RuntimeError(
                    f"{name}: Expected all tensors to be on the same device, but found {gpu} and "
                    f"{place}."
                )
        return gpu

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name == "cpu":
            args = (HOST,)
        elif name == "cuda":
            device = args[0] if args else kwargs.pop("device", None)
            args = ("cuda" if device is None else self.resolve(device),)
        other = args[0] if args else None
        device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        source = self.place_of(tensor)
        if isinstance(other, Tensor):
            target = self.place_of(other)
        else:
            target = source if device is None else self.resolve(device)
        moved = tensor.to(
            dtype=dtype or tensor.dtype,
            copy=copy or target != source,
            memory_format=memory_format or torch.preserve_format,
        )
        if target == HOST != source and non_blocking:
            moved = self.pin(moved)  # As torch does.
        self._copy(tensor, self.tag(moved, target), non_blocking)
        return moved

    def _copy(self, source, target, non_blocking=False):
        """Between host and GPU, only a non-blocking copy with pinned memory does not wait."""
        on_host = [
            tensor for tensor in tensors_in([source, target]) if self.place_of(tensor) == HOST
        ]
        crosses = isinstance(source, Tensor) and len(on_host) == 1
        if crosses and not (non_blocking and self.is_pinned(on_host[0])):
            self.waits.append("copy")

    def _index(self, tensor, index, *assigned):
        place = self.place_of(tensor)
        for part in index if isinstance(index, tuple) else (index,):
            on_gpu = any(self.place_of(own) != HOST for own in tensors_in(part))
            is_tensor = isinstance(part, Tensor)
            is_number = is_tensor and part.dim() == 0
            if on_gpu and place == HOST and not is_number:
                raise RuntimeError("indices should be on the same device as the indexed tensor.")
            if on_gpu:
                waits = not is_tensor or is_number or part.dtype == torch.bool
            else:
                waits = place != HOST and (isinstance(part, list) or (is_tensor and not is_number))
            if waits:
                self.waits.append("index")
        for value in tensors_in(assigned):
            self._copy(value, tensor)
        return place

    @contextmanager
    def _own_random_numbers(self):
        """A GPU has a generator of its own, which seeding the CPU's does not reach."""
        hosts = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(hosts)
