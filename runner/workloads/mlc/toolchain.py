"""An interpreter's MLC and TVM: whether they import, which they are, and their commands."""

import json
import re
import signal
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from runner.errors import RunnerError
from runner.logs import tail
from runner.platforms.platform import Site
from runner.shipped import DRIVERS

IMPORT_TIMEOUT_S = 300
# The TVM that jetson-containers builds for each of its releases of mlc-llm.
JETSON_PAIRS = {
    "0.1.0": "0.15.0",
    "0.1.1": "0.16.0",
    "0.1.2": "0.18.0",
    "0.1.3": "0.18.1",
    "0.1.4": "0.19.0",
    "0.19.0": "0.19.0",
    "0.20.0": "0.20.0",
}
# The same for the stable wheels on MLC's index.
WHEEL_PAIRS = {"0.20.0.dev0": "0.20.0"}
WHEELS = "pip install --pre -U -f https://mlc.ai/wheels"
OR_PINNED = "leave out workload.python to use the pinned pair"


@dataclass(frozen=True)
class Installed:
    # MLCEngine or ChatModule, and the package that has it.
    api: str
    package: str
    mlc: str
    tvm: str
    # The name that this TVM opens.
    weight_index: str
    # Differs between any two builds.
    fingerprint: list[Any]


@dataclass(frozen=True)
class Toolchain:
    python: Path
    site: Site

    def run(
        self, arguments: list[str], cwd: Path | None = None, timeout: float | None = None
    ) -> CompletedProcess[str]:
        """Every helper process starts here: the trial import, conversion and compilation."""
        # Without this, TVM prints a note in place of a compiler error.
        site = replace(self.site, variables=self.site.variables | {"TVM_BACKTRACE": "1"})
        return site.run([self.python, *arguments], cwd, timeout)

    def for_building(self) -> "Toolchain":
        """With platform.prepare_image, the image's; only the same pair can load what it builds."""
        container = self.site.preparing_container
        if container is None:
            return self
        own = {k: v for k, v in self.site.variables.items() if not k.endswith("PATH")}
        in_image = Toolchain(
            Path("python3"), replace(self.site, container=container, variables=own)
        )
        theirs, ours = in_image.installed, self.installed
        if (theirs.mlc, theirs.tvm) != (ours.mlc, ours.tvm):
            raise RunnerError(
                f"{container.image} has {theirs.mlc} and {theirs.tvm}, but {self.python} has "
                f"{ours.mlc} and {ours.tvm}, which cannot be trusted to load what those compile.",
                "Choose the image with the same pair, or measure in it too, with platform.image.",
                "mlc_mismatch",
            )
        return in_image

    @cached_property
    def installed(self) -> Installed:
        probe = (DRIVERS / "mlc_probe.py").read_text()
        done = self.run(["-c", probe, self.site.device], timeout=IMPORT_TIMEOUT_S)
        facts: dict[str, Any] = {}
        for line in re.findall(r"^probe: (.*)", done.stdout, re.MULTILINE):
            facts |= json.loads(line)
        if not facts:
            raise RunnerError(
                f"{self.python} does not run as Python 3.8 or later. {tail(done.stderr, 3)}",
                f"Name another interpreter, or {OR_PINNED}.",
                "bad_interpreter",
            )
        versions: dict[str, str] = facts["distributions"]
        mlc = _named(versions, r"mlc-(llm|chat).*", "mlc_llm", facts.get("mlc_version"))
        tvm = _named(versions, r"mlc-ai.*|(apache-)?tvm", "tvm", facts.get("tvm_version"))
        if not facts.get("api"):
            raise self._unusable(facts, mlc, tvm, done)
        if not facts["has_device"]:
            raise RunnerError(
                f"{tvm} cannot use this machine's GPU, so MLC would run on the CPU.",
                f"Install the build for this CUDA, {OR_PINNED}, or set workload.device=cpu.",
                "cpu_fallback",
            )
        index = "tensor-cache.json" if facts["has_tensors"] else "ndarray-cache.json"
        fingerprint = [mlc, tvm, versions.get("apache-tvm-ffi"), facts["library_sizes"]]
        return Installed(facts["api"], facts["packages"][0], mlc, tvm, index, fingerprint)

    def _unusable(
        self, facts: dict[str, Any], mlc: str, tvm: str, done: CompletedProcess[str]
    ) -> RunnerError:
        versions = facts["distributions"]
        # Jetson's real mlc-llm 0.1.0 has no suffix.
        if placeholders := [n for n, v in versions.items() if v == "0.1" and n.count("-") > 1]:
            return RunnerError(
                f"{self.python} has PyPI's empty placeholder for {' and '.join(placeholders)}.",
                f"Uninstall that, then {WHEELS} {_pair('mlc-llm-' + _suffix(placeholders[0]))}; "
                f"or {OR_PINNED}.",
                "missing_package",
            )
        if not facts["packages"]:
            cause = f"{self.python} has no MLC."
            return RunnerError(cause, f"Install it there, or {OR_PINNED}.", "missing_package")
        said = tail(done.stderr, 4) or "It has neither MLCEngine nor ChatModule."
        if done.returncode < 0:
            said += f"\nThe import ended with: {signal.strsignal(-done.returncode)}"
        if versions.get("tvm") == "1.0.0":
            tvm += " (PyPI's unrelated finance package)"
        if "apache-tvm-ffi" in versions:
            tvm += f" and apache-tvm-ffi {versions['apache-tvm-ffi']}"
        image = "; or set platform.image=pinned" if self.site.machine.board else ""
        return RunnerError(
            f"{mlc} does not import with {tvm} in {self.python}:\n{said}",
            f"Install a pair from one build, such as {_pair(mlc)}; or {OR_PINNED}{image}.",
            "mlc_mismatch",
        )


def _named(versions: dict[str, str], pattern: str, module: str, own: str | None) -> str:
    """A source tree has no metadata, and a wheel's `__version__` is not to be trusted."""
    found = [f"{name} {one}" for name, one in versions.items() if re.fullmatch(pattern, name)]
    return max(found, default=f"{module} {own or '(no version found)'}")


def _suffix(name: str) -> str:
    return name.split("-", 2)[2]


def _pair(mlc: str) -> str:
    name, _, version = mlc.partition(" ")
    if name.count("-") < 2 and version in JETSON_PAIRS:
        return f"mlc-llm=={version} tvm=={JETSON_PAIRS[version]}"
    suffix = _suffix(name).removeprefix("nightly-") if name.count("-") > 1 else "cu128"
    version = version if version in WHEEL_PAIRS else max(WHEEL_PAIRS)
    return f"mlc-llm-{suffix}=={version} mlc-ai-{suffix}=={WHEEL_PAIRS[version]}"
