"""A comparison as JSON."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from runner.analysis.comparison import Comparison, Side
from runner.analysis.comparison.attribution import Attribution
from runner.analysis.comparison.changes import Change
from runner.analysis.comparison.conditions import config_differences
from runner.analysis.comparison.findings import findings
from runner.analysis.comparison.gate import Gate
from runner.analysis.comparison.pairs import Details
from runner.record.result import FORMAT, Row


def as_json(comparison: Comparison, link: str | None, gate: Gate | None = None) -> Iterator[str]:
    """One object on one line, in pieces, so that a long sweep's is never whole in memory."""
    head = {
        "format": FORMAT,
        "verdict": comparison.verdict,
        "margin": comparison.rules.margin,
        "corrected_for": comparison.family,
        "gate": gate and {"passed": not gate.failures, **gate._asdict()},
        "mlflow": link,
        "findings": [asdict(one) for one in findings(comparison)],
    }
    yield json.dumps(head).removesuffix("}")
    yield from _member("runs", (_run(comparison, side) for side in comparison.sides))
    # Reading each profile once for both lists means holding one of them; this is the shorter.
    pairs: list[str] = []

    def changes() -> Iterator[Row]:
        for details in comparison.details():
            pairs.append(json.dumps(_pair(details)))
            yield from (_change(details, one) for one in details.changes)

    yield from _member("comparisons", changes())
    yield ', "pairs": ['
    yield from (", " * bool(number) + text for number, text in enumerate(pairs))
    yield "]}\n"


def _member(name: str, rows: Iterable[Row]) -> Iterator[str]:
    yield f', "{name}": ['
    yield from (", " * bool(number) + json.dumps(row) for number, row in enumerate(rows))
    yield "]"


def _run(comparison: Comparison, side: Side) -> Row:
    metric = comparison.primary_metric(side)
    return {
        "name": side.name,
        "source": side.source,
        "status": side.status,
        "problem": side.problem or None,
        "varied": side.varied,
        "primary_metric": metric,
        "value": side.value(metric or ""),
    }


def _change(details: Details, change: Change) -> Row:
    pair = details.pair
    return {
        "metric": change.metric,
        "ratio": change.ratio,
        "low": change.low,
        "high": change.high,
        "verdict": change.verdict,
        "reason": change.reason or None,
        "primary": pair.primary is not None and pair.primary.metric == change.metric,
        "a": pair.a.name,
        "b": pair.b.name,
        "a_value": change.a.mean,
        "b_value": change.b.mean,
        "per": change.per,
    }


def _pair(details: Details) -> Row:
    pair = details.pair
    return {
        "a": pair.a.name,
        "b": pair.b.name,
        "verdict": pair.verdict,
        "not_compared": pair.obstacle or None,
        "config": [
            {"name": name, "a": a, "b": b} for name, a, b, _ in config_differences(pair.a, pair.b)
        ],
        "unlike": [one._asdict() for one in pair.unlike],
        "attribution": details.attribution and _attribution(details.attribution),
    }


def _attribution(found: Attribution) -> dict[str, Any]:
    if found.obstacle:
        return {"not_compared": found.obstacle}
    return {
        "per": found.per,
        "change_s": found.change_s,
        "appeared": found.appeared,
        "vanished": found.vanished,
        **{
            group: [one._asdict() | {"presence": one.presence} for one in shifts]
            for group, shifts in found.groups.items()
        },
    }
