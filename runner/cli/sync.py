"""`sync`: publishes the run folders that MLflow does not have yet."""

import argparse
import os
from pathlib import Path

import yaml

from runner import progress
from runner.errors import UsageError
from runner.publish.destination import Tracking
from runner.publish.store import Store
from runner.publish.terminal import short_path
from runner.publish.tracking import publish
from runner.record.folder import RunFolder, runs_under
from runner.secrets import MASK, Secrets


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("runner sync", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="outputs", help="default: outputs")
    parser.add_argument("--uri", help="the MLflow store; default: the one each run was meant for")
    options = parser.parse_args(arguments)
    folders = list(runs_under(options.folder.absolute()))
    if not folders:
        raise UsageError(
            f"There are no runs in {options.folder}.", "Name a run's folder, or outputs."
        )
    for folder in folders:
        if folder.read_result().status == "running":
            progress.say(f"{short_path(folder.path)} has not finished.")
            continue
        config = yaml.safe_load(folder.config.read_bytes())
        tracking = Tracking(**config["tracking"])
        if options.uri:
            tracking.uri = options.uri
        elif MASK in (tracking.uri or ""):
            raise UsageError(
                f"{short_path(folder.path)} is meant for {tracking.uri}; passwords are not saved.",
                "Give the whole URI with --uri.",
            )
        publish_run(folder, tracking, Path(config["output_dir"]))
    return 0


def publish_run(folder: RunFolder, tracking: Tracking, output_dir: Path) -> None:
    uri = tracking.address(output_dir.expanduser())
    store = Store(uri)
    publish(folder, store, tracking.experiment)
    where = Secrets(os.environ, [uri], {}).hide(uri)
    if store.database:
        other = (
            ""
            if store.database == Path("outputs/mlflow.db").absolute()
            else f" {short_path(store.database)}"
        )
        where = f"{short_path(store.database)}; to see it: python -m runner ui{other}"
    progress.say(f"Logged to MLflow in {where}")
