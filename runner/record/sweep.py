"""A sweep's folder: its list of jobs, a run folder for each, and their comparison."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from runner.record.folder import RunFolder, write_json
from runner.record.result import FORMAT


@dataclass(frozen=True)
class SweepJob:
    # Its run folder, inside the sweep's.
    folder: str
    # The swept keys and this job's values, as they were typed.
    varied: dict[str, str]
    overrides: list[str]
    # Of its whole config, which a resume must find the same.
    fingerprint: str = ""


@dataclass
class Sweep:
    id: str
    name: str
    started: str
    # The words after `python -m runner`, and the folder they were typed in.
    arguments: list[str]
    cwd: str
    jobs: list[SweepJob] = field(default_factory=list)
    format: int = FORMAT


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def index(self) -> Path:
        return self.path / "sweep.json"

    @property
    def comparison_json(self) -> Path:
        return self.path / "comparison.json"

    @property
    def comparison_markdown(self) -> Path:
        return self.path / "comparison.md"

    @property
    def comparison_page(self) -> Path:
        return self.path / "comparison.html"

    @property
    def receipt(self) -> Path:
        return RunFolder(self.path).receipt

    @property
    def launcher_files(self) -> Path:
        """What Hydra's launcher and the workers write, such as Slurm's logs."""
        return self.path / "launcher"

    def of_job(self, job: SweepJob) -> RunFolder:
        """It has no result if the job has not started."""
        return RunFolder(self.path / job.folder)

    def write(self, sweep: Sweep) -> None:
        write_json(self.index, asdict(sweep))

    def read(self) -> Sweep:
        stored = json.loads(self.index.read_bytes())
        return Sweep(**{**stored, "jobs": [SweepJob(**job) for job in stored["jobs"]]})

    def published_files(self) -> list[Path]:
        files = [self.comparison_json, self.comparison_markdown, self.comparison_page, self.index]
        return [file for file in files if file.is_file()]
