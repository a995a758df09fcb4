"""The ways ncu fails, most of them with exit code 0, each as a finding with its fix."""

import re

from runner.logs import tail
from runner.processes import Outcome
from runner.profilers.ncu.permission import Host
from runner.record.result import Finding

ANOTHER_NCU = "Try another ncu, with profiler.version or profiler.path."
SUDO_FIX = (
    "Passes run without a terminal, so sudo must not ask for a password. With visudo, add "
    "`Defaults timestamp_type=global` and run `sudo -v` first, or give your user NOPASSWD."
)
OTHER_REPLAY = (
    "Check that the workload runs without ncu. If it fills the GPU's memory, or its kernels wait "
    "on each other, try profiler.replay_mode=application."
)


def _causes(host: Host) -> list[tuple[str, str, str]]:
    """A line of ncu's output, then the finding's code and its fix. The first match wins."""
    matching_ncu = (
        "Set profiler.path to JetPack's own ncu, under /opt/nvidia/nsight-compute."
        if host.is_jetson
        else "Use an ncu no newer than the driver's CUDA version (profiler.version), or update "
        "the driver."
    )
    dcgm = "Stop any other profiler on this GPU; pause DCGM with `dcgmi profile --pause`."
    return [
        # This variant also names ERR_NVGPUCTRPERM.
        (
            "unavailable or the user does not have permission",
            "counters_busy",
            f"{dcgm} If none is running, it is the permission: {host.fix}",
        ),
        ("driver resource was unavailable", "counters_busy", dcgm),
        ("ERR_NVGPUCTRPERM|Insufficient privileges", "counter_permission", host.fix),
        (
            "stub libcuda",
            "stub_driver",
            "Take CUDA's stubs folder out of LD_LIBRARY_PATH, so that the real driver is loaded.",
        ),
        (
            "LibraryNotLoaded|compatible driver library|Driver could not be loaded",
            "driver_not_loaded",
            "Make nvidia-smi work; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility. "
            f"Failing that: {matching_ncu}",
        ),
        ("driver is not compatible", "driver_mismatch", matching_ncu),
        (
            "not supported on the specific SKU",
            "unsupported_gpu",
            "This card, or this virtual GPU, has its counters turned off. Use profiler=nsys.",
        ),
        (
            "not supported on device|unsupported chip|Invalid chip",
            "unsupported_gpu",
            "Choose an ncu whose --list-chips has this GPU, with profiler.version or profiler.path "
            "(Volta needs 2025.2 or older); or use profiler=nsys.",
        ),
        (
            "Failed to find metric|No metrics to collect|did not match any section",
            "unknown_metric",
            "Compare profiler.metrics, .set and .args with ncu --query-metrics, --list-sets and "
            "--list-sections.",
        ),
        ("Failed to prepare kernel|LaunchFailed|Failed to profile", "replay_failed", OTHER_REPLAY),
        (
            "does not exist or is not an executable",
            "program_not_found",
            "ncu could not start Runner's Python. Install Runner where ncu's user can run it.",
        ),
        (
            "ERROR.*(already exists|No space left|(Unable|Failed) to (write|open|create))",
            "report_not_written",
            "Make sure that output_dir and TMPDIR can be written and have room.",
        ),
        (
            "unrecognised option|is ambiguous|the argument .* is invalid|more than once",
            "profiler_option_refused",
            "Compare profiler.args and profiler.clock_control with ncu --help.",
        ),
    ]


def complaint(log: str, host: Host) -> Finding | None:
    """What ncu said was wrong with the profile. The workload's exit code is not its affair."""
    if refusal := re.search(r"^sudo: .*(password|terminal|not allowed).*", log, re.MULTILINE):
        return Finding("sudo_refused", "error", refusal[0], SUDO_FIX)
    lines = [line.strip() for line in re.findall(r"==(?:ERROR|WARNING)==.*", log)]
    for pattern, code, fix in _causes(host):
        for line in lines:
            if re.search(pattern, line):
                return Finding(code, "error", f"ncu said: {line}", fix)
    errors = [line for line in lines if "ERROR" in line and "application returned" not in line]
    if errors:
        return Finding("profiler_failed", "error", f"ncu said: {' '.join(errors[:3])}", ANOTHER_NCU)
    return None


def explain(
    log: str, outcome: Outcome, has_report: bool, filters: str, host: Host
) -> list[Finding]:
    """After an error ncu profiles no more kernels, so a report does not clear it."""
    if outcome.stop:
        return []
    if finding := complaint(log, host):
        return [finding]
    if outcome.hung:
        return [Finding("profiler_hung", "error", "ncu hung, and was killed.", ANOTHER_NCU)]
    if outcome.workload and outcome.workload.code:
        return []  # the workload's own failure is the cause, and is reported
    if has_report and not outcome.wrapper_code:
        return []
    if "No kernels were profiled" in log:
        return [
            Finding(
                "no_kernels_profiled",
                "error",
                f"ncu saw no kernel launch{filters and f' that matches {filters}'}.",
                "Run with profiler=nsys to see which kernels it launches, and when.",
            )
        ]
    message = (
        f"ncu returned {outcome.wrapper_code} and no finished report. "
        f"It said: {tail(log, 6) or 'nothing'}"
    )
    return [Finding("no_report", "error", message, ANOTHER_NCU)]
