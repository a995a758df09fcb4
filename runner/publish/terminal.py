"""The summary that closes a run."""

import os
import re
import sys
from pathlib import Path

from runner.record.folder import RunFolder
from runner.record.metrics import describe
from runner.record.result import Finding, Result
from runner.record.units import show

# Shown for a run, besides its primary metric and its timings. The rest are in the page.
FROM_PROFILE = (
    "profile/steps",
    "profile/overhead_ratio",
    "gpu/kernel_time_s",
    "gpu/kernel_launches",
)
COLOURS = {"ok": 32, "failed": 31, "interrupted": 33, "error": 31, "warning": 33, "info": 36}
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_summary(folder: RunFolder) -> None:
    result = folder.read_result()
    where = result.provenance.get("workload.device")
    title = f"{inert(result.name)}: {_coloured(result.status)}"
    lines = [f"{title} (on {inert(where)})" if where else title]
    lines += aligned(_figures(result))
    for finding in result.findings:
        lines += finding_lines(finding)
    lines += ["", *aligned(_files(folder, result))]
    print("\n".join(lines), flush=True)


def inert(text: str) -> str:
    """Users' text must not drive the terminal."""
    return CONTROL_CHARACTERS.sub("", text)


def aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(label) for label, _ in rows), default=0)
    return [inert(f"  {label:<{width}}  {text}") for label, text in rows]


def finding_lines(finding: Finding) -> list[str]:
    message = inert(finding.message).replace("\n", "\n    ")
    advice = "Next" if finding.severity == "info" else "Fix"
    return [
        "",
        f"  {_coloured(finding.severity)} [{finding.code}] {message}",
        f"    {advice}: {inert(finding.fix)}",
    ]


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _coloured(word: str) -> str:
    if word in COLOURS and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[1;{COLOURS[word]}m{word}\x1b[0m"
    return word


def _figures(result: Result) -> list[tuple[str, str]]:
    timings = [name for one in result.passes if not one.profiled for name in one.metrics]
    names = dict.fromkeys([result.primary_metric or "", *timings, *FROM_PROFILE])
    rows = []
    for name in filter(result.metrics.__contains__, names):
        metric = describe(name)
        text = show(result.metrics[name], metric.unit)
        if interval := result.intervals.get(name):
            half_width = show((interval.high - interval.low) / 2, metric.unit)
            text += f" ± {half_width}"
            if name == result.primary_metric:
                text += f"  (95% interval, {interval.processes} processes)"
        rows.append((metric.label, text))
    return rows


def _files(folder: RunFolder, result: Result) -> list[tuple[str, str]]:
    rows = [("report", short_path(folder.page))] if folder.page.exists() else []
    rows += [
        ("profile", f"{short_path(folder.path / report.path)}  (opens in {report.viewer})")
        for report in result.reports
    ]
    return [*rows, ("record", short_path(folder.result))]
