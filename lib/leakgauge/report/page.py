"""What a report says, apart from how it looks. All text here is plain text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from leakgauge.statistics import Estimate


@dataclass(frozen=True)
class Bars:
    """Shares with their intervals, perhaps beside a baseline."""

    title: str
    axis: str
    bars: dict[str, Estimate]
    baseline: str | None = None  # the bar that stands for guessing
    before: Mapping[str, float] = field(default_factory=dict)  # a grey bar above each


@dataclass(frozen=True)
class Line:
    """Estimates are drawn with their intervals. One without a label is not in the legend."""

    label: str
    x: Sequence[float]
    y: Sequence[float] | Sequence[Estimate]
    dashed: bool = False  # theory or a baseline; grey, unless it is given a colour
    colour: int | None = None
    joined: bool = True
    on_right: bool = False  # measured on the chart's second axis


@dataclass(frozen=True)
class Lines:
    title: str
    x_axis: str
    y_axis: str
    lines: Sequence[Line]
    log_x: bool = False
    log_y: bool = False
    right_axis: str = ""  # which is logarithmic


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    printed: bool = False  # on the terminal too

    def as_text(self) -> list[str]:
        table = [[printable(cell) for cell in row] for row in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return [
            f"{self.title}:",
            "",
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table),
        ]


@dataclass(frozen=True)
class Link:
    path: str  # within the result folder
    text: str
    about: str


@dataclass(frozen=True)
class Page:
    title: str
    verdict: Sequence[str]  # what leaks, how far above guessing, how sure, and what to do
    charts: Sequence[Bars | Lines] = ()
    tables: Sequence[TextTable] = ()
    assumptions: Sequence[str] = ()  # what the attacker is taken to know
    links: Sequence[Link] = ()
    on_verdict: Mapping[str, Sequence[str]] = field(default_factory=dict)  # said after a gate's

    def as_text(self) -> list[str]:
        tables = [table for table in self.tables if table.printed and table.rows]
        lines = [line for table in tables for line in [*table.as_text(), ""]]
        return [self.title, "", *lines, *map(printable, self.verdict)]


def printable(text: str) -> str:
    """A user's text without the control characters that steer terminals and break images."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def flat(label: str, lines: Sequence[Line], height: float) -> Line:
    """A dashed level across a chart's other lines."""
    across = [x for line in lines for x in line.x]
    return Line(label, [min(across), max(across)], [height, height], dashed=True)
