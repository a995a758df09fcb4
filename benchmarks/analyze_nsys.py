"""Times `runner analyze --json` beside `nsys stats` with its seven reports.

    python benchmarks/analyze_nsys.py [--only reports|large]

Needs the corpus and bench/grow_trace.py in ../shared, and 1 GB of temporary space.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Command, Timing, runner_command, side_by_side

from runner.profilers import nsight

SHARED = Path(__file__).resolve().parents[2] / "shared"
SEVEN = (
    "cuda_gpu_kern_sum,cuda_api_sum,cuda_gpu_mem_time_sum,cuda_gpu_mem_size_sum,"
    "nvtx_sum,nvtx_gpu_proj_sum,osrt_sum"
)
OVER_10000_KERNELS = (
    "a100_torch_cudnn_gpu_metrics",
    "a100_torch_lm_nvtx",
    "ada6000_openmp_nvtx",
    "v100_openacc_cublas",
)
GROWN_FROM = SHARED / "corpus/nsys/a100_torch_lm_nvtx.nsys-rep"
COPIES = (13, 130)


def compare(nsys: Path, file: Path, repeats: int) -> tuple[float, Timing]:
    """How many times faster the runner is, and its own timing."""
    commands: dict[str, Command] = {
        "nsys stats": [nsys, "stats", "--format=csv", f"--report={SEVEN}", file],
        "runner": runner_command("analyze", "--json", file),
    }

    def forget_export() -> None:
        if file.suffix != ".sqlite":
            file.with_suffix(".sqlite").unlink(missing_ok=True)

    timings = side_by_side(commands, repeats, before_each=forget_export)
    ratio = timings["nsys stats"].wall_s / timings["runner"].wall_s
    print(f"{file.name}: {ratio:.1f} times faster")
    for name, timing in timings.items():
        print(f"  {name:<10}  {timing}")
    return ratio, timings["runner"]


def reports(nsys: Path, folder: Path) -> None:
    ratios = []
    for name in OVER_10000_KERNELS:
        copy = shutil.copy(SHARED / f"corpus/nsys/{name}.nsys-rep", folder)
        ratios.append(compare(nsys, Path(copy), repeats=7)[0])
    print(f"From .nsys-rep, geometric mean: {statistics.geometric_mean(ratios):.2f} times faster")


def large(nsys: Path, folder: Path) -> None:
    small = folder / "small.sqlite"
    export = [nsys, "export", "--type=sqlite", f"--output={small}", GROWN_FROM]
    subprocess.run(export, check=True, capture_output=True)
    timings = []
    for copies in COPIES:
        grown = folder / f"{copies}_copies.sqlite"
        grow = [sys.executable, SHARED / "bench/grow_trace.py", small, grown, str(copies)]
        subprocess.run(grow, check=True)
        timings.append(compare(nsys, grown, repeats=3)[1])
    tenth, whole = timings
    print(
        f"Ten times the events take {whole.wall_s / tenth.wall_s:.1f} times as long, "
        f"in {whole.peak_mb / tenth.peak_mb:.1f} times the memory"
    )


def main() -> None:
    parts = {"reports": reports, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    tool = nsight.releases()[0].tool("nsys")
    if tool.install:
        tool.install.ensure(print)
    # Both sides use this nsys.
    os.environ["PATH"] = f"{tool.path.parent}{os.pathsep}{os.environ['PATH']}"
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](tool.path, Path(folder))


if __name__ == "__main__":
    main()
