"""An MLflow store, opened so that a local one is safe to share and to move."""

import gc
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from runner.publish.destination import SQLITE, local_database
from runner.record.folder import MLFLOW_ARTIFACTS, write_atomically

if TYPE_CHECKING:
    from mlflow import MlflowClient

MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's own retries wait over four minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
}


def mlflow_variables() -> dict[str, str]:
    """The user's own settings win."""
    return {name: os.environ.get(name, value) for name, value in MLFLOW_DEFAULTS.items()}


class Store:
    def __init__(self, uri: str) -> None:
        self.database = local_database(uri)
        self.uri = f"{SQLITE}{quote(str(self.database))}" if self.database else uri
        self.artifacts = self.database.with_name(MLFLOW_ARTIFACTS) if self.database else None

    def open(self, experiment: str) -> tuple["MlflowClient", str]:
        """A client, and the id of the experiment, which is created if need be."""
        os.environ.update(mlflow_variables())
        # Importing MLflow makes a million objects and no garbage: collecting only slows it.
        gc.disable()
        try:
            from mlflow import MlflowClient
        finally:
            gc.freeze()
            gc.enable()
        if self.database is None:
            client = MlflowClient(self.uri)
            return client, self._experiment_id(client, experiment)
        from filelock import FileLock

        self.database.parent.mkdir(parents=True, exist_ok=True)
        # Processes that create or migrate one store together corrupt each other's work.
        with FileLock(self.database.with_name(f".{self.database.name}.lock")):
            client = MlflowClient(self.uri)
            self.follow_move()
            return client, self._experiment_id(client, experiment)

    def _experiment_id(self, client: "MlflowClient", name: str) -> str:
        if found := client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
            return str(found.experiment_id)
        location = self.artifacts.as_uri() if self.artifacts else None
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return str(client.create_experiment(name, location, kind))

    def follow_move(self) -> None:
        """MLflow records where artifacts are by absolute path; a note says which path that was."""
        assert self.database and self.artifacts
        note = self.artifacts / f".{self.database.name}.location"
        here = self.artifacts.as_uri()
        before = note.read_text() if note.exists() else None
        if before == here:
            return
        if before:
            with closing(sqlite3.connect(self.database, timeout=30)) as database, database:
                for table, column in (
                    ("experiments", "artifact_location"),
                    ("runs", "artifact_uri"),
                ):
                    database.execute(
                        f"UPDATE {table}"
                        f" SET {column} = :here || substr({column}, length(:before) + 1)"
                        f" WHERE instr({column} || '/', :before || '/') = 1",
                        {"here": here, "before": before},
                    )
        write_atomically(note, here)

    def put(self, client: "MlflowClient", run_id: str, files: dict[Path, Path]) -> None:
        """`files` maps each place among the run's artifacts to the file that goes there."""
        root = urlsplit(client.get_run(run_id).info.artifact_uri)
        for place, file in files.items():
            if self.database and root.scheme in ("", "file"):
                _link(file, Path(unquote(root.path)) / place)
            else:
                client.log_artifact(
                    run_id, str(file), str(place.parent) if place.parent.name else None
                )


def _link(file: Path, target: Path) -> None:
    """A hard link takes no room, and outlives the run folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(file)
    except OSError:  # another disk, or one without links
        shutil.copyfile(file, target)
