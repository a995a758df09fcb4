"""Times publishing: `python benchmarks/publishing.py [overhead] [store] [upload]`.

overhead  a no-op run and a no-op sweep, beside ../shared/bench/plain_hydra_mlflow.py
store     `sync` and a new run, as a store grows to 1,000 runs
upload    a 2 GB report, to an S3 server and an MLflow server on loopback
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from timing import runner_command, side_by_side, time_command

ROOT = Path(__file__).resolve().parent.parent
PLAIN = [sys.executable, ROOT.parent / "shared" / "bench" / "plain_hydra_mlflow.py"]
ONCE = ("repeats=1", "profiler=none")
NO_OP = runner_command(*ONCE, "--", "true")
sys.path += [str(ROOT / "tests"), str(ROOT / "tests" / "publishing")]


def overhead(cwd: Path) -> None:
    def empty() -> None:
        shutil.rmtree(cwd / "outputs", ignore_errors=True)
        (cwd / "mlflow.db").unlink(missing_ok=True)

    def compare(title: str, ours: list, plain: list, repeats: int, **more: object) -> None:
        timed = side_by_side({"runner": ours, "plain": plain}, repeats, cwd, **more)
        ratio = timed["runner"].wall_s / timed["plain"].wall_s
        print(f"{title}: {timed['runner']}; plain script {timed['plain']}; ratio {ratio:.2f}")

    compare("First run in a folder", NO_OP, PLAIN, 3, before_each=empty)
    time_command(NO_OP, cwd)
    compare("Later run", NO_OP, PLAIN, 7)
    sweep = runner_command("-m", *ONCE, "+seed=range(50)", "--", "true")
    compare("Sweep of 50 jobs", sweep, [*PLAIN, "-m", "seed=range(50)"], 3)


def store(cwd: Path) -> None:
    from records import copy_as_new_run
    from support import only_run

    time_command(NO_OP, cwd)
    sample = only_run(cwd)
    sync, held = runner_command("sync"), 0
    for size in (100, 900, 1000):
        for number in range(held, size):
            copy_as_new_run(sample, cwd / "outputs" / str(number))
        print(f"sync of runs {held + 1} to {size}: {time_command(sync, cwd)}")
        held = size
        if size != 900:
            commands = {"sync with nothing to do": sync, "new run": NO_OP}
            for name, timing in side_by_side(commands, 5, cwd).items():
                print(f"  {name}: {timing}")


def upload(cwd: Path) -> None:
    from records import add_report
    from servers import BUCKET, MlflowServer, S3Server
    from support import only_run

    for name in ("s3", "mlflow"):
        (cwd / name).mkdir()
    s3 = S3Server(cwd / "s3")
    server = MlflowServer(cwd / "mlflow", s3)
    os.environ.update(s3.login())
    time_command(NO_OP, cwd)
    report = add_report(only_run(cwd), "large.nsys-rep", 2000)
    boto3 = f"import boto3; boto3.client('s3').upload_file('{report}', '{BUCKET}', 'plain')"
    try:
        s3.start()
        server.start()
        sync = runner_command("sync", "--again")
        commands = {
            "to S3": [*sync, "--no-mlflow", "--s3", f"s3://{BUCKET}"],
            "boto3's upload_file": [sys.executable, "-c", boto3],
        }
        for name, timing in side_by_side(commands, 3, cwd).items():
            print(f"2 GB {name}: {timing}")
        # Once, since the server would keep the report from the first time.
        both = [*sync, "--s3", f"s3://{BUCKET}", "--uri", server.uri]
        print(f"2 GB to S3, and to a server with its artifacts in S3: {time_command(both, cwd)}")
    finally:
        s3.kill()
        server.kill()


if __name__ == "__main__":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    parts = {part.__name__: part for part in (overhead, store, upload)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
