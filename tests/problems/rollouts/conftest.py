import pytest
from support import infer, train
from waves import SMALL, wave_set


@pytest.fixture(scope="session")
def wave_data(tmp_path_factory):
    """Read-only."""
    return wave_set(tmp_path_factory.mktemp("waves"), walls=True)


@pytest.fixture(scope="session")
def wave_run(wave_data, tmp_path_factory):
    """Read-only, with predictions."""
    run = tmp_path_factory.mktemp("wave_run")
    train(data_dir=wave_data, run_dir=run, targets="u,v,p", history=2, max_steps=200, **SMALL)
    infer(run)
    return run
