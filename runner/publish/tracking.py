"""Copies a finished run folder into MLflow. Doing it again changes nothing."""

import json
import math
import re
from collections.abc import Iterator
from datetime import datetime
from statistics import fmean
from typing import TYPE_CHECKING, Any

import yaml

from runner.publish.links import write_receipt
from runner.publish.store import Store
from runner.record.folder import RunFolder
from runner.record.result import Result
from runner.record.sweep import SweepFolder
from runner.record.values import flattened

if TYPE_CHECKING:
    from mlflow.entities import RunInfo

RUN_ID_TAG = "runner.id"
MLFLOW_STATUS = {"ok": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
MOST_POINTS_IN_A_SERIES = 1000


def publish(folder: RunFolder, store: Store, parent_id: str | None = None) -> None:
    client = store.client
    from mlflow.entities import Metric, Param, RunTag

    result = folder.read_result()
    ended = _milliseconds(result.ended)
    tags = {"mlflow.parentRunId": parent_id} if parent_id else {}
    run = _find_or_create(store, result.id, result.name, result.started, tags)
    if run.end_time not in (None, ended) and run.lifecycle_stage == "active":
        # It was published unfinished, and has since been resumed.
        client.set_tag(run.run_id, RUN_ID_TAG, f"{result.id}.superseded")
        client.delete_run(run.run_id)
        run = _find_or_create(store, result.id, result.name, result.started, tags)
    if run.end_time is None and run.lifecycle_stage == "active":
        params = flattened(yaml.safe_load(folder.config.read_bytes()))
        points, facts = _points(folder, result), _tags(folder, result)
        client.log_batch(
            run.run_id,
            # MLflow drops a point that it already has, given the same time.
            metrics=[Metric(legal_name(name), value, ended, step) for name, value, step in points],
            params=[Param(legal_name(name), _text(value)[:6000]) for name, value in params.items()],
            tags=[RunTag(legal_name(name), text[:8000]) for name, text in facts.items()],
        )
        store.put(run, folder.path, folder.published_files())
        client.set_terminated(run.run_id, MLFLOW_STATUS[result.status], ended)
    write_receipt(folder.receipt, store.server, run.experiment_id, run.run_id)


def open_parent(folder: SweepFolder, store: Store) -> str:
    sweep = folder.read()
    tags = {"mlflow.source.name": "runner", "runner.folder": str(folder.path)}
    run = _find_or_create(store, sweep.id, sweep.name, sweep.started, tags)
    write_receipt(folder.receipt, store.server, run.experiment_id, run.run_id)
    return str(run.run_id)


def close_parent(folder: SweepFolder, store: Store, run_id: str) -> None:
    run = store.client.get_run(run_id).info
    if run.lifecycle_stage != "active":
        return
    store.put(run, folder.path, folder.published_files())
    statuses = {folder.of_job(job).status() for job in folder.read().jobs}
    status = "ok" if statuses == {"ok"} else "failed" if "failed" in statuses else "interrupted"
    store.client.set_terminated(run_id, MLFLOW_STATUS[status])


def _find_or_create(
    store: Store, runner_id: str, name: str, started: str | None, tags: dict[str, str]
) -> "RunInfo":
    client, experiment = store.client, store.experiment_id
    from mlflow.entities import ViewType

    found = client.search_runs([experiment], f"tags.`{RUN_ID_TAG}` = '{runner_id}'", ViewType.ALL)
    if found:
        return found[0].info
    tags = {RUN_ID_TAG: runner_id, **tags}
    return client.create_run(experiment, _milliseconds(started), tags, name).info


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
