"""Progress of a run: one line that is redrawn on a terminal, and plain lines anywhere else."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

log = logging.getLogger("leakgauge")

CLEAR_LINE = "\r\x1b[K"
# A line that wrapped could not be cleared, so the terminal cuts it off at the edge instead.
NO_WRAPPING, WRAPPING = "\x1b[?7l", "\x1b[?7h"
REDRAW_SECONDS = 0.5
QUIET_SECONDS = 15.0  # off a terminal, the least time between two lines within a stage


@dataclass
class _Stage:
    name: str
    detail: str = ""
    started: float = field(default_factory=time.monotonic)


class Progress:
    """Tells what a run is doing. Without `write` it only logs, as befits a library call."""

    def __init__(self, write: Callable[[str], None] | None = None, live: bool = False) -> None:
        self._write = write or (lambda text: None)
        self._live = live
        self._running: list[_Stage] = []  # a stage may run within another
        self._finished = 0
        self._last_line = time.monotonic()

    def say(self, line: str) -> None:
        """Write a line that stays."""
        log.info(line)
        self._last_line = time.monotonic()
        self._write(f"{CLEAR_LINE if self._live else ''}{line}\n")

    def advance(self, detail: str) -> None:
        """Note how far the current stage has come."""
        stage = self._current()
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
        stopped = threading.Event()
        ticker = threading.Thread(target=self._tick, args=(stopped,), daemon=True)
        ticker.start()
        try:
            yield
        finally:
            stopped.set()
            ticker.join()

    def _current(self) -> _Stage:
        return next(iter(self._running[-1:]), _Stage("working"))

    def _say_in_logs(self, line: str) -> None:
        """A terminal has the display instead of such lines."""
        if self._live:
            log.info(line)
        else:
            self.say(line)

    def _tick(self, stopped: threading.Event) -> None:
        started = time.monotonic()
        while not stopped.wait(REDRAW_SECONDS):
            stage, now = self._current(), time.monotonic()
            if self._live:
                minutes, seconds = divmod(int(now - started), 60)
                doing = f"{stage.name}: {stage.detail}" if stage.detail else stage.name
                status = f"[{minutes}:{seconds:02}] stage {self._finished + 1}: {doing}"
                self._write(f"{CLEAR_LINE}{NO_WRAPPING}{status}{WRAPPING}")
            elif now - self._last_line > 4 * QUIET_SECONDS:
                self.say(f"{stage.name}: {stage.detail or 'running'} ({now - stage.started:.0f} s)")
        if self._live:
            self._write(CLEAR_LINE)
