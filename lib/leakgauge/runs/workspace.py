"""Scratch space in which a run saves its stages, so that the same run can resume."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import SparkSession

from leakgauge.runs.monitoring import Progress
from leakgauge.runs.storage import Location

Record = dict[str, Any]


@dataclass(frozen=True)
class Workspace:
    """A folder that every executor can reach, with a record of the stages finished in it.

    Jobs keep Spark's query plans short by writing results here as Parquet and reading them back.
    They do not use Spark's own checkpoints, which do not outlive the driver.
    """

    root: Location
    progress: Progress = field(default_factory=Progress)
    guard: Callable[[], None] = lambda: None  # raises if the folder is no longer this run's
    seconds: dict[str, float] = field(default_factory=dict)  # that each stage took, by name
    resumed: list[str] = field(default_factory=list)  # the stages that an earlier try finished
    prefix: str = ""  # put before its stages' names in the progress and the timings

    @property
    def spark(self) -> SparkSession:
        return self.root.spark

    def __truediv__(self, name: str) -> Location:
        return self.root / name

    def within(self, name: str) -> Workspace:
        """A workspace of the same run in a subfolder."""
        return replace(self, root=self.root / name.replace(" ", "-").replace(":", "-"))

    def part(self, name: str) -> Workspace:
        """As `within`, with `name` before its stages' names, for stages that a run repeats."""
        return replace(self.within(name), prefix=f"{self.prefix}{name}: ")

    def record(self, marker: Location, content: Record) -> None:
        """Write the file that marks a piece of work as finished, if the folder is still ours."""
        self.guard()
        marker.write_json(content)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Show and time a stage. Its seconds are not rounded, as some would then be 0."""
        started = time.perf_counter()
        with self.progress.stage(self.prefix + name):
            yield
        self.seconds[self.prefix + name] = time.perf_counter() - started

    def stage(self, name: str, compute: Callable[[], Record | None]) -> Record:
        """Run a stage unless an earlier try finished it, and return what it recorded."""
        marker = self.root / f"{name.replace(' ', '-')}.json"
        saved, full_name = marker.read_json(), self.prefix + name
        if saved is None:
            with self.timed(name):
                saved = {"record": compute() or {}}
            saved["seconds"] = self.seconds[full_name]
            self.record(marker, saved)
        elif full_name not in self.seconds:
            self.resumed.append(full_name)
            self.progress.keep(full_name)
        self.seconds[full_name] = saved["seconds"]
        record: Record = saved["record"]
        return record
