"""What the benchmarks share."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from leakgauge.report.page import Lines, TextTable

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Measured:
    figures: dict[str, Any]
    tables: Sequence[TextTable]
    charts: Sequence[Lines] = ()


def timed(action: Callable[[], Answer]) -> tuple[Answer, float]:
    started = time.perf_counter()
    answer = action()
    return answer, time.perf_counter() - started
