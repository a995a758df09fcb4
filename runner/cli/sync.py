"""`sync`: publishes the run folders that MLflow does not have yet."""

import argparse
import os
from pathlib import Path

import yaml

from runner import progress
from runner.errors import UsageError
from runner.publish.destination import S3, Tracking
from runner.publish.publisher import Publisher
from runner.publish.terminal import short_path
from runner.record.folder import runs_under
from runner.record.sweep import SweepFolder
from runner.secrets import MASK, Secrets


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("runner sync", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="outputs", help="default: outputs")
    parser.add_argument("--uri", help="the MLflow store; default: the one each run was meant for")
    options = parser.parse_args(arguments)
    exit_code = 0
    for run in runs_under(options.folder.absolute()):
        if run.status() == "running":
            progress.say(f"{short_path(run.path)} has not finished.")
            continue
        config = yaml.safe_load(run.config.read_bytes())
        tracking = Tracking(**config["tracking"] | {"enabled": True})
        tracking.uri = options.uri or tracking.uri
        if MASK in (tracking.uri or ""):
            raise UsageError(
                f"{short_path(run.path)} is meant for {tracking.uri}; passwords are not saved.",
                "Give the whole URI with --uri.",
            )
        secrets = Secrets(os.environ, arguments, {})
        publisher = Publisher(tracking, S3(**config["s3"]), config["output_dir"], secrets)
        sweep = SweepFolder(run.path.parent)
        publisher.publish_run(run, sweep if sweep.index.exists() else None)
        exit_code = publisher.finish() or exit_code
    return exit_code
