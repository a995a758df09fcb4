"""`ui`: serves the local MLflow store on loopback, until Ctrl-C."""

import argparse
import os
import socket
import sqlite3
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from runner import progress
from runner.errors import RunnerError, UsageError
from runner.logs import both_ends, tail
from runner.processes import Stop, scratch_folder, supervise
from runner.publish.destination import SQLITE, STORE_NAME, Tracking
from runner.publish.links import LOCAL_HOST, LOCAL_PORT, run_table_page
from runner.publish.store import Store, mlflow_variables
from runner.secrets import Secrets


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("runner ui", description=__doc__)
    parser.add_argument("store", nargs="?", type=Path, help="an outputs folder, or its mlflow.db")
    parser.add_argument("--port", type=int, help=f"default: {LOCAL_PORT}, or any that is free")
    options = parser.parse_args(arguments)
    uri = Tracking().address(Path("outputs"))
    if options.store:
        uri = f"{SQLITE}{options.store / STORE_NAME if options.store.is_dir() else options.store}"
    store = Store(uri)
    if store.database is None:
        raise UsageError(
            f"Runs go to {Secrets({}, [uri], {}).hide(uri)}, set by MLFLOW_TRACKING_URI.",
            "Open that server in a browser, or name a local store: python -m runner ui outputs",
        )
    experiment = _latest_experiment(store.database)
    store.follow_move()
    _serve(
        store,
        _free_port(options.port),
        run_table_page(str(experiment)),
    )
    return 0


def _latest_experiment(database: Path) -> int:
    query = (
        "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time DESC"
    )
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as store:
            return int((store.execute(query).fetchone() or [0])[0])
    except sqlite3.Error as error:
        raise RunnerError(
            f"There is no MLflow store to open at {database} ({error}).",
            "Make a run first, or name the folder that holds mlflow.db.",
        ) from None


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [LOCAL_PORT, 0]:
        with suppress(OSError, OverflowError), socket.create_server((LOCAL_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise RunnerError(f"Port {wanted} cannot be used.", "Choose another, or leave out --port.")


def _answers(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(LOCAL_HOST, port, timeout=1)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _serve(store: Store, port: int, page: str) -> None:
    assert store.artifacts
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store.uri]
    command += ["--host", LOCAL_HOST, "--port", str(port), "--workers", "1"]
    command += ["--artifacts-destination", store.artifacts.as_uri()]
    # Job workers would make it sixteen processes and 3 GB.
    env = {**os.environ, **mlflow_variables(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    ready = False

    def on_tick(_: float, stop: Stop | None) -> None:
        nonlocal ready
        if not (ready or stop) and _answers(port):
            ready = True
            progress.say("MLflow is running; Ctrl-C stops it. Open:")
            print(f"http://{LOCAL_HOST}:{port}/{page}", flush=True)

    progress.start("Starting MLflow")
    with scratch_folder() as scratch:
        outcome = supervise(
            command,
            str(scratch.path),
            env,
            scratch=scratch,
            wrapped=scratch.launcher,
            wrapper_env={},
            timeout=None,
            on_tick=on_tick,
        )
        if outcome.stop is None:
            output = tail(both_ends(scratch.output))
            raise RunnerError(
                f"MLflow's server stopped:\n{output}", "Correct that and start it again."
            )
