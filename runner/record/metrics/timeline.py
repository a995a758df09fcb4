"""Metrics that come from an Nsight Systems timeline."""

from runner.record.metrics.declaration import Metric

METRICS: tuple[Metric, ...] = ()
