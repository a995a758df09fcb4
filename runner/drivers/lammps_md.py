"""Runs a LAMMPS script's set-up, then warm-up and measured steps, through its Python module."""

from __future__ import annotations

import ctypes
import importlib
import platform
import sys
from typing import Any

from .events import Events
from .steps import StepClock

FIX = "runner_clock"


def has_used_a_gpu() -> bool:
    """Whether this process has a CUDA context, whichever library made it."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    cuda.cuDeviceGetCount(ctypes.byref(count))
    for device in range(count.value):
        cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        if active.value:
            return True
    return False


def load_the_wheels_mpi() -> None:
    """LAMMPS's wheel finds it through LD_LIBRARY_PATH, which is too late for this process."""
    folder = getattr(sys.modules.get("lammps.executable"), "MPI_ROOT", None)
    if folder:
        ctypes.CDLL(str(folder / "libmpi.so.12"), ctypes.RTLD_GLOBAL)


def run_timed(simulation: Any, clock: StepClock, steps: int) -> None:
    """`fix external` calls back once as a run is set up, and once in every step."""
    atoms = simulation.get_natoms()
    calls = 0

    def on_forces() -> None:
        nonlocal calls
        if calls:
            clock.count_atoms(atoms)
            clock.end()
        if calls < steps:
            clock.begin()
        calls += 1

    # The module's own wrapper would build three arrays at each step.
    callback = ctypes.CFUNCTYPE(None)(on_forces)
    typed = ctypes.cast(callback, simulation.FIX_EXTERNAL_CALLBACK_FUNC)
    simulation.lib.lammps_set_fix_external_callback(simulation.lmp, FIX.encode(), typed, clock)
    simulation.command(f"run {steps}")


def main(settings: dict[str, Any], events: Events) -> None:
    lammps = importlib.import_module("lammps")
    load_the_wheels_mpi()
    simulation = lammps.lammps(cmdargs=["-log", "none", "-nocite", *settings["arguments"]])
    versions = {"python.path": sys.executable, "python.version": platform.python_version()}
    for name in ("lammps", "deepmd", "tensorflow", "torch"):
        if name in sys.modules:
            versions[f"{name}.version"] = str(getattr(sys.modules[name], "__version__", ""))
    events.write("environment", versions)
    ranks = simulation.extract_setting("world_size")
    events.write("ranks", {"count": ranks})
    if ranks != settings["ranks"]:
        sys.exit(1)
    # Each rank has its own copy, since none may read one that another is still writing.
    script = f"in.rank{simulation.extract_setting('world_rank')}"
    with open(script, "w", encoding="utf-8") as file:
        file.write(settings["script"])
    simulation.file(script)
    simulation.command(f"fix {FIX} all external pf/callback 1 1")
    clock = StepClock(settings, events)
    try:
        run_timed(simulation, clock, settings["warmup"])
        if settings["device"] == "cuda" and not has_used_a_gpu():
            events.write("cpu_fallback", {})
            sys.exit(1)
        run_timed(simulation, clock, settings["steps"])
    finally:
        clock.close()
    state = {name: simulation.extract_global(name) for name in ("units", "dt")}
    # Unlike the energy, this can be had whatever the script's thermo_style.
    simulation.command("variable runner_drift equal vcm(all,x)")
    events.write("state", {**state, "drift": simulation.extract_variable("runner_drift")})
    simulation.finalize()
