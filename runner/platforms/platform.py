"""The `platform` config, and the site that it becomes on a machine."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.section import Problem, Section, comma_separated, one_of
from runner.errors import RunnerError
from runner.platforms.machine import Machine, detect
from runner.shipped import CONF


@dataclass(frozen=True)
class Site:
    """The machine that a job measures, and how the workload uses it."""

    machine: Machine
    on_gpu: bool
    # The file of pinned environments; None where the runner has none for this machine.
    pins: Path | None
    # Variables that give the workload exactly the GPUs in `machine`.
    variables: dict[str, str]
    peak_dram_bytes_per_s: float | None = None
    ranks: int = 1

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"


@dataclass(kw_only=True)
class Platform(Section):
    name: str
    gpus: Any = None
    pins: str | None = None

    def problems(self) -> Iterator[Problem]:
        yield from one_of("platform.name", self.name, ("auto", "x86"))

    def site(self, device: str) -> Site:
        """`device` is the workload's: auto, cuda or cpu."""
        selection = os.environ.get("CUDA_VISIBLE_DEVICES")
        if self.gpus is not None:
            selection = ",".join(comma_separated(self.gpus))
        if device == "cpu":
            selection = ""
        machine = detect(selection)
        is_x86 = machine.architecture == "x86_64"
        if self.name == "x86" and not is_x86:
            raise RunnerError(
                f"platform=x86, but this machine is {machine.architecture}.", "Use platform=auto."
            )
        if machine.driver_fault and device != "cpu":
            raise RunnerError(
                f"NVIDIA's driver is installed but does not answer: {machine.driver_fault}.",
                "Make nvidia-smi work (after a driver update, reboot), or set workload.device=cpu.",
                "driver_fault",
            )
        if (device == "cuda" or (self.gpus is not None and selection)) and not machine.gpus:
            raise RunnerError(
                "CUDA was asked for, but no NVIDIA GPU is visible here.",
                "Check nvidia-smi, CUDA_VISIBLE_DEVICES and, in a container, --gpus; or set "
                "workload.device=cpu.",
                "no_gpu",
            )
        variables = {}
        if selection is not None:
            # CUDA's own numbering puts the fastest card first, unlike nvidia-smi and the record.
            variables = {"CUDA_VISIBLE_DEVICES": selection, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        shipped = CONF / "platform" / "pins" / "x86.yaml" if is_x86 else None
        pins = Path(self.pins).expanduser() if self.pins else shipped
        return Site(machine, bool(machine.gpus), pins, variables)
