"""Peak memory of a run's processes on this machine: the JVM, the driver and the Python workers."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

import psutil
from pyspark.sql import SparkSession

from leakgauge.runs.jvm import jvm_of

SAMPLE_SECONDS = 0.5


class MemoryWatch:
    """Samples resident memory while a `with` block runs.

    A page that several workers share counts once for each of them, so the total errs high.
    """

    def __init__(self, spark: SparkSession) -> None:
        self._jvm = psutil.Process(jvm_of(spark).java.lang.ProcessHandle.current().pid())
        self._driver = psutil.Process(os.getpid())
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._total = self._python_driver = 0

    def __enter__(self) -> MemoryWatch:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._thread.join()

    @property
    def peaks_mb(self) -> dict[str, int]:
        self._sample()
        return {"all_processes": self._total >> 20, "python_driver": self._python_driver >> 20}

    def _watch(self) -> None:
        while not self._stopped.wait(SAMPLE_SECONDS):
            self._sample()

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
