"""Starts a driver in the workload's interpreter: `python start.py DRIVER SETTINGS EVENTS`."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys

# The workload may have a package called `runner` of its own.
PACKAGE = "_runner"


def main(driver: str, settings_file: str, events_file: str) -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(here, "..", "__init__.py"))
    assert spec
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    events = importlib.import_module(f"{PACKAGE}.drivers.events").Events(events_file)
    with open(settings_file) as file:
        settings = json.load(file)
    importlib.import_module(f"{PACKAGE}.drivers.{driver}").main(settings, events)


if __name__ == "__main__":
    main(*sys.argv[1:])
