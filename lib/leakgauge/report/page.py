"""What a report says, apart from how it looks. All text here is plain text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.statistics import Estimate


@dataclass(frozen=True)
class Bars:
    """Shares with their intervals, beside a baseline."""

    title: str
    axis: str
    bars: dict[str, Estimate]
    baseline: str  # the bar that stands for guessing


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    dashed: bool = False


@dataclass(frozen=True)
class Lines:
    title: str
    x_axis: str
    y_axis: str
    lines: Sequence[Line]
    log_y: bool = False


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def as_text(self) -> list[str]:
        table = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


@dataclass(frozen=True)
class Page:
    title: str
    verdict: Sequence[str]  # what leaks, how far above guessing, how sure, and what to do
    charts: Sequence[Bars | Lines]
    tables: Sequence[TextTable]
    assumptions: Sequence[str]  # what the attacker is taken to know
