"""Times `profiler=ncu` beside `ncu --set full` on 20 steps of DeePMD training.

    python benchmarks/ncu_on_gpu.py [OVERRIDES]

Needs a GPU whose counters this user may read. The full set can take hours and write tens of
gigabytes to the temporary folder. Overrides, such as workload.backend=pt, apply to both sides.
"""

import json
import sys
import tempfile
from pathlib import Path

from timing import runner_command, time_command

from runner.record.folder import RunFolder

TWENTY_STEPS = ("workload=deepmd", "workload.warmup=10", "workload.steps=10", "repeats=1")


def main(overrides: list[str], scratch: Path) -> None:
    def run(name: str) -> list[str | Path]:
        where = f"hydra.run.dir={scratch / name}"
        return runner_command(
            *TWENTY_STEPS, "profiler=ncu", "tracking.enabled=false", where, *overrides
        )

    time_command(run("installs"))
    ours = time_command(run("timed"))
    folder = RunFolder(scratch / "timed")
    result, plan = folder.read_result(), json.loads(folder.plan.read_bytes())
    print(f"{result.provenance['gpu']}: {result.metrics['flops/per_step']:.4g} FLOPs a step")
    print(f"  profiler=ncu, with its unprofiled process  {ours}")

    training = plan["passes"][0]
    variables = [f"{name}={value}" for name, value in (plan["variables"] | training["env"]).items()]
    report = scratch / "full.ncu-rep"
    full_set = [result.provenance["ncu.path"], "--set", "full", "--target-processes", "all"]
    command = ["env", *variables, *full_set, "--export", report, *training["command"]]
    theirs = time_command(command, Path(training["cwd"]))
    if not report.exists():
        sys.exit("ncu --set full wrote no report.")
    print(f"  ncu --set full                             {theirs}")
    print(f"{theirs.wall_s / ours.wall_s:.1f} times faster; the goal is 20")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1:], Path(temporary))
