"""Programs from conda-forge, for this machine or another."""

from pathlib import Path

from runner.cache import cache_root
from runner.errors import RunnerError
from runner.installs import Install

PYTHON = "3.11"
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# So that it runs on any host and in any image.
OLDEST_GLIBC = "2.17"


def portable_python(architecture: str) -> Install:
    """For a host or an image that has none that will do. Its folder runs wherever it is put."""
    folder = cache_root() / "python" / f"{PYTHON}-{architecture}"
    description = f"Python {PYTHON} for {architecture} from conda-forge (about 50 MB)"
    return Install(description, folder, lambda: _install(architecture, folder))


def _install(architecture: str, folder: Path) -> None:
    import asyncio
    import shutil

    from rattler import (
        BuildString,
        GenericVirtualPackage,
        PackageName,
        Platform,
        Version,
        install,
        solve,
    )

    async def download() -> None:
        subdir = Platform(SUBDIRS[architecture])
        glibc = PackageName("__glibc")
        records = await solve(
            ["conda-forge"],
            [f"python {PYTHON}.*"],
            platforms=[subdir, Platform("noarch")],
            virtual_packages=[
                GenericVirtualPackage(glibc, Version(OLDEST_GLIBC), BuildString("0"))
            ],
        )
        downloads = folder / "downloads"
        await install(records, folder, cache_dir=downloads, platform=subdir, show_progress=False)
        for unused in (downloads, folder / "include", folder / "share"):
            shutil.rmtree(unused, ignore_errors=True)

    try:
        asyncio.run(download())
    except Exception as error:  # rattler's errors share no base class
        raise RunnerError(
            f"Could not install Python {PYTHON} for {architecture}: {error}",
            "Check the network and the free disk space, or install Python 3.10 or later there.",
            "install_failed",
        ) from None
