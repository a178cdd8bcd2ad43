import pytest
from mesh_wakes import SMALL, wake_set
from support import infer, train


@pytest.fixture(scope="session")
def wakes(tmp_path_factory):
    """Read-only. Each case has its own mesh."""
    return wake_set(tmp_path_factory.mktemp("wakes"), own_meshes=True)


@pytest.fixture(scope="session")
def wake_run(wakes, tmp_path_factory):
    """Read-only. Trained briefly on `wakes`, and inferred past the end of the truth."""
    folder = tmp_path_factory.mktemp("wake_run")
    train(data_dir=wakes, run_dir=folder, max_steps=10, **SMALL)
    infer(folder, steps=45)
    return folder
