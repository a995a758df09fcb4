import os

import pytest
from hypothesis import settings

from runner.platforms.machine import detect
from runner.profilers import nsight

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Tests must never publish to the developer's own server.
os.environ.pop("MLFLOW_TRACKING_URI", None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not detect().gpus:
        pytest.skip("needs an NVIDIA GPU")


def installed_nsight(program, version):
    tool = nsight.choose(program, detect(), version=version)
    if tool.install:
        tool.install.ensure(print)
    return tool.path


@pytest.fixture(scope="session")
def nsys():
    """The real nsys 2026.1, installed into the runner's cache if the machine lacks it."""
    return installed_nsight("nsys", "2026.1")


@pytest.fixture(scope="session")
def ncu():
    return installed_nsight("ncu", "2026.1")
