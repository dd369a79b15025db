"""What the benchmarks share: their result, a stopwatch, and a clean workspace for a timed run."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from leakgauge.report.page import Lines, TextTable
from leakgauge.runs.workspace import Workspace

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class BenchmarkResult:
    """A benchmark's result: figures for the summary, and tables and charts for the report."""

    figures: dict[str, Any]
    tables: Sequence[TextTable]
    charts: Sequence[Lines] = ()


def timed(action: Callable[[], Answer]) -> tuple[Answer, float]:
    """What the action returns, and the seconds that it took."""
    started = time.perf_counter()
    answer = action()
    return answer, time.perf_counter() - started


def empty_workspace(outer: Workspace, name: str) -> Workspace:
    """A workspace with timings of its own, and with no finished stage that a run could skip."""
    workspace = Workspace(outer / name, outer.progress, outer.guard)
    workspace.root.delete()
    return workspace
