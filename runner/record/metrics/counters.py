"""Metrics that come from Nsight Compute's hardware counters."""

from runner.record.metrics.declaration import Metric

METRICS: tuple[Metric, ...] = ()
