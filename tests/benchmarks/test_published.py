from types import SimpleNamespace

import torch
from torch.nn.functional import interpolate

from hpc_train.datasets.layout import Layout
from jobs.benchmarks.suite.published import patches, predict_patch


def test_each_patch_gets_the_matching_windows_of_its_ancestors():
    """With enhancers that see no neighbours, the patches must tile the whole levels."""

    def enhance(own, parent):
        return own + interpolate(parent, scale_factor=2)

    model = SimpleNamespace(
        network=SimpleNamespace(generator=abs, enhancers=[enhance] * 2, heads=[torch.neg] * 3),
        layout=Layout(("SDF",), ("u",), (16, 16), 3, True, True),
        output_offset=torch.zeros(1),
        output_unit=torch.ones(1),
    )
    inputs = [torch.rand(2, 1, side, side) for side in (4, 8, 16)]
    whole = [inputs[0], middle := enhance(inputs[1], inputs[0]), enhance(inputs[2], middle)]
    assert len(set(patches(3))) == 21
    for level, y, x in patches(3):
        expected = -whole[level][..., 4 * y : 4 * y + 4, 4 * x : 4 * x + 4]
        assert torch.equal(predict_patch(model, inputs, (level, y, x)), expected)
