"""torch's operators in terms of ONNX's, for fixed shapes.

A translation takes the graph, torch's result and the operator's own arguments, in which a tensor is
a `Value` or a constant. It gives the name of each result.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from hpc_train.problems.engine.graph import Graph

Translation = TypeVar("Translation", bound=Callable[..., str | list[str]])
OPERATORS: dict[str, Callable[..., str | list[str]]] = {}


def _translates(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        OPERATORS.update(dict.fromkeys(names, translation))
        return translation

    return register


def _require(condition: object) -> None:
    if not condition:
        raise NotImplementedError("An operator's arguments have no translation.")


# Element by element.


def _elementwise(kind: str, g: Graph, out: Tensor, *operands: Any) -> str:
    return g.op(kind, *(g.name(operand, out.dtype) for operand in operands))


def _sum_of_two(kind: str, g: Graph, out: Tensor, a: Any, b: Any, alpha: float = 1) -> str:
    return _elementwise(kind, g, out, a, b if alpha == 1 else _elementwise("Mul", g, out, b, alpha))


def _comparison(kind: str, g: Graph, out: Tensor, a: Any, b: Any) -> str:
    like = (torch.empty([1] * len(x.shape), dtype=x.dtype) if _is_tensor(x) else x for x in (a, b))
    dtype = torch.result_type(*like)
    return g.op(kind, g.name(a, dtype), g.name(b, dtype))


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "dtype")


_SAME_NAME = "abs ceil cos exp floor log mul neg reciprocal relu round sigmoid sign sin sqrt tanh"
_ELEMENTWISE = {name: name.capitalize() for name in _SAME_NAME.split()}
_ELEMENTWISE |= {"minimum": "Min", "maximum": "Max", "clamp_min": "Max", "clamp_max": "Min"}
# ONNX has these for truth values only, so it refuses a graph that does arithmetic on bits.
_ELEMENTWISE |= {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_not": "Not"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "gt": "Greater"}
_COMPARISONS |= {"le": "LessOrEqual", "ge": "GreaterOrEqual"}
OPERATORS |= {name: partial(_elementwise, kind) for name, kind in _ELEMENTWISE.items()}
OPERATORS |= {name: partial(_comparison, kind) for name, kind in _COMPARISONS.items()}
OPERATORS |= {
    "add": partial(_sum_of_two, "Add"),
    "sub": partial(_sum_of_two, "Sub"),
    "rsub": lambda g, out, a, b, alpha=1: _sum_of_two("Sub", g, out, b, a, alpha),
    "ne": lambda g, out, a, b: g.op("Not", _comparison("Equal", g, out, a, b)),
    "rsqrt": lambda g, out, x: g.op("Reciprocal", _elementwise("Sqrt", g, out, x)),
    "silu": lambda g, out, x: g.op("Mul", x, g.op("Sigmoid", x)),
    "gelu": lambda g, out, x, approximate="none": g.op("Gelu", x, approximate=approximate),
    "where": lambda g, out, mask, a, b: g.op(
        "Where", mask, *(g.name(x, out.dtype) for x in (a, b))
    ),
    "masked_fill": lambda g, out, x, mask, fill: g.op("Where", mask, g.name(fill, out.dtype), x),
    "remainder": partial(_elementwise, "Mod"),  # ONNX Runtime refuses it for floats.
}


@_translates("pow")
def _power(g: Graph, out: Tensor, x: Any, exponent: Any) -> str:
    if not _is_tensor(exponent) and exponent in (2, 0.5):
        return (
            _elementwise("Mul", g, out, x, x) if exponent == 2 else _elementwise("Sqrt", g, out, x)
        )
    return _elementwise("Pow", g, out, x, exponent)


@_translates("div")
def _divide(g: Graph, out: Tensor, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        _require(not out.is_floating_point())
    if rounding_mode == "floor":  # ONNX rounds a quotient of integers towards 0.
        a = _elementwise("Sub", g, out, a, _elementwise("Mod", g, out, a, b))
    return _elementwise("Div", g, out, a, b)


OPERATORS["floor_divide"] = partial(_divide, rounding_mode="floor")


@_translates("clamp")
def _clamp(g: Graph, out: Tensor, x: Any, low: Any = None, high: Any = None) -> str:
    x = x if low is None else _elementwise("Max", g, out, x, low)
    return g.name(x if high is None else _elementwise("Min", g, out, x, high))


@_translates("addcmul")
def _add_product(g: Graph, out: Tensor, x: Any, a: Any, b: Any, value: float = 1) -> str:
    return _sum_of_two("Add", g, out, x, _elementwise("Mul", g, out, a, b), value)


# Moving values.


@_translates("clone", "alias", "detach", "_to_copy")
def _same(g: Graph, out: Tensor, x: Any, **_: Any) -> str:
    return g.name(x, out.dtype)


@_translates("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(g: Graph, out: Tensor, x: Any, *_: Any) -> str:
    _require(out.dtype == x.dtype and out.numel())
    return g.name(x) if out.shape == x.shape else g.reshape(x, out.shape)


@_translates("expand")
def _expand(g: Graph, out: Tensor, x: Any, *_: Any, **__: Any) -> str:
    return g.name(x) if out.shape == x.shape else g.op("Expand", x, list(out.shape))


@_translates("permute")
def _permute(g: Graph, out: Tensor, x: Any, order: Sequence[int]) -> str:
    order = [axis % len(order) for axis in order]
    long_axes = [axis for axis in order if x.shape[axis] > 1]
    return (
        _reshape(g, out, x) if long_axes == sorted(long_axes) else g.op("Transpose", x, perm=order)
    )


@_translates("transpose", "t")
def _transpose(g: Graph, out: Tensor, x: Any, first: int = 0, second: int = -1) -> str:
    order = list(range(out.dim()))
    order[first], order[second] = order[second], order[first]
    return _permute(g, out, x, order)


@_translates("slice")
def _slice(
    g: Graph, out: Tensor, x: Any, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> str:
    if out.shape == x.shape:
        return g.name(x)
    start, end, step = slice(start, end, step).indices(x.shape[axis])
    return g.op("Slice", x, [start], [end], [axis], [step])


@_translates("split", "split_with_sizes")
def _split(g: Graph, out: Sequence[Tensor], x: Any, sizes: Any, axis: int = 0) -> list[str]:
    return g.ops("Split", len(out), x, [part.shape[axis] for part in out], axis=axis)


@_translates("unbind")
def _unbind(g: Graph, out: Sequence[Tensor], x: Any, axis: int = 0) -> list[str]:
    parts = g.ops("Split", len(out), x, [1] * len(out), axis=axis)
    return [g.reshape(part, out[0].shape) for part in parts]


@_translates("cat")
def _concatenate(g: Graph, out: Tensor, parts: Sequence[Any], axis: int = 0) -> str:
    return g.op("Concat", *(g.name(part, out.dtype) for part in parts), axis=axis)


@_translates("stack")
def _stack(g: Graph, out: Tensor, parts: Sequence[Any], axis: int = 0) -> str:
    raised = [g.op("Unsqueeze", g.name(part, out.dtype), [axis]) for part in parts]
    return _concatenate(g, out, raised, axis)


@_translates("flip")
def _flip(g: Graph, out: Tensor, x: Any, axes: Sequence[int]) -> str:
    ends = [-x.shape[axis] - 1 for axis in axes]
    return g.op("Slice", x, [-1] * len(axes), ends, axes, [-1] * len(axes))


@_translates("roll")
def _roll(g: Graph, out: Tensor, x: Any, shifts: Sequence[int], axes: Sequence[int]) -> str:
    for shift, axis in zip(shifts, axes, strict=True):
        moved = shift % out.shape[axis]
        parts = g.ops("Split", 2, x, [out.shape[axis] - moved, moved], axis=axis)
        x = g.op("Concat", *parts[::-1], axis=axis)
    return g.name(x)


def _pad(mode: str, g: Graph, out: Tensor, x: Any, widths: Sequence[int], fill: Any = 0) -> str:
    axes = [-1 - k for k in range(len(widths) // 2)]
    return g.op("Pad", x, [*widths[::2], *widths[1::2]], g.name(fill, out.dtype), axes, mode=mode)


OPERATORS |= {
    "select": lambda g, out, x, axis, index: g.op("Gather", x, index, axis=axis),
    "constant_pad_nd": partial(_pad, "constant"),
    "reflection_pad2d": partial(_pad, "reflect"),
    "replication_pad2d": partial(_pad, "edge"),
}


# Choosing by index.


@_translates("topk")
def _top(
    g: Graph, out: Any, x: Any, count: int, axis: int = -1, largest: bool = True, *_: Any
) -> list[str]:
    """Of equal scores it may choose another than torch. Our networks give those no weight."""
    return g.ops("TopK", 2, x, [count], axis=axis, largest=int(largest))


@_translates("scatter")
def _scatter(g: Graph, out: Tensor, x: Any, axis: int, index: Any, source: Any) -> str:
    if not _is_tensor(source):
        source = torch.full(index.shape, source, dtype=out.dtype)
    return g.op("ScatterElements", x, index, source, axis=axis)


def _put_rows(how: str, g: Graph, out: Tensor, x: Any, axis: int, index: Any, rows: Any) -> str:
    _require(axis % out.dim() == 0)
    places = g.reshape(g.name(index, torch.int64), [-1, 1])
    return g.op("ScatterND", x, places, rows, reduction=how)


@_translates("index")
def _index(g: Graph, out: Tensor, x: Any, indices: Sequence[Any]) -> str:
    used = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    _require(len(used) == 1 and used[0][1].dtype != torch.bool)
    return g.op("Gather", x, used[0][1], axis=used[0][0])


OPERATORS |= {
    "index_select": lambda g, out, x, axis, index: g.op("Gather", x, index, axis=axis),
    "gather": lambda g, out, x, axis, index: g.op("GatherElements", x, index, axis=axis),
    "scatter_add": lambda g, out, x, axis, index, source: g.op(
        "ScatterElements", x, index, source, axis=axis, reduction="add"
    ),
    "index_copy": partial(_put_rows, "none"),
    "index_add": partial(_put_rows, "add"),
}


# Reductions and layers.


def _reduce(kind: str, g: Graph, out: Tensor, x: Any, axes: Any = None, keep: bool = False) -> str:
    return g.op(kind, g.name(x, out.dtype), axes or None, keepdims=int(keep))


_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}
OPERATORS |= {name: partial(_reduce, kind) for name, kind in _REDUCTIONS.items()}
OPERATORS |= {
    "mm": partial(_elementwise, "MatMul"),
    "addmm": lambda g, out, bias, a, b: g.op("Gemm", a, b, bias),
}


@_translates("bmm")
def _products(g: Graph, out: Tensor, a: Any, b: Any) -> str:
    # torch has repeated a constant matrix for the whole batch, which ONNX does not need.
    return g.op(
        "MatMul", *(x[0] if isinstance(x, Tensor) and not x.stride(0) else x for x in (a, b))
    )


@_translates("convolution")
def _convolution(g: Graph, out: Tensor, x: Any, weight: Any, bias: Any, *settings: Any) -> str:
    strides, pads, dilations, is_transposed, _, groups = settings
    _require(not is_transposed and out.dim() == 4)  # In 3-D, ONNX Runtime is no faster than torch.
    sizes = {"strides": strides, "pads": [*pads, *pads], "dilations": dilations}
    return g.op("Conv", x, weight, bias, group=groups, **sizes)


@_translates("native_layer_norm")
def _layer_norm(
    g: Graph, out: Any, x: Any, shape: Sequence[int], weight: Any, bias: Any, epsilon: float
) -> str:
    weight = torch.ones(shape, dtype=x.dtype) if weight is None else weight
    return g.op("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=epsilon)


@_translates("native_batch_norm")
def _batch_norm(g: Graph, out: Any, *arguments: Any) -> str:
    *tensors, is_training, _, epsilon = arguments
    _require(not is_training)
    return g.op("BatchNormalization", *tensors, epsilon=epsilon)


@_translates("_scaled_dot_product_flash_attention_for_cpu")
def _attention(g: Graph, out: Any, query: Any, key: Any, value: Any) -> str:
    scaled = g.op("Mul", query, g.name(1 / math.sqrt(query.shape[-1]), query.dtype))
    scores = g.op("MatMul", scaled, g.op("Transpose", key, perm=[0, 1, 3, 2]))
    return g.op("MatMul", g.op("Softmax", scores, axis=-1), value)


def _pool(kind: str, g: Graph, out: Any, x: Any, size: Sequence[int], strides: Any = ()) -> str:
    return g.op(kind, x, kernel_shape=size, strides=strides or size)


@_translates("max_pool2d_with_indices")
def _max_pool(g: Graph, out: Any, x: Any, size: Sequence[int], *settings: Any) -> str:
    defaults: list[Any] = [[], [0], [1], False]
    strides, pads, dilations, rounds_up = list(settings) + defaults[len(settings) :]
    _require(not any(pads) and max(dilations) == 1)
    return g.op("MaxPool", x, kernel_shape=size, strides=strides or size, ceil_mode=int(rounds_up))


@_translates("upsample_bilinear2d", "upsample_trilinear3d")
def _interpolate(g: Graph, out: Tensor, x: Any, size: Any, at_corners: bool, *scales: Any) -> str:
    _require(not at_corners and not any(scales))
    return g.op("Resize", x, None, None, list(out.shape), mode="linear")


@_translates("grid_sampler_2d")
def _sample(g: Graph, out: Tensor, x: Any, places: Any, *settings: Any) -> str:
    mode, padding, at_corners = settings
    _require(not mode and not padding)
    return g.op("GridSample", x, places, align_corners=int(at_corners))


@_translates("upsample_nearest2d")
def _repeat_cells(g: Graph, out: Tensor, x: Any, *_: Any) -> str:
    _require(all(new % old == 0 for new, old in zip(out.shape, x.shape, strict=True)))
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.op("Resize", x, None, None, list(out.shape), mode="nearest", **rule)


OPERATORS |= {
    "avg_pool2d": partial(_pool, "AveragePool"),
    "avg_pool3d": partial(_pool, "AveragePool"),
}
