"""The command line. A bare first word is a subcommand; anything else describes a run."""

import os
import re
import signal
import sys
from importlib import import_module

from runner.errors import RunnerError, UsageError, suggest

# Each is a module here with `main(arguments: list[str]) -> int`.
SUBCOMMANDS = ("analyze", "ui")
EXIT_INTERRUPTED = 130


def main() -> int:
    for stop in (signal.SIGTERM, signal.SIGHUP):
        # A signal that is ignored, as under nohup, stays so.
        if signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    try:
        return _dispatch(sys.argv[1:])
    except RunnerError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has left; Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        fix = "Check that the path exists, that you may use it, and that its disk has room."
        print(f"Error: {RunnerError(str(error), fix)}", file=sys.stderr)
        return 1


def _dispatch(arguments: list[str]) -> int:
    command = "run"
    if arguments and re.fullmatch(r"\w[\w./-]*", arguments[0]):
        command, *arguments = arguments
        if command not in SUBCOMMANDS:
            raise UsageError(
                f"There is no command {command!r}.",
                f"{suggest(command, SUBCOMMANDS)} To run a program, put -- before it.",
            )
    exit_code: int = import_module(f"runner.cli.{command}").main(arguments)
    return exit_code
