"""`sync`: publishes what MLflow and S3 do not have yet, and closes the records of killed runs."""

import argparse
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import yaml

from runner import progress
from runner.errors import RunnerError, UsageError
from runner.platforms.remote import collect, is_remote
from runner.processes import remove_abandoned_scratch
from runner.publish import receipts
from runner.publish.checks import server_status
from runner.publish.database import DEFAULT_OUTPUTS
from runner.publish.destination import S3, SQLITE, Tracking
from runner.publish.publisher import Publisher
from runner.publish.receipts import Folder
from runner.publish.routes import default_store, store_for
from runner.publish.store import FIRST_ANSWER_S
from runner.publish.terminal import inert, short_path
from runner.record.folder import MLFLOW_ARTIFACTS, RunFolder
from runner.record.locks import working_on
from runner.record.result import FORMAT
from runner.record.sweep import SweepFolder
from runner.secrets import Secrets

UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("runner sync", description=__doc__)
    add = parser.add_argument
    add(
        "folder", nargs="?", type=Path, help="a run, a sweep, or a folder of them; default: outputs"
    )
    add("--uri", help="the MLflow store; default: the one each run was meant for")
    add("--s3", metavar="URI", help="where to upload; default: each run's s3.uri")
    add("--no-mlflow", action="store_true", help="only upload to S3")
    add(
        "--again", action="store_true", help="do not trust the receipts, as after emptying a bucket"
    )
    options = parser.parse_args(arguments)
    asked = Tracking(enabled=not options.no_mlflow, uri=options.uri), S3(uri=options.s3)
    for problem in (problem for section in asked for problem in section.problems()):
        raise UsageError(problem.cause, problem.fix)
    named = Path(os.path.abspath((options.folder or DEFAULT_OUTPUTS).expanduser()))
    if not named.is_dir():
        raise RunnerError(
            f"There is no folder {short_path(named)}.", "Name a run, a sweep or an outputs folder."
        )
    return Sync(options, arguments, named).run()


class Sync:
    def __init__(self, options: argparse.Namespace, arguments: list[str], named: Path) -> None:
        self.options = options
        self.secrets = Secrets(os.environ, arguments, {})
        self.line = shlex.join(["python", "-m", "runner", "sync", *self.secrets.hide(arguments)])
        self.exit_code = self.runs = self.untracked = 0
        self.named = named
        sweep = SweepFolder(named.parent)
        self.units: list[Folder]
        self.units = [sweep] if sweep.index.is_file() else list(self._units_under(named))
        self.default = default_store(named, self.units)
        self.publishers: dict[tuple[str | None, ...], Publisher] = {}
        self.routed: dict[Publisher, list[Folder]] = {}

    def run(self) -> int:
        remove_abandoned_scratch()
        for unit in self.units:
            with self._skipping_if_broken(unit.path):
                self._route(unit)
        for publisher, units in self.routed.items():
            is_doubted = self.options.again or _server_has_forgotten(publisher, units)
            for number, unit in enumerate(units, start=1):
                progress.show_for_now(f"Folder {number} of {len(units)}")
                with self._skipping_if_broken(unit.path):
                    if is_doubted:
                        self._forget(unit, publisher)
                    self._publish(unit, publisher)
        progress.show_for_now("")
        return self._report()

    def _units_under(self, path: Path) -> Iterator[Folder]:
        """Sweeps, and runs outside any sweep, oldest first."""
        with self._skipping_if_broken(path):
            if SweepFolder(path).index.is_file():
                yield SweepFolder(path)
            elif RunFolder(path).result.is_file() and RunFolder(path).config.is_file():
                yield RunFolder(path)
            else:
                for child in sorted(path.iterdir()):
                    is_other = child.name.startswith(".") or child.name == MLFLOW_ARTIFACTS
                    if child.is_dir() and not (is_other or child.is_symlink()):
                        yield from self._units_under(child)

    @contextmanager
    def _skipping_if_broken(self, path: Path) -> Iterator[None]:
        try:
            yield
            return
        except RunnerError as error:
            problem = error
        except UNREADABLE as error:
            problem = RunnerError(
                str(error) if isinstance(error, OSError) else f"its record is damaged ({error!r}).",
                "Check its permissions and the disk's room, copy it again, or move it away.",
            )
        progress.say(inert(self.secrets.hide(f"Error: Skipped {short_path(path)}: {problem}")))
        self.exit_code = 1

    def _route(self, unit: Folder) -> None:
        """Brings the unit's records up to date, and finds its destinations."""
        with ExitStack() as locks:
            if isinstance(unit, SweepFolder) and not _take(unit, locks):
                return
            runs = []
            for run in _runs_of(unit):
                with self._skipping_if_broken(run.path):
                    runs += [run] if _has_ended(run) else []
        if not runs:
            return
        self.runs += len(runs)
        config, options = runs[0].read_config(), self.options
        saved, uri = config["tracking"], None
        if options.no_mlflow:
            pass
        elif options.uri:
            uri = options.uri
        elif saved["enabled"]:
            host = runs[0].read_result().provenance.get("host")
            uri = store_for(unit, saved["uri"], host, self.default)
        elif options.folder or receipts.read(runs[0].receipt, "mlflow"):
            uri = f"{SQLITE}{self.default}"  # never a server that its owner did not ask for
        else:
            self.untracked += len(runs)
        s3 = options.s3 or config["s3"]["uri"]
        key = uri, saved["experiment"], s3
        if key not in self.publishers:
            tracking = Tracking(enabled=bool(uri), uri=uri, experiment=saved["experiment"])
            self.publishers[key] = Publisher(tracking, S3(uri=s3), "", self.secrets)
        self.routed.setdefault(self.publishers[key], []).append(unit)

    def _forget(self, unit: Folder, publisher: Publisher) -> None:
        for folder in {unit, *_runs_of(unit)}:
            if publisher.store:
                receipts.write(folder.receipt, "mlflow", {})
            if publisher.bucket and self.options.again:
                receipts.write(folder.receipt, "s3", {})

    def _publish(self, unit: Folder, publisher: Publisher) -> None:
        if isinstance(unit, RunFolder):
            publisher.copy_run(unit)
            return
        with ExitStack() as locks:
            if not _take(unit, locks):
                return
            runs = []
            for run in _runs_of(unit):
                with suppress(*UNREADABLE):  # it has been reported
                    runs += [run] if run.status() != "running" else []
            for run in runs:
                publisher.copy_run(run, unit)
            if publisher.lacks(unit):
                from runner.publish.comparison import write_sweep_comparison

                with suppress(OSError):  # a read-only folder keeps the one it has
                    write_sweep_comparison(unit)
                publisher.copy_sweep(unit)

    def _report(self) -> int:
        not_published, lines = 0, []
        for publisher in self.publishers.values():
            if runs := publisher.to_s3.runs:
                lines += [f"Uploaded {_runs(runs)} to {publisher.to_s3.name}"]
            if runs := publisher.to_mlflow.runs:
                lines += [f"Logged {_runs(runs)} to MLflow in {publisher.where_to_look()}"]
            not_published = publisher.report_failures(self.line) or not_published
        if not (lines or not_published or self.exit_code):
            lines += [f"Nothing to publish among {_runs(self.runs)} in {short_path(self.named)}."]
        if self.untracked:
            lines += [
                f"Left out of MLflow: {_runs(self.untracked)} made with tracking.enabled=false. "
                f"To add them: python -m runner sync {DEFAULT_OUTPUTS}"
            ]
        for line in lines:
            print(inert(self.secrets.hide(line)))
        return self.exit_code or not_published


def _runs_of(unit: Folder) -> list[RunFolder]:
    """Those that have started."""
    runs = [unit] if isinstance(unit, RunFolder) else map(unit.of_job, unit.read().jobs)
    return [run for run in runs if run.result.exists()]


def _take(folder: Folder, locks: ExitStack) -> bool:
    """Whether nobody else is at work on it. Nobody is, on a folder that cannot be written."""
    with suppress(OSError):
        if not locks.enter_context(working_on(folder.path, wait=False)):
            progress.say(f"{short_path(folder.path)} is in use by another command, and left to it.")
            return False
    return True


def _has_ended(run: RunFolder) -> bool:
    """It has, once this has closed the record that a killed runner left open."""
    if is_remote(run) and collect(run):
        progress.say(f"{short_path(run.path)} is still running on its host.")
        return False
    result = run.read_result()
    if result.format > FORMAT:
        raise RunnerError("a later release of Runner made it.", "Upgrade Runner.")
    if result.status != "running" and run.page.exists():
        return True
    from runner.recorder import settle

    with ExitStack() as locks:
        if not _take(run, locks):
            return False
        if settle(run):
            progress.say(f"{short_path(run.path)} had lost its runner, and is now interrupted.")
    return True


def _server_has_forgotten(publisher: Publisher, units: list[Folder]) -> bool:
    """Asks for the first and last run that it was given; its database may have been replaced."""
    store = publisher.store
    if not (store and store.server):
        return False
    read = (receipts.read(unit.receipt, "mlflow") for unit in units)
    ids = [receipt["run"] for receipt in read if receipt.get("store") == store.name]
    with suppress(OSError, HTTPException):
        for run_id in dict.fromkeys(ids[:1] + ids[-1:]):
            _, answer = server_status(store.uri, f"runs/get?run_id={run_id}", FIRST_ANSWER_S)
            if "RESOURCE_DOES_NOT_EXIST" in answer:
                return True
    return False


def _runs(count: int) -> str:
    return f"{count:,} run{'' if count == 1 else 's'}"
