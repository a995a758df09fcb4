"""One run, or a sweep, from Hydra's overrides."""

import os
import shlex
import sys
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from hydra._internal.utils import get_args_parser
from omegaconf import DictConfig, OmegaConf

from runner import progress
from runner.cli.help import help_text
from runner.config.composer import Composer, explained, make_current, to_config
from runner.config.schema import Config
from runner.errors import RunnerError, UsageError
from runner.record.folder import RunFolder
from runner.secrets import Secrets

EXIT_CODES = {"ok": 0, "failed": 1, "interrupted": 130}
LONGEST_NAME = 100
# These say where a run goes, not what it is.
NOT_IN_A_NAME = ("hydra", "tracking.", "output_dir", "install", "workload=", "profiler=")


@dataclass(frozen=True)
class Request:
    """One job as the user asked for it."""

    config: Config
    overrides: list[str]
    # Hydra's flags that chose the config files, and the words after --.
    flags: list[str]
    program: list[str] | None

    @property
    def secrets(self) -> Secrets:
        return Secrets(os.environ, self.overrides, self.config.as_record())

    @property
    def command(self) -> str:
        words = [*self.flags, *self.overrides, *(["--", *self.program] if self.program else [])]
        return shlex.join(["python", "-m", "runner", *self.secrets.hide(words)])

    @property
    def name(self) -> str:
        choices = self.config.choices
        words = [Path(self.program[0]).name if self.program else choices.get("workload", "run")]
        words += [choices.get("profiler", "")] if self.config.profiler.profiles else []
        words += [
            word.lstrip("+").removeprefix("workload.")
            for word in self.overrides
            if not word.lstrip("+").startswith(NOT_IN_A_NAME)
        ]
        name = self.config.tracking.run_name or " ".join(words)
        return self.secrets.hide(name)[:LONGEST_NAME]


def main(arguments: list[str]) -> int:
    program = None
    if "--" in arguments:
        split = arguments.index("--")
        arguments, program = arguments[:split], arguments[split + 1 :]
    parser = get_args_parser()
    parser.prog, parser.usage = (
        "runner",
        "python -m runner [KEY=VALUE...] [-- PROGRAM...]; see --help",
    )
    options = parser.parse_intermixed_args(arguments)
    overrides: list[str] = options.overrides
    if program is not None and not any(o.startswith(("workload=", "recipe=")) for o in overrides):
        overrides.insert(0, "workload=command")
    config_dir = options.config_dir or options.config_path
    composer = Composer(config_dir, options.config_name or "config")
    flags = ["--config-dir", config_dir] if config_dir else []
    flags += ["--config-name", options.config_name] if options.config_name else []
    if options.help:
        print(help_text(composer, overrides))
    elif options.cfg:
        _show_config(composer.compose(overrides), options, program)
    elif options.hydra_help or options.info or options.shell_completion:
        with explained():
            _hydras_own(composer, options)
    else:
        composed = None if options.multirun else composer.compose(overrides)
        if composed is None or str(composed.hydra.mode).endswith("MULTIRUN"):
            from runner.cli.sweep import run_sweep

            return run_sweep(composer, overrides, flags, program)
        make_current(composed)
        request = Request(to_config(composed, program), overrides, flags, program)
        with explained():
            folder = RunFolder(Path(composed.hydra.run.dir).expanduser().absolute())
        return run(request, folder)
    return 0


def run(request: Request, folder: RunFolder) -> int:
    from runner.job import Job
    from runner.plan import make_plan
    from runner.publish.terminal import print_summary

    config, secrets = request.config, request.secrets
    plan = make_plan(config, folder)
    if config.options.dry_run:
        print(secrets.hide(plan.describe()))
        return 0
    result = Job(plan, request.name, request.command, secrets).run()
    print_summary(folder)
    exit_code = EXIT_CODES[result.status]
    if config.tracking.enabled:
        from runner.cli.sync import publish_run

        progress.start("Logging to MLflow")
        try:
            publish_run(folder, config.tracking, Path(config.options.output_dir))
        except RunnerError as error:
            progress.say(f"Error: {secrets.hide(str(error))}")
            return exit_code or error.exit_code
    return exit_code


def _show_config(composed: DictConfig, options: Namespace, program: list[str] | None) -> None:
    import yaml

    make_current(composed)
    keys = [
        key
        for key in composed
        if options.cfg == "all" or (key == "hydra") == (options.cfg == "hydra")
    ]
    with explained():
        shown = OmegaConf.masked_copy(composed, [str(key) for key in keys])
        values = OmegaConf.to_container(shown, resolve=options.resolve, enum_to_str=True)
    assert isinstance(values, dict)
    if program is not None and "command" in values.get("workload", {}):
        values["workload"]["command"] = program
    secrets = Secrets(os.environ, options.overrides, {str(k): v for k, v in values.items()})
    for key in options.package.split(".") if options.package else ():
        if not isinstance(values, dict) or key not in values:
            raise UsageError(f"The config has no package {options.package}.", "See --cfg job.")
        values = values[key]
    sys.stdout.write(yaml.safe_dump(secrets.hide(values), sort_keys=False))


def _hydras_own(composer: Composer, options: Namespace) -> None:
    hydra, name = composer.hydra, composer.config_name
    composer.compose([] if options.shell_completion else options.overrides)
    if options.hydra_help:
        hydra.hydra_help(name, get_args_parser(), options)
    elif options.info:
        hydra.show_info(options.info, name, options.overrides)
    else:
        hydra.shell_completion(name, options.overrides)
