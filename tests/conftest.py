"""The tiers of tests, and the fixtures that all folders share."""

import gc
import os
import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.generation.generate import Recipe, generate

pytest.register_assert_rewrite("support")
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # As the launched ranks have, so that their sums round alike.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests load ONNX Runtime themselves.

TESTS = Path(__file__).parent
# The fast tier is these folders, without the tests that start a process or train.
UNIT_FOLDERS = {
    "benchmarks",
    "config",
    "datasets",
    "geometry",
    "importers",
    "models",
    "probes",
    "solvers",
    "training",
    "util",
}


def is_in_unit_folder(path):
    return any(path.is_relative_to(TESTS / name) for name in UNIT_FOLDERS)


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Run only the unit tests.")


def pytest_configure(config):
    import support

    support.IS_FAST_TIER = config.getoption("fast")


def pytest_ignore_collect(collection_path, config):
    """None leaves the decision to pytest."""
    is_left_out = collection_path.parent == TESTS and not is_in_unit_folder(collection_path)
    return True if config.getoption("fast") and is_left_out else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off what the tests import. It never dies, and there is much."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    # The short files go last, so that parallel workers end at about the same time.
    items.sort(key=lambda item: is_in_unit_folder(item.path))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Read-only. No split divides among 2 or 3 ranks, and one has fewer samples than ranks."""
    folder = tmp_path_factory.mktemp("tiny")
    counts = {"train": 13, "validation": 5, "test": 1}
    generate(folder, counts, Recipe(patch=8, levels=3, reynolds=12.0, seed=0), SerialCommunicator())
    return folder


@pytest.fixture
def data(tiny, tmp_path):
    """A copy to spoil."""
    return shutil.copytree(tiny, tmp_path / "data")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _no_process_outlives_its_test():
    from support import STARTED, family, kill_all

    yield
    while STARTED:
        if (process := STARTED.pop()).poll() is None:
            kill_all(family(process))
            process.wait()


@contextmanager
def _local_cluster(**variables):
    from support import ROOT, run

    script = ROOT / "slurm/local-cluster.sh"
    # Not under pytest's folder: a socket's path must be short.
    own = {"LOCAL_CLUSTER_DIR": tempfile.mkdtemp(prefix="slurm"), "LOCAL_CLUSTER_CPUS": "2"}
    try:
        yield dict(re.findall(r"(\w+)=(\S+)", run(script, "start", env=own | variables)))
    finally:
        run(script, "stop", env=own)


@pytest.fixture(scope="session")
def local_cluster():
    """Starts a further cluster for a `with` block, and gives the variables that point at it."""
    return _local_cluster


@pytest.fixture(scope="module")
def _slurm():
    from support import ENVIRONMENT

    with _local_cluster() as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setitem(ENVIRONMENT, name, value)
        yield


@pytest.fixture
def cluster(_slurm):
    """A real Slurm, whose queue is empty again after the test."""
    from support import queue, run, wait_for

    yield
    for job in queue():
        run("scancel", job.partition("_")[0])
    wait_for(lambda: not queue())
