import pytest
from mesh_flows import mesh_set
from support import infer, train


@pytest.fixture(scope="session")
def balls(tmp_path_factory):
    """Read-only."""
    return mesh_set(tmp_path_factory.mktemp("balls"))


@pytest.fixture(scope="session")
def ball_run(balls, tmp_path_factory):
    """Read-only. Trained on `balls` to a few percent, and inferred."""
    folder = tmp_path_factory.mktemp("ball_run")
    train(data_dir=balls, run_dir=folder, max_steps=400, sample_points=64, model_args="width=32")
    infer(folder)
    return folder
