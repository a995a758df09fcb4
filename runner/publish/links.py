"""Links into MLflow's pages, from the receipts that publishing leaves in a folder."""

import json
from pathlib import Path
from urllib.parse import quote

from runner.record.folder import RunFolder, write_json

LOCAL_HOST, LOCAL_PORT = "127.0.0.1", 5000
# MLflow's compare page stops being readable, and its link stops fitting a request, beyond this.
MOST_RUNS_COMPARED = 100


def write_receipt(receipt: Path, server: str | None, experiment_id: str, run_id: str) -> None:
    """`server` is None for a local store, which `ui` serves."""
    write_json(receipt, {"mlflow": {"server": server, "experiment": experiment_id, "run": run_id}})


def _read_receipt(receipt: Path) -> dict[str, str]:
    return json.loads(receipt.read_bytes()).get("mlflow", {}) if receipt.exists() else {}


def run_table_page(experiment_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def compare_link(runs: list[RunFolder], port: int = LOCAL_PORT) -> str | None:
    """None unless two of the runs are in MLflow."""
    receipts = [one for run in runs[:MOST_RUNS_COMPARED] if (one := _read_receipt(run.receipt))]
    if len(receipts) < 2 or len({one["server"] for one in receipts}) > 1:
        return None

    def listed(key: str) -> str:
        values = list(dict.fromkeys(one[key] for one in receipts))
        return quote(json.dumps(values, separators=(",", ":")))

    server = receipts[0]["server"] or f"http://{LOCAL_HOST}:{port}"
    page = f"#/compare-runs?runs={listed('run')}&experiments={listed('experiment')}"
    return f"{server}/{page}&workflowType=machine_learning"
