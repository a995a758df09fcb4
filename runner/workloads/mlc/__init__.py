"""MLC LLM, from its first ChatModule to today's MLCEngine."""

from runner.workloads.mlc.workload import Mlc

__all__ = ["Mlc"]
