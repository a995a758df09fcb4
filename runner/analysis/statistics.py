"""Statistics across processes, the only repetitions that are independent."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from runner.record.result import Interval


def interval(values: Sequence[float]) -> Interval:
    """The 95% Student-t interval of the mean of two or more values."""
    from scipy.special import stdtrit

    half_width = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return Interval(fmean(values) - half_width, fmean(values) + half_width, len(values))


def summarise(
    processes: Sequence[Mapping[str, float]],
) -> tuple[dict[str, float], dict[str, Interval]]:
    """The mean of each metric that every process has, and its interval if there are several."""
    names = (
        [name for name in processes[0] if all(name in one for one in processes)]
        if processes
        else []
    )
    values = {name: [one[name] for one in processes] for name in names}
    intervals = {name: interval(one) for name, one in values.items() if len(one) > 1}
    return {name: fmean(one) for name, one in values.items()}, intervals
