"""Run folders to publish, and checks on their copies."""

import json
import os
import shutil
import uuid

from runner.record.folder import RunFolder
from runner.record.result import Report

ONCE = ("profiler=none", "repeats=1")


def copy_as_new_run(run, path):
    copy = RunFolder(shutil.copytree(run.path, path))
    result = copy.read_result()
    result.id = uuid.uuid4().hex
    copy.write_result(result)
    copy.receipt.unlink(missing_ok=True)
    return copy


def add_report(run, name, megabytes, private=False):
    """Each megabyte differs, so that parts in the wrong order show."""
    run.reports.mkdir(exist_ok=True)
    noise = os.urandom(10**6 - 8)
    with (run.reports / name).open("wb") as file:
        file.writelines(number.to_bytes(8, "big") + noise for number in range(megabytes))
    result = run.read_result()
    result.reports.append(Report(f"reports/{name}", "nsys-ui", private))
    run.write_result(result)
    return run.reports / name


def receipt(folder, part):
    return json.loads(folder.receipt.read_bytes()).get(part, {}) if folder.receipt.exists() else {}


def places(run):
    return sorted(str(file.relative_to(run.path)) for file in run.published_files())


def client_of(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)


def runs_in(uri, experiment="runner"):
    client = client_of(uri)
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def in_mlflow_once(run, uri, experiment="runner"):
    """Returns its one MLflow run, having checked that it is whole."""
    client, result = client_of(uri), run.read_result()
    (found,) = [one for one in runs_in(uri, experiment) if one.data.tags["runner.id"] == result.id]
    status = {"ok": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}[result.status]
    assert found.info.status == status
    for name, value in result.metrics.items():
        assert [one.value for one in client.get_metric_history(found.info.run_id, name)] == [value]
    assert found.data.params["repeats"] == str(run.read_config()["repeats"])
    return found


def in_s3_once(run, s3):
    address = receipt(run, "s3")["uri"]
    assert s3.keys(address) == places(run)
    for place in places(run):
        assert s3.read(address + place) == (run.path / place).read_bytes()
    return address
