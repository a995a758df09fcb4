"""Which kernels and phases a change in GPU time comes from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.analysis.comparison.sides import DAMAGED, Side
from runner.record.result import Row

MOST_KERNELS, MOST_NEW_OR_GONE = 10, 5
GRAPHS, COPIES = "(CUDA graphs)", "(copies and memsets)"
# Metrics that grow with the number of steps that were profiled.
TOTALS = re.compile(
    r"gpu/\w*(_time_s|launches|bytes|bytes_estimate)|flops/(total|fp\d+(_fma)?|tensor)"
    r"|tensor_core/(integer_ops|mma_instructions)"
)


class Cost(NamedTuple):
    label: str
    time_s: float
    launches: float


class Shift(NamedTuple):
    """A side that did not run it has no figures."""

    name: str
    label: str
    a_s: float | None
    b_s: float | None
    change_s: float
    a_launches: float | None = None
    b_launches: float | None = None

    @property
    def presence(self) -> str:
        return "appeared" if self.a_s is None else "vanished" if self.b_s is None else "both"


@dataclass
class Profile:
    """`costs` are totals, by group and then by name. `counts` are of "step" and "token"."""

    tool: str
    is_sample: bool
    counts: dict[str, float]
    costs: dict[str, dict[str, Cost]]


@dataclass
class Attribution:
    """Figures are per `per`, or whole totals. Each group lists the largest change first."""

    per: str | None = None
    divisors: tuple[float, float] = (1, 1)
    groups: dict[str, list[Shift]] = field(default_factory=dict)
    change_s: float = 0.0
    appeared: int = 0
    vanished: int = 0
    # Why the two profiles cannot be set side by side.
    obstacle: str = ""


def read_profile(side: Side) -> Profile | None:
    if side.status != "ok":
        return None
    try:
        tables = side.read_tables()
    except DAMAGED:
        return Profile("unreadable", False, {}, {})
    if not tables:
        return None
    tool = "ncu" if "counters" in tables else "nsys"
    counts = {}
    if steps := side.value("profile/steps"):
        counts["step"] = steps
        # ncu counts a shorter request than the one that was timed.
        if tool == "nsys" and (tokens := side.value("llm/output_tokens")):
            counts["token"] = steps * tokens
    others = [row | {"name": GRAPHS} for row in tables.get("graphs", [])]
    others += [
        row | {"name": COPIES, "launches": row["count"]} for row in tables.get("copy_time", [])
    ]
    phases = tables.get("phases", [])
    costs = {
        "kernels": _costs([*tables.get("kernels", []), *others], "name", "total_ns"),
        "kinds": _costs(tables.get("kinds", []), "kind", "total_ns"),
        "phases": _costs(phases, "name", "gpu_ns"),
        "phases_on_host": _costs(phases, "name", "host_ns"),
    }
    return Profile(tool, "sample/kernel_launches" in side.figures, counts, costs)


def attribute(a: Profile, b: Profile) -> Attribution:
    if obstacle := _obstacle(a, b):
        return Attribution(obstacle=obstacle)
    per = next((unit for unit in ("token", "step") if unit in a.counts and unit in b.counts), None)
    found = Attribution(per, (a.counts[per], b.counts[per]) if per else (1, 1))
    for group in a.costs:
        # A program with no NVTX ranges has no phases, which is not to say that they vanished.
        if group == "kernels" or (a.costs[group] and b.costs[group]):
            found.groups[group] = _shifts(a.costs[group], b.costs[group], found.divisors)
    kernels = found.groups["kernels"]
    appeared = [one for one in kernels if one.presence == "appeared"]
    vanished = [one for one in kernels if one.presence == "vanished"]
    found.change_s = sum(one.change_s for one in kernels)
    found.appeared, found.vanished = len(appeared), len(vanished)
    listed = {*kernels[:MOST_KERNELS], *appeared[:MOST_NEW_OR_GONE], *vanished[:MOST_NEW_OR_GONE]}
    found.groups["kernels"] = [one for one in kernels if one in listed]
    if rest := [one for one in kernels if one not in listed]:
        label = f"({len(rest):,} more)"
        before, after = sum(one.a_s or 0 for one in rest), sum(one.b_s or 0 for one in rest)
        found.groups["kernels"].append(Shift(label, label, before, after, after - before))
    return found


def _obstacle(a: Profile, b: Profile) -> str:
    if "unreadable" in (a.tool, b.tool):
        return "a tables.json is damaged"
    if a.tool != b.tool:
        return "one is from nsys and one from ncu, which time kernels differently"
    if a.is_sample or b.is_sample:
        return "ncu counted only a sample of the launches"
    if bool(a.counts) != bool(b.counts):
        return "only one has marked steps, so they cover different work"
    return ""


def _costs(rows: Iterable[Row], key: str, time: str) -> dict[str, Cost]:
    costs: dict[str, Cost] = {}
    for row in rows:
        if row.get(time) is not None:
            name = row[key]
            label, time_s, launches = costs.get(name) or (row.get("short_name") or name, 0, 0)
            costs[name] = Cost(label, time_s + row[time] / 1e9, launches + row.get("launches", 0))
    return costs


def _shifts(a: dict[str, Cost], b: dict[str, Cost], divisors: tuple[float, float]) -> list[Shift]:
    def divided(cost: Cost | None, by: float) -> tuple[float | None, float | None]:
        return (cost.time_s / by, cost.launches / by) if cost else (None, None)

    shifts = []
    for name, cost in (a | b).items():
        a_s, a_launches = divided(a.get(name), divisors[0])
        b_s, b_launches = divided(b.get(name), divisors[1])
        change_s = (b_s or 0) - (a_s or 0)
        shifts.append(Shift(name, cost.label, a_s, b_s, change_s, a_launches, b_launches))
    return sorted(shifts, key=lambda one: -abs(one.change_s))
