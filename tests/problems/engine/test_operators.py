import pytest
import torch
from torch.nn import functional

from hpc_train.problems.engine import recording
from hpc_train.problems.engine.graph import Graph, Value

ROWS = torch.tensor([2, 0])


def converted(function):
    """Records on one input, and gives what ONNX Runtime and torch make of another."""
    first, other = torch.randn(2, 1, 4, 6, 8, generator=torch.Generator().manual_seed(0))
    program = recording.record(lambda batch: {"y": function(batch["x"])}, {"x": first})
    return program({"x": other}), {"y": function(other)}


def best(x):
    return x.flatten().topk(5)[1]


FUNCTIONS = {
    "arithmetic": lambda x: torch.add(1 - x, x**2 / 3, alpha=2) - x.abs() ** 0.5 * x**3,
    "functions": lambda x: x.sin().exp().log().rsqrt().clamp(0, 2).gt(1) + x.cos().sigmoid().neg(),
    "rounding": lambda x: (3 * x).floor() + x.ceil() * x.sign() + x.round().clamp(min=-1),
    "activations": lambda x: functional.gelu(x) + functional.silu(x).relu().tanh(),
    "choices": lambda x: x.masked_fill((x < 0) & ~(x <= -1) | (x >= 2), 7).where(x != 0, 0),
    "extremes": lambda x: x.maximum(x.flip(1, -1)).minimum(x.amax(-1, True)) - x.amin((2, 3), True),
    "types": lambda x: (x.double() + 1e9 + (x > 0)) * (x.long() == 0.5).add(1) - 1e9,
    "integers": lambda x: (5 * x).long() // 3 * 10 + (5 * x).long() % 3,
    "sums": lambda x: torch.addcmul(x.sum(1), x.mean((1, 2)), x.sum(), value=0.5),
    "axes": lambda x: x.movedim(1, -1).transpose(0, 2).reshape(6, -1).t()[1::2, -3:],
    "parts": lambda x: torch.cat([*x.split([1, 3], 1)[::-1], torch.stack(x.unbind(1), 1)], -3),
    "moves": lambda x: x.roll((1, -3), (2, 3))[:, -1, None].expand(2, 3, -1, -1),
    "pads": lambda x: functional.pad(
        functional.pad(x, (1, 0, 2, 1), value=3), (0, 2, 1, 0), "reflect"
    ),
    "pools": lambda x: functional.avg_pool2d(x, 2) + functional.max_pool2d(x, 2),
    "linear": lambda x: functional.interpolate(x, (11, 16), mode="bilinear"),
    "nearest": lambda x: functional.interpolate(x, scale_factor=2),
    "products": lambda x: functional.linear(x @ x.mT, torch.eye(6).roll(1, 0), torch.arange(6.0)),
    "constant": lambda x: (torch.eye(6).roll(1, 0).expand(4, 6, 6).bmm(x[0]))[:, :1].mT,
    "attention": lambda x: functional.scaled_dot_product_attention(x, x.flip(2), 2 * x),
    "norm": lambda x: functional.layer_norm(x, (6, 8)),
    "take": lambda x: x.flatten()[best(x)] + x.flatten().gather(0, best(-x)),
    "rows": lambda x: x[0].index_select(0, ROWS).index_add(0, ROWS // 3, x[0, :2]),
    "put": lambda x: x.new_zeros(192).index_copy_(0, best(x), x.flatten()[:5]),
    "scatter": lambda x: torch.full((192,), -1).scatter_(0, best(x), torch.arange(5)),
    "scatter add": lambda x: x.flatten().scatter_add(0, best(x) // 64, x.flatten()[:5]),
    "in place": lambda x: (x + 1).mul_(x).relu_(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_translation_gives_what_torch_gives(name, monkeypatch):
    monkeypatch.delattr(recording, "TorchCall")
    torch.testing.assert_close(*converted(FUNCTIONS[name]), rtol=1e-5, atol=1e-5)


def test_operators_without_a_translation_run_in_torch_between_the_graphs():
    def function(x):
        waves = torch.fft.rfft2(2 * x, (6, 16)).transpose(1, 2).reshape(24, 9) * 1j
        factors = torch.linalg.lu_factor(x @ x.mT + torch.eye(6))
        solved = torch.linalg.lu_solve(*factors, torch.fft.irfft(waves).view(1, 4, 6, 16) + 1)
        return solved[..., :8] + torch.special.bessel_j0(x).clone() * x.tanh()

    torch.testing.assert_close(*converted(function), rtol=1e-4, atol=1e-4)


def test_the_bytes_are_what_the_onnx_package_reads():
    own, value = Graph("g"), Value("x", (1, 4, 6, 8), torch.float32)
    content = own.model({"x": value}, [own.op("Transpose", value, perm=[0, 1, 3, 2])])
    graph = pytest.importorskip("onnx").load_from_string(content).graph
    assert [node.op_type for node in graph.node] == ["Transpose"]
    assert list(graph.node[0].attribute[0].ints) == [0, 1, 3, 2]
    assert [axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim] == [1, 4, 6, 8]


def through_a_view(x):
    changed = x + 1
    changed[0].mul_(2)
    return changed


def into_a_constant(x):
    zeros = torch.zeros(2, *x.shape)
    zeros[0].add_(x)
    return zeros


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[x > 0],
        lambda x: x + torch.rand(1),
        lambda x: functional.dropout(x, 0.5),
        lambda x: x.clone().erfinv_(),
        through_a_view,
        into_a_constant,
    ],
)
def test_what_a_fixed_graph_would_get_wrong_is_refused(function):
    with pytest.raises(NotImplementedError):
        converted(function)
