"""What a driver tells the runner: a JSON object a line."""

from __future__ import annotations

import json
from typing import Any


class Events:
    def __init__(self, path: str) -> None:
        self.path = path

    def write(self, kind: str, *events: dict[str, Any]) -> None:
        """Call it between timed stretches. An event with `step` then `of` shows as progress."""
        with open(self.path, "a") as file:
            file.write("".join(json.dumps({"event": kind, **event}) + "\n" for event in events))
