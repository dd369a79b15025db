"""Watching a run from a second thread: showing its progress, and sampling its memory."""

from __future__ import annotations

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import psutil
from pyspark.sql import SparkSession

from leakgauge.runs.spark import jvm_of

log = logging.getLogger("leakgauge")

TICK_SECONDS = 0.5  # between two drawings of the display, and two samples of memory
QUIET_SECONDS = 15.0  # off a terminal, the least time between two lines within a stage


@dataclass
class _Stage:
    name: str
    detail: str = ""
    started: float = field(default_factory=time.monotonic)


class Progress:
    """Tells what a run is doing: in one line that is redrawn if `live`, or else in plain lines.

    Without `write` it only logs, as befits a library call.
    """

    def __init__(self, write: Callable[[str], None] | None = None, live: bool = False) -> None:
        self._write = write or (lambda text: None)
        self._live = live
        self._display: Any = None  # tqdm's line, while one is shown
        self._running = [_Stage("working")]  # a stage may run within another
        self._finished = 0
        self._last_line = time.monotonic()

    def say(self, line: str) -> None:
        """Write a line that stays."""
        log.info(line)
        self._last_line = time.monotonic()
        if self._display is None:
            self._write(f"{line}\n")
        else:
            self._display.write(line, file=self._display.fp)

    def advance(self, detail: str) -> None:
        """Note how far the current stage has come."""
        stage = self._running[-1]
        stage.detail = detail
        if time.monotonic() - self._last_line > QUIET_SECONDS:
            self._say_in_logs(f"{stage.name}: {detail}")
        else:
            log.info("%s: %s", stage.name, detail)

    def keep(self, name: str) -> None:
        """Note a stage that an earlier try of the same run has finished."""
        self._finished += 1
        self._say_in_logs(f"{name}: kept from the earlier try")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._running.append(stage := _Stage(name))
        try:
            yield
        finally:
            self._running.remove(stage)
        self._finished += 1
        self._say_in_logs(f"{name}: done in {time.monotonic() - stage.started:.1f} s")

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show that the run is alive for as long as this lasts, and then clear the display."""
        if self._live:
            from tqdm import tqdm

            self._display = tqdm(
                desc="starting",
                bar_format="[{elapsed}] {desc}",
                file=SimpleNamespace(write=self._write, flush=lambda: None),
                ncols=shutil.get_terminal_size().columns - 1,
                leave=False,
                disable=False,  # whatever TQDM_DISABLE says, since lasting lines go through it too
            )
        try:
            with _ticking(self._tick):
                yield
        finally:
            if self._display is not None:
                self._display.close()
                self._display = None

    def _say_in_logs(self, line: str) -> None:
        """A terminal has the display instead of such lines."""
        if self._live:
            log.info(line)
        else:
            self.say(line)

    def _tick(self) -> None:
        stage, now = self._running[-1], time.monotonic()
        if self._live:
            doing = f"{stage.name}: {stage.detail}" if stage.detail else stage.name
            self._display.set_description_str(f"stage {self._finished + 1}: {doing}")
        elif now - self._last_line > 4 * QUIET_SECONDS:
            self.say(f"{stage.name}: {stage.detail or 'running'} ({now - stage.started:.0f} s)")


class MemoryWatch:
    """Samples the memory of the JVM, the driver and the workers here, while a `with` block runs.

    A page that several workers share counts once for each of them, so the total errs high.
    """

    def __init__(self, spark: SparkSession) -> None:
        self._jvm = psutil.Process(jvm_of(spark).java.lang.ProcessHandle.current().pid())
        self._driver = psutil.Process(os.getpid())
        self._sampling = _ticking(self._sample)
        self._total = self._python_driver = 0

    def __enter__(self) -> MemoryWatch:
        self._sampling.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._sampling.__exit__(None, None, None)

    @property
    def peaks_mb(self) -> dict[str, int]:
        self._sample()
        return {"all_processes": self._total >> 20, "python_driver": self._python_driver >> 20}

    def _sample(self) -> None:
        with suppress(psutil.Error):  # a process may end while it is being read
            # Count only the JVM's Python children. Any other command that it starts appears to
            # have all the JVM's memory for an instant.
            workers = [
                process
                for process in self._jvm.children(recursive=True)
                if "python" in process.name().lower()
            ]
            sizes = {
                process: process.memory_info().rss
                for process in {self._jvm, self._driver, *workers}
            }
            self._total = max(self._total, sum(sizes.values()))
            self._python_driver = max(self._python_driver, sizes[self._driver])


@contextmanager
def _ticking(tick: Callable[[], None]) -> Iterator[None]:
    """Call `tick` again and again in a second thread, for as long as this lasts."""
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(TICK_SECONDS):
            tick()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
