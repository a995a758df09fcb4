"""What earlier releases stored must open in this one. The fixtures never change."""

import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT, mlflow_runs, run_runner
from uv import find_uv_bin

from runner.publish.database import Database
from runner.record.folder import RunFolder

OLD_RUN = "import mlflow, sys; mlflow.MlflowClient(sys.argv[1]).create_run('0', 1, run_name='old')"


@pytest.fixture
def outputs(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "outputs")


def test_format_1_is_read_whole(outputs):
    run = RunFolder(outputs / "run")
    stored, result = json.loads(run.result.read_text()), run.read_result()
    assert {key: result.to_json()[key] for key in stored} == stored
    assert (result.format, result.metrics["profile/steps"]) == (1, 10)
    assert len(run.of_pass("timed-1").read_tables()["samples"]) == 60
    assert {row["name"] for row in run.read_tables()["nvtx"]} == {"runner_window", "step"}


def test_format_1_is_published_drawn_and_compared(tmp_path, outputs):
    assert run_runner("sync", cwd=tmp_path).returncode == 0
    run, parent, *jobs = mlflow_runs(tmp_path)[1]
    assert run.data.metrics.items() >= RunFolder(outputs / "run").read_result().metrics.items()
    assert [job.data.tags["mlflow.parentRunId"] for job in jobs] == [parent.info.run_id] * 2
    assert "step time" in (outputs / "run/report.html").read_text()
    compared = json.loads(run_runner("compare", "outputs/sweep", "--json", cwd=tmp_path).stdout)
    assert compared["comparisons"][0]["verdict"] == "worse"


def test_a_store_from_an_older_mlflow_is_migrated_with_its_runs(tmp_path, outputs):
    database = Database(outputs / "mlflow.db")
    packages = [f"--with={name}" for name in ("mlflow-skinny==3.10.0", "sqlalchemy<2.1", "alembic")]
    older = [find_uv_bin(), "run", "--isolated", "--no-project", f"--python={sys.executable}"]
    subprocess.run(
        [*older, *packages, "python", "-c", OLD_RUN, database.uri], cwd=tmp_path, check=True
    )
    database.follow_move()
    (database.artifacts / ".mlflow.db.version").write_text("3.10.0")
    done = run_runner("sync", "outputs/run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [run.info.run_name for run in mlflow_runs(tmp_path)[1]] == ["old", "deepmd nsys"]
    assert len(list(outputs.glob("mlflow.db.before-*"))) == 1
