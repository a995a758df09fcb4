"""`compare` on run ids, against a real MLflow store."""

import json

import pytest

from runner.cli.compare import main
from runner.errors import RunnerError
from runner.publish.comparison import write_sweep_comparison
from runner.publish.store import Store
from runner.publish.tracking import close_parent, open_parent, publish


def test_runs_and_parents_are_read_from_the_store_alone(tmp_path, make_sweep, capsys):
    uri = f"sqlite:///{tmp_path}/store/mlflow.db"
    store = Store(uri)
    sweep = make_sweep("s", {1: [1, 1.01, 0.99], 2: [2, 2.01, 1.99], 3: None})
    parent = open_parent(sweep, store)
    runs = [sweep.of_job(job) for job in sweep.read().jobs[:2]]
    for run in runs:
        publish(run, store, parent)
    ids = [json.loads(run.receipt.read_text())["mlflow"]["run"] for run in runs]
    write_sweep_comparison(sweep)
    assert ids[1] in sweep.comparison_page.read_text()
    close_parent(sweep, store, parent)
    sweep.path.rename(tmp_path / "elsewhere")

    def compare(*sides):
        main([*sides, "--tracking-uri", uri, "--json"])
        return json.loads(capsys.readouterr().out)

    for found in (compare(*ids), compare(parent)):
        assert (found["verdict"], found["comparisons"][0]["ratio"]) == ("worse", pytest.approx(2))
        assert all(one in found["mlflow"] for one in ids)
    assert [run["status"] for run in found["runs"]] == ["ok", "ok", "missing"]

    foreign = store.client.create_run(store.experiment_id).info.run_id
    for run_id, message in ((foreign, "neither result"), ("0" * 32, "did not give")):
        with pytest.raises(RunnerError, match=message):
            compare(ids[0], run_id)
