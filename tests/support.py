"""Helpers that test modules import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORPUS = ROOT.parent / "shared" / "corpus"


def skip_without(what):
    """Skips on a developer's machine; CI provides everything, so there it fails."""
    if os.environ.get("RUNNER_TESTS_REQUIRE_ALL"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def corpus(relative):
    if not CORPUS.is_dir():
        skip_without("the corpus of real reports in ../shared/corpus")
    return CORPUS / relative


def runner_command(*arguments):
    return [sys.executable, "-m", "runner", *map(str, arguments)]


def run_runner(*arguments, cwd, env=None, timeout=900):
    """The product as a user calls it. `env` adds to the environment."""
    done = subprocess.run(
        runner_command(*arguments),
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert "runner/cli/__init__.py" not in done.stderr, f"a traceback:\n{done.stderr}"
    return done
