"""A `-m` sweep: every job is checked, then they run in turn."""

from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.types import RunMode

from runner import progress
from runner.cli.run import Request, run
from runner.config.composer import Composer, explained, make_current, to_config
from runner.errors import RunnerError
from runner.record.folder import RunFolder


def run_sweep(
    composer: Composer, overrides: list[str], flags: list[str], program: list[str] | None
) -> int:
    sweep = composer.compose(overrides, RunMode.MULTIRUN)
    with explained():
        folder = Path(sweep.hydra.sweep.dir).expanduser().absolute()
        from_config = [
            f"{key}={value}" for key, value in (sweep.hydra.sweeper.get("params") or {}).items()
        ]
    requests = []
    for job in BasicSweeper.split_arguments(composer.parse(from_config + overrides), None)[0]:
        composed = composer.compose(job)
        make_current(composed)
        requests.append(Request(to_config(composed, program), job, flags, program))
    exit_codes = []
    for number, request in enumerate(requests):
        progress.say(f"Job {number + 1} of {len(requests)}: {request.name}")
        try:
            exit_codes.append(run(request, RunFolder(folder / str(number))))
        except RunnerError as error:
            progress.say(f"Error: {request.secrets.hide(str(error))}")
            exit_codes.append(1)
        if exit_codes[-1] == 130:
            return 130
    return min(filter(None, exit_codes), default=0)
