import importlib

import pytest
from gpu.pretend import PretendGpu


@pytest.fixture
def gpu():
    # First, or it would remember the stand-ins for the tests that follow.
    importlib.import_module("torch._dynamo")
    with PretendGpu() as pretend:
        yield pretend
