"""The one loop that measures every LLM engine."""

from __future__ import annotations

import json
import os
import platform
import queue
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Callable, Iterator

from ..record import marks
from .events import Events
from .llm_engine import Engine, Failure, Messages, Prompt, Reply, end_process
from .llm_marks import NoMarks, RequestMarks
from .nvtx import Nvtx

STARTED = time.monotonic()
# nsys takes up to a second to start collecting.
CAPTURE_START_S = 1.0


def report_loaded(events: Events, since: float, facts: dict[str, str]) -> None:
    events.write("load", {"time_s": time.monotonic() - since})
    python = {"python.path": sys.executable, "python.version": platform.python_version()}
    events.write("environment", {**python, **facts})


def seconds_until_captured(settings: dict[str, Any]) -> float:
    """How long it is until nsys, told to wait with a delay, is collecting."""
    if not (settings["capture_delay"] and "NSYS_PROFILING_SESSION_ID" in os.environ):
        return 0.0
    return max(0.0, STARTED + float(settings["capture_delay"]) + CAPTURE_START_S - time.monotonic())


@contextmanager
def marked(nvtx: Nvtx, name: str) -> Iterator[None]:
    started = nvtx.start(name)
    try:
        yield
    finally:
        nvtx.end(started)


class Loop:
    """Keeps `concurrency` requests in flight: each that ends is followed by the next."""

    def __init__(self, engine: Engine, settings: dict[str, Any], events: Events) -> None:
        self.engine = engine
        self.settings = settings
        self.events = events
        self.concurrency: int = settings["concurrency"]
        self.output_tokens: int = settings["output_tokens"]
        self.nvtx = Nvtx()
        self.lock = threading.Lock()
        self.sent = self.done = 0
        self.total = (settings["warmup"] + settings["steps"]) * self.concurrency

    def run(self) -> None:
        settings = self.settings
        with watchdog(settings["stall_timeout"]) as self.alive_at:
            with marked(self.nvtx, marks.WARMUP):
                self.prompt = self._prompt_maker()
                self._load(settings["warmup"], NoMarks, warmup=True)
            while seconds_until_captured(settings):
                self.total += self.concurrency
                self._load(1, RequestMarks, warmup=True)
            with marked(self.nvtx, marks.WINDOW):
                start, end = self._load(settings["steps"], RequestMarks, warmup=False)
        requests = settings["steps"] * self.concurrency
        tokens = requests * self.output_tokens
        window = {"start": start, "end": end, "tokens": tokens, "steps": requests}
        self.events.write("window", window)

    def _prompt_maker(self) -> Callable[[int, bool], Prompt]:
        if not self.settings["prompts"]:
            exact = self.engine.exact_prompts(self.settings["prompt_tokens"])
            return lambda index, _: exact(self.sent + index)
        with open(self.settings["prompts"]) as file:
            chats: list[Messages] = json.load(file)

        def from_file(index: int, warmup: bool) -> Prompt:
            first, *rest = chat = chats[index % len(chats)]
            if not (self.engine.needs_fresh_prompts and (warmup or index >= len(chats))):
                return chat
            return [{**first, "content": f"{self.sent + index}. {first['content']}"}, *rest]

        return from_file

    def _load(self, steps: int, marking: type[RequestMarks], warmup: bool) -> tuple[float, float]:
        """When the requests started and ended."""
        size = self.engine.batch_size
        prompts = [self.prompt(index, warmup) for index in range(steps * self.concurrency)]
        self.sent += len(prompts)
        batches = iter([prompts[first : first + size] for first in range(0, len(prompts), size)])
        ranges = marking(self.nvtx, self.concurrency)

        def send_all() -> None:
            for batch in batches:
                self._send(batch, ranges, warmup)

        start = time.monotonic()
        try:
            _in_threads(send_all, self.concurrency // size)
            return start, time.monotonic()
        finally:
            ranges.close()

    def _send(self, batch: list[Prompt], ranges: RequestMarks, warmup: bool) -> None:
        arrivals: list[float] = []

        def on_token() -> None:
            self.alive_at[0] = now = time.monotonic()
            arrivals.append(now)
            if len(arrivals) == 1:
                ranges.first_token(len(batch))

        ranges.sent(len(batch))
        start = time.monotonic()
        replies = self.engine.generate(batch, self.output_tokens, on_token)
        ranges.done(len(batch))
        for reply in replies:
            self._check(reply, arrivals)
        timing = {
            "warmup": warmup,
            "start": start,
            "ttft_s": arrivals[0] - start,
            "time_s": arrivals[-1] - start,
            "gaps_us": [round((b - a) * 1e6) for a, b in zip(arrivals, arrivals[1:])],
        }
        with self.lock:
            for reply in replies:
                self.done += 1
                told = {name: value for name, value in asdict(reply).items() if value is not None}
                request = {"step": self.done, "of": self.total, **timing, **told}
                self.events.write("request", request)

    def _check(self, reply: Reply, arrivals: list[float]) -> None:
        if reply.output_tokens != self.output_tokens or not arrivals:
            raise Failure(
                "output_length",
                f"A request for {self.output_tokens} tokens, after a prompt of "
                f"{reply.prompt_tokens}, gave {reply.output_tokens if arrivals else 'no output'}.",
                self.engine.cut_short_fix,
            )
        wanted = self.settings["prompt_tokens"]
        if wanted and reply.prompt_tokens != wanted:
            raise Failure(
                "prompt_length",
                f"The engine counted {reply.prompt_tokens} tokens in a prompt of {wanted}.",
                "Check that it fits the model's context, or give your own with workload.prompts.",
            )


@contextmanager
def watchdog(limit: float | None) -> Iterator[list[float]]:
    """Ends the process when the time that it yields, in a list, is `limit` seconds old."""
    alive_at = [time.monotonic()]
    finished = threading.Event()

    def watch(limit: float) -> None:
        while not finished.wait(alive_at[0] + limit - time.monotonic()):
            if time.monotonic() - alive_at[0] >= limit:
                fix = "If the engine is only slow, raise workload.stall_timeout."
                end_process(Failure("stalled", f"No token came for {limit:g} s.", fix))

    if limit:
        threading.Thread(target=watch, args=[limit], daemon=True).start()
    try:
        yield alive_at
    finally:
        finished.set()


def _in_threads(work: Callable[[], None], count: int) -> None:
    """Raises the first error without waiting for the others, which may be stuck."""
    if count == 1:
        work()
        return
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def run() -> None:
        try:
            work()
            outcomes.put(None)
        except Exception as error:
            outcomes.put(error)

    for _ in range(count):
        threading.Thread(target=run, daemon=True).start()
    for _ in range(count):
        error = outcomes.get()
        if error:
            raise error
