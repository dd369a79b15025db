"""Progress of long stages: a live line on a terminal, plain lines anywhere else."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("leakgauge")

CLEAR_LINE = "\r\x1b[K"
QUIET_SECONDS = 15.0  # off a terminal, the least time between two lines within a stage


class Progress:
    """Tells what a run is doing. Without `write` it only logs, as befits a library call."""

    def __init__(self, write: Callable[[str], None] | None = None, live: bool = False) -> None:
        self._write = write or (lambda text: None)
        self._live = live
        self._name = self._detail = ""
        self._last_line = time.monotonic()

    def say(self, line: str) -> None:
        log.info(line)
        self._last_line = time.monotonic()
        self._write(f"{CLEAR_LINE if self._live else ''}{line}\n")

    def advance(self, detail: str) -> None:
        """Note how far the current stage has come."""
        self._detail = detail
        if not self._live and time.monotonic() - self._last_line > QUIET_SECONDS:
            self.say(f"{self._name}: {detail}")
        else:
            log.info("%s: %s", self._name, detail)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._name, self._detail = name, ""
        started = self._last_line = time.monotonic()
        finished = threading.Event()
        ticker = threading.Thread(target=self._tick, args=(started, finished), daemon=True)
        ticker.start()
        try:
            yield
        finally:
            finished.set()
            ticker.join()
        self.say(f"{name}: done in {time.monotonic() - started:.1f} s")

    def _tick(self, started: float, finished: threading.Event) -> None:
        while not finished.wait(0.5):
            status = (
                f"{self._name}: {self._detail or 'running'} ({time.monotonic() - started:.0f} s)"
            )
            if self._live:
                self._write(CLEAR_LINE + status)
            elif time.monotonic() - self._last_line > 4 * QUIET_SECONDS:
                self.say(status)
        if self._live:
            self._write(CLEAR_LINE)
