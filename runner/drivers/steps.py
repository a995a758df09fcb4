"""Times and marks the steps of a loop that somebody else runs."""

from __future__ import annotations

import time
from typing import Any, Callable

from ..record import marks
from .events import Events
from .nvtx import Nvtx


class StepClock:
    """Steps form blocks, cut wherever the loop does other work, such as validation.

    Inside a block each step starts where the last ended, and the GPU is synchronised only at the
    block's edges. So the times add up to the block's true time, and the GPU's queue stays full.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        events: Events,
        synchronise: Callable[[], None] = lambda: None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.warmup: int = settings["warmup"]
        self.total: int = settings["warmup"] + settings["steps"]
        self.validate_every: int = settings["validate_every"]
        self.events = events
        self.synchronise = synchronise
        self.now = now
        self.nvtx = Nvtx()
        self.done = 0
        self.block: list[dict[str, Any]] = []
        self.atoms: int | None = None
        self.step_start = 0.0
        self.step_range: int | None = None
        self.window_range: int | None = None

    def count_atoms(self, atoms: int) -> None:
        self.atoms = atoms

    def begin(self) -> None:
        """Starts a block. Validation may ask for training batches too: the last request counts."""
        if self.block or self.done >= self.total:
            return
        self._end_step_range()
        self.synchronise()
        if self.done == self.warmup and self.window_range is None:
            self.window_range = self.nvtx.start(marks.WINDOW)
        self._start_step()

    def end(self) -> None:
        if self.atoms is None:
            return
        self.done += 1
        # PyTorch's trainer also validates after the first step.
        ends_block = (
            self.done in (1, self.warmup, self.total) or not self.done % self.validate_every
        )
        if ends_block:
            self.synchronise()
        end = self.now()
        self.block.append(
            {
                "step": self.done,
                "of": self.total,
                "warmup": self.done <= self.warmup,
                "start": self.step_start,
                "time_s": end - self.step_start,
                "atoms": self.atoms,
            }
        )
        self.atoms = None
        self._end_step_range()
        if not ends_block:
            self._start_step(end)
            return
        self.events.write("step", *self.block)
        self.block = []
        if self.done == self.total:
            self.close()

    def close(self) -> None:
        """A range left open at exit gets an absurd end time."""
        self._end_step_range()
        if self.window_range is not None:
            self.nvtx.end(self.window_range)
            self.window_range = None

    def _start_step(self, at: float | None = None) -> None:
        self.step_range = self.nvtx.start(marks.WARMUP if self.done < self.warmup else marks.STEP)
        self.step_start = self.now() if at is None else at

    def _end_step_range(self) -> None:
        if self.step_range is not None:
            self.nvtx.end(self.step_range)
            self.step_range = None
