"""Every metric, declared once. The table in docs/metrics.md is made from these."""

from fnmatch import fnmatchcase

from runner.record.metrics import counters, dynamics, llm, telemetry, timeline, timings
from runner.record.metrics.declaration import Metric

__all__ = ["METRICS", "Metric", "describe"]

METRICS = {
    one.name: one
    for one in (
        *timings.METRICS,
        *dynamics.METRICS,
        *llm.METRICS,
        *telemetry.METRICS,
        *timeline.METRICS,
        *counters.METRICS,
    )
}


def describe(name: str) -> Metric:
    """A name that is not declared, such as an outside workload's, is its own label."""
    if name in METRICS:
        return METRICS[name]
    for pattern, family in METRICS.items():
        if fnmatchcase(name, pattern):
            before, _, after = pattern.partition("*")
            label = family.label.replace("*", name.removeprefix(before).removesuffix(after))
            return Metric(name, label, family.unit, family.better, family.meaning)
    return Metric(name, name, "", None, "")
