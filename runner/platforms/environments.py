"""The interpreter that a workload runs in: built with uv from the pins, or the user's own."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from runner.cache import cache_root, discard
from runner.errors import RunnerError, UsageError
from runner.installs import Install
from runner.logs import tail
from runner.platforms.machine import dotted, parse_version
from runner.platforms.platform import Site
from runner.processes import capture

OWN_INTERPRETER = "install it yourself and set workload.python"


@dataclass(frozen=True)
class Environment:
    python: Path
    install: Install | None = None


@dataclass(frozen=True)
class Build:
    """One entry of a pins file."""

    python: str
    packages: list[str]
    gigabytes: float | None = None
    cuda: str | None = None
    options: list[str] = field(default_factory=list)


def users_environment(python: str) -> Environment:
    """`python` is an interpreter, its name on PATH, or its environment's folder."""
    path = Path(python).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else os.path.expanduser(python))
    if not found:
        raise UsageError(
            f"workload.python={python} is not an interpreter.",
            "Give its path, such as workload.python=.venv/bin/python.",
        )
    # Not resolved: a virtual environment's interpreter is a link that leads out of it.
    return Environment(Path(found).absolute())


def importable(python: Path, modules: list[str]) -> set[str]:
    """Which of these top-level modules the interpreter has, without the cost of importing them."""
    script = (
        "import sys, importlib.util as u; sys.path[:] = filter(None, sys.path); "
        "print(sys.version_info >= (3, 8), *filter(u.find_spec, sys.argv[1:]))"
    )
    answer = capture([python, "-c", script, *modules], timeout=60)
    if "True" not in answer.stdout.split():
        raise RunnerError(
            f"{python} does not run as Python 3.8 or later. {tail(answer.stderr, 3)}",
            "Set workload.python to a newer interpreter, or leave it out.",
            "bad_interpreter",
        )
    return set(answer.stdout.split()) & set(modules)


def pinned_environment(name: str, site: Site) -> Environment:
    build = _build_for(name, site)
    content = [site.machine.architecture, build.python, build.packages, build.options]
    digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]
    folder = cache_root() / "environments" / f"{name}-{digest}"
    python = folder / "bin" / "python"
    if python.is_symlink() and not python.exists():
        discard(folder)  # the Python that it was made from has been removed
    size = f" (about {build.gigabytes:g} GB)" if build.gigabytes else ""
    description = " ".join([*build.packages, *build.options]) + size
    return Environment(python, Install(description, folder, lambda: _create(build, folder)))


def _build_for(name: str, site: Site) -> Build:
    try:
        pins = yaml.safe_load(site.pins.read_bytes()) if site.pins else {}
        builds = [Build(**entry) for entry in pins.get(name, [])]
    except (OSError, yaml.YAMLError, TypeError, AttributeError) as error:
        raise UsageError(
            f"Could not read the pins in {site.pins}: {error}",
            "Start from a copy of conf/platform/pins/x86.yaml.",
        ) from None
    driver = site.machine.cuda or ()
    for build in builds:
        if build.cuda and site.on_gpu and parse_version(str(build.cuda)) <= driver:
            return build
        if not build.cuda and not site.on_gpu:
            return build
    if site.on_gpu and any(build.cuda for build in builds):
        raise RunnerError(
            f"This driver supports CUDA {dotted(driver)}, older than any pinned {name} needs.",
            f"Update the driver, or {OWN_INTERPRETER}.",
            "driver_too_old",
        )
    raise RunnerError(
        f"There are no pins for {name} on {site.machine.architecture} ({site.device}).",
        f"Set platform.pins, or {OWN_INTERPRETER}.",
        "no_pins",
    )


def _create(build: Build, folder: Path) -> None:
    from uv import find_uv_bin

    python = folder / "bin" / "python"
    # Without bytecode, a framework can take twice as long to start.
    install = ["pip", "install", "--python", str(python), "--compile-bytecode"]
    for arguments in (
        ["venv", "--no-project", "--allow-existing", "--python", build.python, str(folder)],
        [*install, *build.options, *build.packages],
    ):
        done = capture([find_uv_bin(), *arguments], cwd=folder)
        if done.returncode:
            raise RunnerError(
                f"Could not install {' '.join(build.packages)}:\n{tail(done.stderr)}",
                f"Check the network and the free disk space, or {OWN_INTERPRETER}.",
                "install_failed",
            )
