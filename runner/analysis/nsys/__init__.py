"""Nsight Systems reports, turned into tables, metrics and findings."""

import threading
from collections.abc import Iterable, Sequence
from importlib import import_module
from itertools import tee
from pathlib import Path

from runner.analysis.context import RunContext
from runner.analysis.nsys.export import convert_raw_stream, exported
from runner.record.result import Analysis

__all__ = ["analyze_reports", "convert_raw_stream"]


def analyze_reports(
    reports: Sequence[Path], exporters: Iterable[Path], context: RunContext
) -> Analysis:
    """One run's reports: one, or one a rank.

    `exporters` are nsys programs. The next is asked for only when the earlier ones have failed.
    """
    # Importing numpy takes as long as exporting a small report, so both happen at once.
    threading.Thread(target=import_module, args=["runner.analysis.nsys.combine"]).start()
    labels = [report.name for report in reports]
    if len(set(labels)) < len(labels):
        labels = [str(report) for report in reports]
    profiles = []
    phase_names = None
    for report, label, programs in zip(reports, labels, tee(exporters, len(reports)), strict=True):
        with exported(report, programs) as export:
            from runner.analysis.nsys.profile import profile_of

            profiles.append(profile_of(export, label, phase_names))
        # Ranks must agree on the phases, or their sums would not be whole.
        phase_names = profiles[-1].phases.names or phase_names

    from runner.analysis.nsys.combine import combine

    return combine(profiles, context)
