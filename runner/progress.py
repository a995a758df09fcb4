"""Progress on stderr: one live line on a terminal, plain lines in a pipe."""

import os
import sys
from contextlib import suppress

CLEAR_LINE = "\r\x1b[K"


def _is_live() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _write(text: str) -> None:
    # A closed terminal or pipe must not cost the run.
    with suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()


def say(line: str) -> None:
    _write(f"{CLEAR_LINE if _is_live() else ''}{line}\n")


def show_for_now(line: str) -> None:
    if _is_live():
        with suppress(OSError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            _write(CLEAR_LINE + line[: columns - 1])


def start(activity: str) -> None:
    """Announces something slow; on a terminal the next line replaces it."""
    (show_for_now if _is_live() else say)(f"{activity} ...")
