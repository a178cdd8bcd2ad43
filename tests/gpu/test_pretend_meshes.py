"""Training and inference on meshes, on the pretend GPU."""

import pytest
from mesh_flows import mesh_set
from support import infer, train


@pytest.mark.parametrize(
    "options",
    [{"precision": "bf16", "targets": "u,v,p_wall,Nu"}, {"model_name": "mesh_flows:GraphNet"}],
)
def test_a_mesh_run_scores_as_on_the_cpu(gpu, tmp_path, options):
    data = mesh_set(tmp_path / "data", (3, 1, 1))
    train(data_dir=data, run_dir="run", device="cuda", max_steps=2, sample_points=24, **options)
    assert gpu.products
    on_gpu, on_cpu = (infer("run", device=own)["rel_error_test"] for own in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)
