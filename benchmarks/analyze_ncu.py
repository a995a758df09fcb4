"""Times `runner analyze --json` beside `ncu --import --csv --page raw`.

    python benchmarks/analyze_ncu.py

Needs the corpus in ../shared. After its three largest reports come two of thousands of launches,
made by repeating a real report's blocks.
"""

import tempfile
from pathlib import Path

from timing import Command, runner_command, side_by_side

from runner.profilers import nsight

CORPUS = Path(__file__).resolve().parents[2] / "shared/corpus/ncu"
GROWN = {"a10_105_launches_basic": 20, "v100_miniweather_fp64_full": 200}


def compare(ncu: Path, report: Path, repeats: int) -> None:
    commands: dict[str, Command] = {
        "ncu": [ncu, "--import", report, "--csv", "--page", "raw"],
        "runner": runner_command("analyze", "--json", report),
    }
    timings = side_by_side(commands, repeats)
    ratio = timings["ncu"].wall_s / timings["runner"].wall_s
    print(f"{report.name}, {report.stat().st_size / 1e6:.1f} MB: {ratio:.1f} times faster")
    for name, timing in timings.items():
        print(f"  {name:<6}  {timing}")


def grown(source: Path, copies: int, folder: Path) -> Path:
    whole = source.read_bytes()
    blocks = whole[8 + int.from_bytes(whole[4:8], "little") :]
    report = folder / f"{copies}x_{source.name}"
    with report.open("wb") as file:
        file.writelines([whole, *[blocks] * (copies - 1)])
    return report


def main() -> None:
    tool = nsight.releases()[0].tool("ncu")
    if tool.install:
        tool.install.ensure(print)
    by_size = sorted(CORPUS.glob("*.ncu-rep"), key=lambda path: -path.stat().st_size)
    for report in by_size[:3]:
        compare(tool.path, report, repeats=9)
    with tempfile.TemporaryDirectory() as folder:
        for name, copies in GROWN.items():
            compare(tool.path, grown(CORPUS / f"{name}.ncu-rep", copies, Path(folder)), repeats=3)


if __name__ == "__main__":
    main()
