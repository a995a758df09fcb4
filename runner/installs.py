"""Something a run needs that is downloaded into the cache when it is first used."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runner.cache import build_once, is_built


@dataclass(frozen=True)
class Install:
    """`description` says what it is, how large and, if it is not open source, whose licence."""

    description: str
    folder: Path
    build: Callable[[], None]

    @property
    def done(self) -> bool:
        return is_built(self.folder)

    def ensure(self, say: Callable[[str], None]) -> None:
        if not self.done:
            say(f"Installing {self.description} into {self.folder}")
            build_once(self.folder, self.build)
