"""DeePMD-kit training."""

from runner.workloads.deepmd.workload import DeePMD

__all__ = ["DeePMD"]
