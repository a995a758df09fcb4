"""Reads .ncu-rep and .ncu-repz with NVIDIA's ncu-report library."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from runner.analysis.ncu import container, names
from runner.analysis.ncu.capture import Advice, Capture, Launch, without_links

FILTER = re.compile(
    r"(?<= )(?:-[cks] ?|--(?:launch-(?:count|skip|skip-before-match)|kernel-(?:name|regex|id)"
    r"|nvtx-(?:in|ex)clude)[ =])(?!0 )\S+"
)


def read_report(path: Path, asked_for: Collection[str] = ()) -> Capture:
    import ncu_report

    contents = container.survey(path)
    with _under_a_plain_name(path, contents.compressed) as name:
        try:
            report = ncu_report.load_report(name)
            actions = [action for stream in report for action in stream]
        except (RuntimeError, TypeError):
            raise container.damaged(path) from None
    if len(actions) != contents.kernels + contents.ranges_and_graphs:
        raise container.damaged(path)

    capture = Capture(
        filters=FILTER.findall(_options(contents.command_line)),
        per_kernel=not contents.ranges_and_graphs,
    )
    named = {*asked_for, *re.split(r"[ ,=]", contents.command_line)}
    not_numbers = (ncu_report.IMetric.ValueKind_STRING, ncu_report.IMetric.ValueKind_UNKNOWN)

    @cache
    def selected(available: tuple[str, ...]) -> list[str]:
        return [
            name
            for name in available
            if names.is_analysed(name) or name in named or name.rpartition(".")[0] in named
        ]

    for action in actions:
        launch = Launch(action.name(action.NameBase_DEMANGLED), advice=partial(_advice, action))
        for name in selected(action.metric_names()):
            metric = action.metric_by_name(name)
            if metric.has_value() and metric.kind() not in not_numbers:
                launch.values[name] = metric.as_double()
                if not names.is_analysed(name) or name in asked_for:
                    capture.asked_for[name] = metric.unit()
        launch.opcodes = _opcodes(action.metric_by_name(names.OPCODES))
        if all(part in launch.values for part in names.CAPABILITY):
            launch.capability = tuple(int(launch.values[part]) for part in names.CAPABILITY)
        if (gpu := action.metric_by_name(names.GPU_NAME)) is not None:
            capture.gpus.add(gpu.as_string())
        capture.launches.append(launch)
    return capture


@contextmanager
def _under_a_plain_name(path: Path, compressed: bool) -> Iterator[str]:
    """The library takes the compression from the suffix, and only names that are valid text."""
    if compressed == (path.suffix == ".ncu-repz") and str(path).isprintable():
        yield str(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "report.ncu-repz" if compressed else "report.ncu-rep")
        link.symlink_to(path.resolve())
        yield str(link)


def _options(command_line: str) -> str:
    """ncu's own words. The program is the first that follows neither ncu nor an option."""
    words = command_line.split()
    first = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    for index in range(first + 1, len(words)):
        before = words[index - 1]
        takes_value = before.startswith("-") and before not in ("-f", "--force-overwrite", "--nvtx")
        if not words[index].startswith("-") and (not takes_value or "=" in before):
            return " ".join(["", *words[first:index], ""])
    return ""


def _opcodes(metric: Any) -> dict[str, int] | None:
    if metric is None or not metric.num_instances() or not metric.has_correlation_ids():
        return None
    opcodes = metric.correlation_ids()
    return {opcodes.as_string(i): metric.as_uint64(i) for i in range(metric.num_instances())}


def _advice(action: Any) -> list[Advice]:
    from ncu_report import MsgType, SpeedupType

    advice = []
    for rule in action.rule_results():
        message = rule.rule_message() if rule.has_rule_message() else {}
        if message.get("type") in (MsgType.OPTIMIZATION, MsgType.WARNING):
            estimate = rule.speedup_estimation() if rule.has_speedup_estimation() else {}
            of_kernel = estimate.get("type") == SpeedupType.GLOBAL
            advice.append(
                Advice(
                    rule.rule_identifier(),
                    message["title"] or rule.name(),
                    without_links(message["message"]),
                    estimate["speedup"] / 100 if of_kernel else None,
                )
            )
    return advice
