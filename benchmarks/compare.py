"""Times `compare` through the command line, on two runs and on sweeps of 100 and 1,000 jobs.

    python benchmarks/compare.py [REPORT]

With a Nsight report, every run carries its tables, as a profiled run does.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import runner_command, side_by_side

from runner.record.folder import RunFolder
from runner.record.result import Pass
from runner.record.sweep import Sweep, SweepFolder, SweepJob

METRICS = ("process/wall_time_s", "process/startup_time_s", "train/step_time_s", "train/loss")
# What one would write by hand: a t-test of one metric, with no checks and no kernels.
PLAIN_SCRIPT = """
import json, pathlib, sys
from scipy import stats
files = sorted(pathlib.Path(sys.argv[1]).glob("*/result.json"))
runs = [[p["metrics"]["process/wall_time_s"] for p in json.loads(f.read_text())["passes"]]
        for f in files]
for run in runs[1:]:
    print(stats.ttest_ind(run, runs[0], equal_var=False).confidence_interval())
"""


def write_sweep(path: Path, jobs: int, model: RunFolder, analysis: RunFolder | None) -> None:
    """Copies of a real run's record, with five processes of seeded figures each."""
    generator = random.Random(jobs)
    result, config = model.read_result(), model.config.read_text()
    if analysis:
        result.metrics |= analysis.read_result().metrics
    sweep = Sweep("benchmark", path.name, "", [], "")
    for number in range(jobs):
        sweep.jobs.append(SweepJob(str(number), {"size": str(number)}, []))
        result.passes = [
            Pass(f"timed-{n}", False, "ok", 0, {one: generator.gauss(1, 0.02) for one in METRICS})
            for n in range(5)
        ]
        run = RunFolder(path / str(number))
        run.path.mkdir(parents=True)
        run.result.write_text(json.dumps(result.to_json()))
        run.config.write_text(config.replace("workload:\n", f"workload:\n  size: {number}\n"))
        if analysis:
            (run.path / "tables.json").hardlink_to(analysis.path / "tables.json")
    SweepFolder(path).write(sweep)


def main(report: str | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        commands = [["profiler=none", "tracking.enabled=false", "--", "true"]]
        commands += [["analyze", Path(report).absolute(), "--out", "analysis"]] if report else []
        for command in commands:
            subprocess.run(runner_command(*command), cwd=scratch, capture_output=True, check=True)
        model = RunFolder(next(scratch.glob("outputs/*/result.json")).parent)
        for jobs in (2, 100, 1000):
            folder = scratch / f"sweep{jobs}"
            write_sweep(folder, jobs, model, RunFolder(scratch / "analysis") if report else None)
            sides = [folder / "0", folder / "1"] if jobs == 2 else [folder]
            contenders = {
                "compare": runner_command("compare", *sides),
                "compare --out": runner_command("compare", *sides, "--out", scratch / "out"),
                "plain script": [sys.executable, "-c", PLAIN_SCRIPT, folder],
            }
            for label, timing in side_by_side(contenders).items():
                print(f"{jobs:>5} runs  {label:<14} {timing}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
