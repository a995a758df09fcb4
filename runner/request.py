"""A job as the user asked for it: its config, its name and the line that runs it again."""

import hashlib
import json
import os
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from runner.config.schema import Config
from runner.record.result import Finding
from runner.secrets import Secrets

if TYPE_CHECKING:
    from runner.publish.publisher import Publisher

LONGEST_NAME = 100
# These say where or how often a job runs, not what it is.
NOT_IN_A_NAME = (
    *("hydra", "tracking.", "s3.", "sweep.", "output_dir", "install", "repeats", "timeout"),
    *("workload=", "profiler=", "workload.metrics"),
)
# Keys of the config that say where a run goes, not what it measures.
NOT_MEASURED = ("tracking", "s3", "sweep", "output_dir", "install", "timeout", "dry_run")


@dataclass(frozen=True)
class Request:
    config: Config
    overrides: list[str]
    # Hydra's flags that chose the config files, and the words after --.
    flags: list[str]
    program: list[str] | None
    # What the summary should say about how the config came about.
    notes: tuple[Finding, ...] = ()
    # In a sweep, what varies.
    label: str | None = None

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(os.environ, self.overrides, self.config.as_record())

    @property
    def command(self) -> str:
        overrides = [word for word in self.overrides if not is_about_sweeping(word)]
        words = [*self.flags, *overrides, *(["--", *self.program] if self.program else [])]
        return shlex.join(["python", "-m", "runner", *self.secrets.hide(words)])

    @property
    def name(self) -> str:
        name = self.label or self.config.tracking.run_name or self.description(self.overrides)
        return self.secrets.hide(name)[:LONGEST_NAME]

    @property
    def fingerprint(self) -> str:
        """Of all in the config that can change a number."""
        config = self.secrets.hide(self.config.as_record())
        measured = {key: value for key, value in config.items() if key not in NOT_MEASURED}
        return hashlib.sha256(json.dumps(measured, default=str).encode()).hexdigest()[:16]

    def publisher(self) -> "Publisher":
        from runner.publish.publisher import Publisher

        config = self.config
        return Publisher(config.tracking, config.s3, config.options.output_dir, self.secrets)

    def description(self, overrides: list[str]) -> str:
        choices = self.config.choices
        words = [Path(self.program[0]).name if self.program else choices.get("workload", "run")]
        words += [choices.get("profiler", "")] if self.config.profiler.profiles else []
        words += [short(one) for one in overrides if not one.lstrip("+").startswith(NOT_IN_A_NAME)]
        return " ".join(words)


def short(override: str) -> str:
    return override.lstrip("+").removeprefix("workload.")


def is_about_sweeping(override: str) -> bool:
    about = (
        "sweep.",
        "hydra.sweep",
        "hydra.mode",
        "hydra.launcher",
        "hydra/launcher",
        "hydra/sweep",
    )
    return override.lstrip("+").startswith(about)
