import os

import pytest
from support import conda_package

from runner.platforms.machine import detect


@pytest.fixture(scope="session")
def driver_environment():
    """ncu starts no program without NVIDIA's driver library, but it needs no GPU behind it."""
    if detect().driver:
        return {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    return {"LD_LIBRARY_PATH": str(conda_package("cuda-compat-impl 595.*") / "cuda-compat")}
