"""Publishes what one command ran, and says at its end how that went."""

import shlex
from pathlib import Path

from runner import progress
from runner.publish import tracking
from runner.publish.destination import S3, Tracking
from runner.publish.links import compare_link
from runner.publish.store import Store
from runner.publish.terminal import short_path
from runner.record.folder import RunFolder
from runner.record.sweep import SweepFolder
from runner.secrets import Secrets

NOT_PUBLISHED = 3
DEFAULT_DATABASE = Path("outputs/mlflow.db")


class Publisher:
    """After one failure it tries no more: a server that is down would slow every job."""

    def __init__(self, where: Tracking, s3: S3, output_dir: str, secrets: Secrets) -> None:
        self.secrets = secrets
        self.store = None
        if where.enabled:
            self.store = Store(where.address(Path(output_dir).expanduser()), where.experiment)
        self.failure: str | None = None
        self.folder: Path | None = None
        self.link: str | None = None
        self._published: set[RunFolder] = set()
        self._parents: dict[SweepFolder, str] = {}

    def publish_run(self, run: RunFolder, sweep: SweepFolder | None = None) -> None:
        self.folder = sweep.path if sweep else run.path
        if self.store is None or self.failure or run in self._published:
            return
        progress.show_for_now("Logging to MLflow ...")
        try:
            if sweep and sweep not in self._parents:
                self._parents[sweep] = tracking.open_parent(sweep, self.store)
            tracking.publish(run, self.store, self._parents[sweep] if sweep else None)
            self._published.add(run)
        except Exception as error:  # MLflow passes on the errors of SQLAlchemy, requests and boto3
            self.failure = str(error)

    def publish_sweep(self, sweep: SweepFolder) -> None:
        """Unfinished jobs wait for the resume that completes them."""
        runs = [run for job in sweep.read().jobs if (run := sweep.of_job(job)).is_finished()]
        for run in runs:
            self.publish_run(run, sweep)
        if self.store and sweep in self._parents and not self.failure:
            try:
                tracking.close_parent(sweep, self.store, self._parents[sweep])
                self.link = compare_link(runs)
            except Exception as error:
                self.failure = str(error)

    def finish(self) -> int:
        """The exit code."""
        if self.store is None or self.folder is None:
            return 0
        if self.failure:
            message = (
                f"Error: All is saved, but MLflow did not take it: {self.failure[:500]}\n"
                "Fix: When the store works again, run: "
                f"python -m runner sync {shlex.quote(short_path(self.folder))}"
            )
            progress.say(self.secrets.hide(message))
            return NOT_PUBLISHED
        where = self.secrets.hide(self.store.uri)
        if database := self.store.database:
            other = "" if database == DEFAULT_DATABASE.absolute() else f" {short_path(database)}"
            where = f"{short_path(database)}; to see it: python -m runner ui{other}"
        progress.say(f"Logged to MLflow in {where}")
        if self.link:
            print(f"Side by side in MLflow: {self.link}")
        return 0
