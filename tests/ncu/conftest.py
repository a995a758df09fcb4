import asyncio
import os

import pytest

from runner.cache import build_once, cache_root
from runner.platforms.machine import detect


@pytest.fixture(scope="session")
def driver_environment():
    """ncu starts no program without NVIDIA's driver library, but it needs no GPU behind it."""
    if detect().driver:
        return {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    folder = cache_root() / "tests" / "cuda-compat"

    async def download():
        from rattler import VirtualPackage, install, solve

        packages = ["cuda-compat-impl 595.*"]
        records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
        await install(records, folder, cache_dir=folder / "downloads", show_progress=False)

    build_once(folder, lambda: asyncio.run(download()))
    return {"LD_LIBRARY_PATH": str(folder / "cuda-compat")}
