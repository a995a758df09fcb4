"""The few sentences that say what limits a profile, ranked by the share of time at stake."""

import re
from collections.abc import Iterator

from runner.analysis.context import RunContext
from runner.analysis.nsys.phases import OUTSIDE
from runner.analysis.nsys.profile import Profile
from runner.analysis.nsys.summaries import total
from runner.record.result import Finding, Row, Severity, Tables
from runner.record.units import show

# What tracing is taken to cost for each CUDA call and NVTX range, when no run has measured it.
TRACING_ALLOWANCE_NS = 2_000
# Below these shares of the time, nothing is said.
IDLE_SHARE, COPY_SHARE, GRAPH_SHARE = 0.15, 0.05, 0.05
FEWEST_LAUNCHES = 100
FEWEST_BYTES = 1_000_000
IMBALANCE_RATIO = 1.1
LAUNCH_CALLS = r"cu(da)?(Launch(Cooperative)?Kernel|GraphLaunch)"

# A finding after the share of time that it is about.
Ranked = Iterator[tuple[float, Finding]]


def findings(
    profiles: list[Profile], tables: Tables, metrics: dict[str, float], context: RunContext
) -> list[Finding]:
    ranked = [*_missing_work(profiles, tables, context)]
    if total(tables["gpus"], "busy_ns"):
        ranked += [] if _lost_launches(tables) else _idleness(profiles, tables, metrics, context)
        ranked += _copies(tables)
        ranked += _blind_spots(metrics)
        ranked += _imbalance(tables, metrics)
    ranked.sort(key=lambda one: (one[1].severity == "info", -one[0]))
    return [finding for _, finding in ranked]


def _time(nanoseconds: float) -> str:
    return show(nanoseconds / 1e9, "s")


def _gaps(count: int) -> str:
    return f"{count:,} gap{'s' if count > 1 else ''}"


def _lost_launches(tables: Tables) -> int:
    """How many launches were made, if not one of them was recorded on the GPU."""
    launches = [row for row in tables["cuda_api"] if re.match(LAUNCH_CALLS, row["name"])]
    return 0 if tables["kernels"] or tables["graphs"] else total(launches, "calls")


def _missing_work(profiles: list[Profile], tables: Tables, context: RunContext) -> Ranked:
    empty = [one.label for one in profiles if not one.gpus]
    computed = tables["kernels"] or tables["graphs"]
    lost = _lost_launches(tables)
    missing = empty or lost or (context.expects_gpu and not computed)
    if context.expects_gpu is False or not missing:
        return
    if computed:
        message = (
            f"{len(empty)} of {len(profiles)} reports hold 0 kernels, graph launches and copies "
            f"({', '.join(empty[:4])}), so the totals leave those ranks out."
        )
    else:
        message = (
            "No kernel was recorded: the report holds 0 kernels, 0 graph launches, "
            f"{total(tables['copy_time'], 'count'):,} copies and "
            f"{total(tables['cuda_api'], 'calls'):,} CUDA calls."
        )
    fix = (
        "Check that the program uses the GPU, that `cuda` is among the traced APIs, and that the "
        "capture was open while the work ran. nsys must run inside any container, and be no older "
        "than the CUDA driver. Start Python's workers with `spawn`: forked ones are not traced."
    )
    if lost:
        message += f" {lost:,} of the calls are launches: they failed, or their records were lost."
        fix = (
            "Check the launches for errors, such as a build for another GPU. If they ran, profile "
            "with an nsys no older than the CUDA driver, and let the program exit by itself."
        )
    severity: Severity = "error" if context.expects_gpu else "warning"
    yield 2, Finding("no_gpu_activity", severity, message, fix)


def _profiler_idle(profiles: list[Profile], tables: Tables, context: RunContext) -> float:
    """The most idle time, summed over the GPUs, that profiling may have caused."""
    gpus = tables["gpus"]
    window, recorded = total(gpus, "window_ns"), total(gpus, "idle_profiler_ns")
    steps = max(one.steps for one in profiles) or context.steps
    if steps and context.unprofiled_step_time_s:
        caused = window - steps * context.unprofiled_step_time_s * 1e9 * len(gpus)
        return max(caused, recorded)
    # A whole command's ratio is not enough alone: all its overhead may lie in a short window.
    measured = window - window / (context.overhead_ratio or 1)
    events = sum(one.traced_events for one in profiles)
    return max(measured, recorded + events * TRACING_ALLOWANCE_NS)


def _idleness(
    profiles: list[Profile], tables: Tables, metrics: dict[str, float], context: RunContext
) -> Ranked:
    gpus = tables["gpus"]
    window = total(gpus, "window_ns")
    caused = _profiler_idle(profiles, tables, context)
    # Any one cause might be the one that holds all the overhead that nsys did not record.
    unrecorded = caused - total(gpus, "idle_profiler_ns")
    unprofiled_window = max(window - caused, total(gpus, "busy_ns"))

    def at_stake(column: str) -> float:
        return (total(gpus, column) - unrecorded) / unprofiled_window

    def idle(column: str) -> str:
        time = total(gpus, column)
        subject = "The GPU is" if len(gpus) == 1 else f"The {len(gpus)} GPUs are"
        return f"{subject} idle for {_time(time)} ({show(time / window, 'share')} of the time)"

    launches = total(tables["kernels"], "launches")
    if (share := at_stake("short_gap_ns")) >= IDLE_SHARE and launches >= FEWEST_LAUNCHES:
        message = (
            f"{idle('short_gap_ns')} in gaps under 1 ms between launches: {launches:,} kernels "
            f"last {show(metrics['gpu/kernel_time_s'] / launches, 's')} on average."
        )
        fix = "Launch fewer, larger kernels: raise the batch size, fuse them, or use CUDA graphs."
        if (waits := total(gpus, "sync_gaps")) > launches / 2:
            message += f" The host waits for the GPU {waits:,} times, so no launch is queued ahead."
            fix = f"Launch asynchronously, and synchronise less often. {fix}"
        yield share, Finding("launch_bound", "warning", message, fix)
    if (share := at_stake("idle_sync_ns")) >= IDLE_SHARE:
        call = max(gpus, key=lambda row: row["idle_sync_ns"])["sync_call"]
        message = (
            f"{idle('idle_sync_ns')} because the host waited for results before it launched "
            f"more, in {_gaps(total(gpus, 'sync_gaps'))}, chiefly after {call}."
        )
        fix = (
            "Synchronise less often: keep results on the GPU (no `.item()` or `.cpu()` in the "
            "loop), and use asynchronous copies and launches."
        )
        yield share, Finding("waiting_on_sync", "warning", message, fix)
    if (share := at_stake("long_gap_cpu_ns")) >= IDLE_SHARE:
        message = (
            f"{idle('long_gap_cpu_ns')} while the CPU does other work, in "
            f"{_gaps(total(gpus, 'long_gaps'))} of 1 ms or more"
        )
        if holder := _phase_with_most(total(gpus, "idle_ns"), tables["phases"]):
            part = show(holder["idle_ns"] / total(gpus, "idle_ns"), "share")
            message += f'; {part} of all idle time is in "{holder["name"]}"'
        fix = (
            "Overlap that work with the GPU's, as by prefetching data. If it is start-up or "
            "compilation, capture only the steady steps."
        )
        yield share, Finding("waiting_on_cpu", "warning", f"{message}.", fix)


def _phase_with_most(idle_ns: int, phases: list[Row]) -> Row | None:
    """The narrowest phase that holds most of the idle time, by its outermost name."""
    holders = [row for row in phases if row["idle_ns"] > idle_ns / 2 and row["name"] != OUTSIDE]
    narrowest = min((row["host_ns"] for row in holders), default=0)
    return next((row for row in holders if row["host_ns"] <= 1.05 * narrowest), None)


def _copies(tables: Tables) -> Ranked:
    """Measured against busy time, which tracing does not stretch."""
    gpus = tables["gpus"]
    busy, window = total(gpus, "busy_ns"), total(gpus, "window_ns")
    time, size = total(gpus, "exposed_pageable_ns"), total(gpus, "pageable_bytes")
    if time >= COPY_SHARE * busy and size >= FEWEST_BYTES:
        message = (
            f"Copies of {show(size, 'bytes')} to or from pageable host memory take {_time(time)} "
            f"with no kernel running: {show(time / busy, 'share')} of the busy time."
        )
        fix = (
            "If they recur, pin the host buffers (`cudaMallocHost`, or `pin_memory=True` with "
            "`non_blocking=True`) so that copies overlap with kernels."
        )
        yield time / window, Finding("pageable_copies", "warning", message, fix)
    time, size = total(gpus, "unified_ns"), total(gpus, "unified_bytes")
    if time >= COPY_SHARE * busy and size >= FEWEST_BYTES:
        message = (
            f"Unified memory migrates {show(size, 'bytes')} on demand, during "
            f"{_time(time)}: {show(time / busy, 'share')} of the busy time."
        )
        fix = (
            "Move the data before it is needed with `cudaMemPrefetchAsync`, initialise it on the "
            "GPU, or allocate it with `cudaMalloc`."
        )
        yield time / window, Finding("unified_memory_migration", "warning", message, fix)


def _blind_spots(metrics: dict[str, float]) -> Ranked:
    graphs, kernels = metrics["gpu/graph_time_s"], metrics["gpu/kernel_time_s"]
    if graphs and (share := graphs / (graphs + kernels)) >= GRAPH_SHARE:
        message = (
            f"{show(graphs, 's')}, {show(share, 'share')} of the GPU's compute time, is inside "
            f"{metrics['gpu/graph_launches']:,} CUDA graph launches whose kernels were not "
            "recorded: the kernel table and the tensor-core share cover only the rest."
        )
        fix = "Profile again with nsys's `--cuda-graph-trace=node`."
        yield share, Finding("graph_time_unattributed", "warning", message, fix)
    unknown = metrics.get("tensor_core/unknown_time_share", 0)
    if unknown > 0.5 and "tensor_core/active_share" not in metrics:
        message = (
            f"For {show(unknown, 'share')} of the kernel time, the kernels' names do not tell "
            "whether they use tensor cores."
        )
        fix = "Count the instructions with `profiler=ncu`."
        yield unknown, Finding("tensor_cores_unknown", "info", message, fix)


def _imbalance(tables: Tables, metrics: dict[str, float]) -> Ranked:
    if (ratio := metrics.get("gpu/imbalance_ratio", 1)) < IMBALANCE_RATIO:
        return
    rows = [row for row in tables.get("ranks", tables["gpus"]) if "compute_ns" in row]
    most, *_, least = [
        f"{_time(row['compute_ns'])} on " + (f"GPU {row['gpu']}" if "gpu" in row else row["report"])
        for row in sorted(rows, key=lambda row: -row["compute_ns"])
    ]
    message = (
        f"The load is uneven: kernels other than communication run for {most} and {least}. "
        f"The most is {show(ratio, 'ratio')} the mean."
    )
    fix = "Give each GPU an equal part of the work, and check that none is shared or throttled."
    yield 1 - 1 / ratio, Finding("rank_imbalance", "warning", message, fix)
