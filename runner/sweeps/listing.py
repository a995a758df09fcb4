"""Turns a command line into a sweep's jobs, and a sweep's folder back into its command line."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override, ValueType

from runner.config.composer import explained
from runner.config.invocation import Invocation
from runner.errors import UsageError
from runner.record.sweep import Sweep, SweepFolder, SweepJob
from runner.request import short
from runner.secrets import MASK, Secrets

MOST_JOBS = 10_000
LONGEST_LABEL_IN_A_FOLDER_NAME = 48
# What may differ when a sweep is resumed, since it changes no number.
FREE_ON_RESUME = ("hydra", "tracking.", "s3.", "sweep.", "timeout", "install", "dry_run")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def expand(overrides: list[Override]) -> list[list[str]]:
    """Every combination of the swept values."""
    count = 1
    with explained():
        for one in overrides:
            if one.value_type == ValueType.INTERVAL_SWEEP:
                raise UsageError(
                    f"{one.input_line} has no list of values.",
                    "List them, use range(), or choose a sweeper plugin with hydra/sweeper.",
                )
            if one.is_sweep_override():
                count *= sum(
                    1 for _ in zip(range(MOST_JOBS + 1), one.sweep_iterator(), strict=False)
                )
        if not 0 < count <= MOST_JOBS:
            raise UsageError(
                f"This sweep has {'no jobs' if count == 0 else f'over {MOST_JOBS:,} jobs'}.",
                "Check its ranges, or split it into several sweeps.",
            )
        return BasicSweeper.split_arguments(overrides, None)[0]


def describe_job(
    number: int, overrides: Sequence[str], swept: set[str], secrets: Secrets
) -> SweepJob:
    masked = secrets.hide(list(overrides))
    varied = {key_of(one): one.partition("=")[2] for one in masked if key_of(one) in swept}
    safe = re.sub(r"[^A-Za-z0-9.=-]+", "_", label_of(varied))[:LONGEST_LABEL_IN_A_FOLDER_NAME]
    return SweepJob(f"{number:03d}_{safe}".rstrip("_."), varied, masked)


def label_of(varied: dict[str, str]) -> str:
    return " ".join(short(f"{key}={value}") for key, value in varied.items())


def to_resume(invocation: Invocation) -> tuple[SweepFolder, Sweep, Invocation]:
    """Secrets are not saved, so the words that held them have to be given again."""
    given = {key_of(word): word for word in invocation.overrides}
    folder = SweepFolder(Path(given.pop("resume").partition("=")[2]).expanduser().absolute())
    try:
        sweep = folder.read()
    except (OSError, ValueError, TypeError, KeyError):
        raise UsageError(
            f"{folder.path} holds no readable {folder.index.name}.",
            "Give resume= the folder that the sweep printed when it started.",
        ) from None
    if os.path.isdir(sweep.cwd):
        os.chdir(sweep.cwd)  # relative paths in its overrides start there
    saved = Invocation.parse(sweep.arguments, use_environment=False)
    words = {key_of(word): word for word in saved.overrides}
    for key, word in given.items():
        if (
            word != words.get(key)
            and MASK not in words.get(key, "")
            and not key.startswith(FREE_ON_RESUME)
        ):
            raise UsageError(
                f"{key} cannot change when a sweep is resumed: its jobs would be unlike.",
                "Leave it out, or start a new sweep.",
            )
    program = saved.program
    if MASK in " ".join(program or []) and invocation.program:
        program = invocation.program
    overrides = list((words | given).values())
    if missing := [word for word in [*overrides, *(program or [])] if MASK in word]:
        raise UsageError(
            f"The sweep's secrets were not saved: {' '.join(missing)}",
            "Give those overrides, or the program after --, again beside resume=.",
        )
    return folder, sweep, Invocation(saved.options, overrides, program, saved.notes)


def overrides_of(job: SweepJob, invocation: Invocation) -> list[str]:
    """The job's swept values, with everything else as the command line has it, secrets included."""
    own = {key_of(word): word for word in job.overrides if key_of(word) in job.varied}
    return list(({key_of(word): word for word in invocation.overrides} | own).values())
