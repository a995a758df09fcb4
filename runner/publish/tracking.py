"""Copies a finished run folder into MLflow. Doing it again changes nothing."""

import json
import math
import re
from collections.abc import Iterator
from datetime import datetime
from statistics import fmean
from typing import Any

import yaml

from runner.errors import RunnerError
from runner.publish.store import Store
from runner.record.folder import RunFolder
from runner.record.result import Result
from runner.record.values import flattened

RUN_ID_TAG = "runner.id"
MLFLOW_STATUS = {"ok": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
MOST_POINTS_IN_A_SERIES = 1000


class NotPublished(RunnerError):
    exit_code = 3


def publish(folder: RunFolder, store: Store, experiment: str) -> None:
    try:
        _publish(folder, store, experiment)
    except Exception as error:  # MLflow passes on the errors of SQLAlchemy, requests and boto3
        raise NotPublished(
            f"The run is saved in {folder.path}, but MLflow did not take it: {str(error)[:500]}",
            f"When the store works again, run: python -m runner sync {folder.path}",
        ) from None


def _publish(folder: RunFolder, store: Store, experiment: str) -> None:
    client, experiment_id = store.open(experiment)
    from mlflow.entities import Metric, Param, RunTag, ViewType

    result = folder.read_result()
    started, ended = _milliseconds(result.started), _milliseconds(result.ended)
    earlier = client.search_runs(
        [experiment_id], f"tags.`{RUN_ID_TAG}` = '{result.id}'", ViewType.ALL
    )
    if earlier and (earlier[0].info.end_time or earlier[0].info.lifecycle_stage == "deleted"):
        return
    run = (
        earlier[0]
        if earlier
        else client.create_run(experiment_id, started, {RUN_ID_TAG: result.id}, result.name)
    )
    run_id = run.info.run_id
    params = flattened(yaml.safe_load(folder.config.read_bytes()))
    client.log_batch(
        run_id,
        # MLflow drops a point that it already has, given the same time.
        metrics=[
            Metric(legal_name(name), value, ended, step)
            for name, value, step in _points(folder, result)
        ],
        params=[Param(legal_name(name), _text(value)[:6000]) for name, value in params.items()],
        tags=[
            RunTag(legal_name(name), text[:8000]) for name, text in _tags(folder, result).items()
        ],
    )
    store.put(
        client, run_id, {file.relative_to(folder.path): file for file in folder.published_files()}
    )
    client.set_terminated(run_id, MLFLOW_STATUS[result.status], ended)


def legal_name(name: str) -> str:
    """One illegal name would make MLflow refuse the whole batch."""
    parts = [re.sub(r"[^\w.\- ]|^\.+$|^\.\.", "_", part) or "_" for part in name[:250].split("/")]
    return "/".join(parts)[:250].rstrip("/")


def _points(folder: RunFolder, result: Result) -> Iterator[tuple[str, float, int]]:
    for name, value in result.metrics.items():
        yield name, value, 0
    if interval := result.intervals.get(result.primary_metric or ""):
        yield f"{result.primary_metric}.low", interval.low, 0
        yield f"{result.primary_metric}.high", interval.high, 0
    timed = [folder.of_pass(one.name).read_tables() for one in result.passes if not one.profiled]
    measured = [row for tables in timed for row in tables.get("samples", []) if not row["warmup"]]
    # Samples run on from one process to the next; a curve is the same in each.
    samples = [row | {"step": number} for number, row in enumerate(measured, start=1)]
    for rows in (samples, timed[0].get("curves", []) if timed else []):
        for name in dict.fromkeys(name for row in rows for name in row if "/" in name):
            series = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
            size = math.ceil(len(series) / MOST_POINTS_IN_A_SERIES)
            for first in range(0, len(series), size or 1):
                steps, values = zip(*series[first : first + size], strict=True)
                yield f"series/{name}", fmean(values), steps[-1]


def _tags(folder: RunFolder, result: Result) -> dict[str, str]:
    notes = [
        f"{one.severity} [{one.code}]: {one.message}\nFix: {one.fix}" for one in result.findings
    ]
    tags = {
        **result.provenance,
        "runner.status": result.status,
        "runner.folder": str(folder.path),
        "runner.command": result.command or "",
        "runner.findings": ", ".join(finding.code for finding in result.findings),
        "mlflow.source.name": "runner",
        "mlflow.source.git.commit": result.provenance.get("git.commit", ""),
        # Indented, so that Markdown shows users' text as it is.
        "mlflow.note.content": re.sub(r"(?m)^(?=.)", "    ", "\n\n".join(notes).replace("\r", "")),
    }
    return {name: text for name, text in tags.items() if text}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _milliseconds(moment: str | None) -> int:
    return round(datetime.fromisoformat(moment).timestamp() * 1000) if moment else 0
