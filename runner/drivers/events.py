"""What a driver tells the runner: a JSON object a line."""

from __future__ import annotations

import json
import os
from typing import Any

from .rank import RANK_VARIABLE


class Events:
    def __init__(self, path: str) -> None:
        # A file each, since appending from several nodes to one loses lines.
        rank = int(os.environ.get(RANK_VARIABLE, 0))
        self.path = f"{path}.{rank}" if rank else path

    def write(self, kind: str, *events: dict[str, Any]) -> None:
        """Call it between timed stretches. An event with `step` then `of` shows as progress."""
        with open(self.path, "a") as file:
            file.write("".join(json.dumps({"event": kind, **event}) + "\n" for event in events))
