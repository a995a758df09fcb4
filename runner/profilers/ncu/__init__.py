"""Nsight Compute: hardware counters for one steady step, or for the hottest kernels."""

from runner.profilers.ncu.profiler import Ncu

__all__ = ["Ncu"]
