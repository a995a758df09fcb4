"""An MLflow store, opened so that a local one is safe to share and to move."""

import gc
import os
import shutil
import sqlite3
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from runner.publish.destination import SQLITE, local_database
from runner.record.folder import MLFLOW_ARTIFACTS, write_atomically

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import RunInfo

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
    def __init__(self, uri: str, experiment: str = "runner") -> None:
        self.database = local_database(uri)
        self.uri = f"{SQLITE}{quote(str(self.database))}" if self.database else uri
        self.artifacts = self.database.with_name(MLFLOW_ARTIFACTS) if self.database else None
        self.experiment = experiment

    @property
    def server(self) -> str | None:
        """The address of its pages, without a login. None if it has no server."""
        parts = urlsplit(self.uri)
        if parts.scheme not in ("http", "https"):
            return None
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"

    @cached_property
    def client(self) -> "MlflowClient":
        os.environ.update(mlflow_variables())
        # Importing MLflow makes a million objects and no garbage: collecting only slows it.
        gc.disable()
        try:
            from mlflow import MlflowClient

            with self._alone():
                client = MlflowClient(self.uri)
                if self.database:
                    self.follow_move()
                return client
        finally:
            gc.freeze()
            gc.enable()

    @cached_property
    def experiment_id(self) -> str:
        """The experiment is created if need be."""
        client = self.client
        with self._alone():
            if found := client.get_experiment_by_name(self.experiment):
                if found.lifecycle_stage == "deleted":
                    client.restore_experiment(found.experiment_id)
                return str(found.experiment_id)
            location = self.artifacts.as_uri() if self.artifacts else None
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return str(client.create_experiment(self.experiment, location, kind))

    def _alone(self) -> AbstractContextManager[object]:
        """Processes that create or migrate one local store together corrupt each other's work."""
        if self.database is None:
            return nullcontext()
        from filelock import FileLock

        self.database.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.database.with_name(f".{self.database.name}.lock"))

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

    def put(self, run: "RunInfo", folder: Path, files: list[Path]) -> None:
        """Each file keeps its place in `folder` among the run's artifacts."""
        root = urlsplit(run.artifact_uri)
        for file in files:
            place = file.relative_to(folder)
            if self.database and root.scheme in ("", "file"):
                _link(file, Path(unquote(root.path)) / place)
            else:
                inside = str(place.parent) if place.parent.name else None
                self.client.log_artifact(run.run_id, str(file), inside)


def _link(file: Path, target: Path) -> None:
    """A hard link takes no room, and outlives the run folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(file)
    except OSError:  # another disk, or one without links
        shutil.copyfile(file, target)
