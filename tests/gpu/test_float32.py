"""True float32 and TF32, whichever of torch's switches the caller has used."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from gpu.pretend_tensors import allows_tf32
from support import infer, train
from torch import backends

from hpc_train import load_surrogate
from hpc_train.util.float32 import float32_precision

GPU, CPU = torch.device("cuda"), torch.device("cpu")
IS_CURRENT = hasattr(backends, "fp32_precision")
OLDER = {
    "untouched": lambda: None,
    "no cudnn": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "products": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
}
CURRENT = {
    "all tf32": lambda: setattr(backends, "fp32_precision", "tf32"),
    "all ieee": lambda: setattr(backends, "fp32_precision", "ieee"),
    "cudnn tf32": lambda: setattr(backends.cudnn, "fp32_precision", "tf32"),
    "conv ieee": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    "rnn ieee": lambda: setattr(backends.cudnn.rnn, "fp32_precision", "ieee"),
    "matmul tf32": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "cpu bf16": lambda: setattr(backends.mkldnn.conv, "fp32_precision", "bf16"),
    "both": lambda: (OLDER["no cudnn"](), CURRENT["all tf32"]()),
}
HABITS = OLDER | (CURRENT if IS_CURRENT else {})
SDF = np.linspace(-1, 1, 32 * 32, dtype="f4").reshape(32, 32)


def operations():
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    return [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]


def older_switches():
    """None stands for one that torch refuses to read."""
    readers = (
        lambda: backends.cudnn.allow_tf32,
        lambda: backends.cuda.matmul.allow_tf32,
        torch.get_float32_matmul_precision,
    )
    values = [None] * len(readers)
    for number, read in enumerate(readers):
        with suppress(RuntimeError):
            values[number] = read()
    return values


def switches():
    owners = [backends, backends.cudnn, *operations()] if IS_CURRENT else []
    return [*older_switches(), *(owner.fp32_precision for owner in owners)]


def reset_switches():
    torch.set_float32_matmul_precision("highest")
    for owner in [backends, backends.cudnn, *operations()] if IS_CURRENT else []:
        owner.fp32_precision = "none"
    backends.cudnn.allow_tf32 = True


@pytest.fixture(autouse=True)
def _as_torch_starts():
    reset_switches()
    yield
    reset_switches()


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("float32")
    train(data_dir=tiny, run_dir=folder, max_steps=1)
    return folder


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("tf32", [False, True])
def test_both_sets_of_switches_agree_inside_and_are_restored(habit, tf32):
    HABITS[habit]()
    before = switches()
    with pytest.raises(KeyError), float32_precision(GPU, tf32=tf32):
        assert allows_tf32() == (tf32, tf32)
        assert older_switches() == [tf32, tf32, "high" if tf32 else "highest"]
        raise KeyError
    assert switches() == before


@pytest.mark.parametrize("habit", HABITS)
def test_the_cpu_uses_true_float32_too(habit):
    HABITS[habit]()
    before = switches()
    with float32_precision(CPU):
        if IS_CURRENT:
            assert {own.fp32_precision for own in operations()[3:]} <= {"ieee", "none"}
        else:
            assert torch.get_float32_matmul_precision() == "highest"
    assert switches() == before


@pytest.mark.skipif(not IS_CURRENT, reason="needs torch's fp32_precision")
def test_a_setting_that_was_inherited_still_is():
    backends.fp32_precision = "tf32"
    with float32_precision(GPU):
        pass
    backends.fp32_precision = "ieee"
    assert {own.fp32_precision for own in operations()} == {"ieee"}


@pytest.mark.parametrize("habit", HABITS)
def test_load_surrogate_uses_true_float32_and_changes_no_setting(gpu, run, habit):
    HABITS[habit]()
    before = switches()
    load_surrogate(run, device="cuda")(SDF)
    assert {("conv2d", False), ("linear", False)} == set(gpu.products)
    assert switches() == before


@pytest.mark.parametrize("habit", ["medium", *(["all tf32"] if IS_CURRENT else [])])
@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_reaches_the_training_passes_alone(gpu, tiny, habit, tf32):
    HABITS[habit]()
    before = switches()
    own = {"model_name": "toys:Normalised", "optimizer": "muon", "max_steps": 2, "tf32": tf32}
    train(data_dir=tiny, run_dir="run", device="cuda", **own)
    infer("run", device="cuda")
    # Two steps through two convolutions. The rest are Muon's products and the scores' passes.
    assert [name for name, in_tf32 in gpu.products if in_tf32] == ["conv2d"] * (4 if tf32 else 0)
    assert ("mm", False) in gpu.products
    assert switches() == before
