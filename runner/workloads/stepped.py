"""What the workloads timed by `drivers/steps.py` have in common."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from runner.config.section import Problem, within
from runner.record.result import Finding, Row
from runner.workloads.base import Finished, Window, Workload, exit_finding

MOST_STEPS = 1_000_000
Events = dict[str, list[dict[str, Any]]]


def measured(events: Events) -> list[dict[str, Any]]:
    return [step for step in events.get("step", []) if not step["warmup"]]


def deepmds_exit(finished: Finished) -> Finding:
    """Without CUDA's runtime, DeePMD ends with harmless lines that would hide the real error."""
    return exit_finding(replace(finished, log=re.sub(r"(?m)^implib-gen: .*", "", finished.log)))


@dataclass(kw_only=True)
class Stepped(Workload):
    steps: int
    warmup: int
    profile_steps: int

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from within("workload.steps", self.steps, 1, MOST_STEPS)
        yield from within("workload.warmup", self.warmup, 1, MOST_STEPS)
        yield from within("workload.profile_steps", self.profile_steps, 1, 1000)

    def steps_in(self, window: Window | None) -> int:
        return (window.steps or self.profile_steps) if window else self.steps

    def samples(self, events: Events) -> list[Row]:
        return [
            {"step": one["step"], "warmup": one["warmup"], str(self.step_metric): one["time_s"]}
            for one in events.get("step", [])
        ]

    def step_time(self, events: Events) -> float:
        return fmean(step["time_s"] for step in measured(events))

    def missing_steps(self, events: Events, finished: Finished) -> Finding | None:
        seen, wanted = len(measured(events)), self.steps_in(finished.window)
        if seen == wanted:
            return None
        message = f"The workload ended well, but {seen} of its {wanted} steps were seen."
        fix = "See output.log for an early stop, and try the pinned environment."
        return Finding("steps_not_seen", "error", message, fix)
