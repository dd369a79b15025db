"""What a report says, apart from how it looks. All text here is plain text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from leakgauge.statistics import Estimate

LEAST_POINTS = 3  # A sentence says fewer figures better than a chart does.


@dataclass(frozen=True)
class Bars:
    """Shares with their intervals, perhaps beside a baseline or a limit."""

    title: str
    axis: str
    bars: dict[str, Estimate]
    baseline: str | None = None  # the name of the bar that is drawn grey, for comparison
    beside: Mapping[str, float] = field(default_factory=dict)  # a grey bar to compare each with
    legend: tuple[str, str] = ("before", "after")  # for those grey bars, and for the others
    limit: float | None = None
    is_risk: bool = False  # A risk is written as 0.25, and any other share as 25%.
    caption: str = ""

    @property
    def points(self) -> int:
        """A lone bar among empty ones is still a single point."""
        shares = [*(bar.high for bar in self.bars.values()), *self.beside.values()]
        filled = sum(share > 0 for share in shares)
        return len(shares) if filled > 1 else filled


@dataclass(frozen=True)
class Line:
    """Estimates are drawn with their intervals. A line without a label is not in the legend."""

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
    whole_scale: bool = False  # y runs from 0 to 1, so that small differences look small
    caption: str = ""

    @property
    def points(self) -> int:
        """The measured points of the longest line."""
        return max((len(line.x) for line in self.lines if not line.dashed), default=0)


Chart = Bars | Lines


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    printed: bool = False  # on the terminal too
    caption: str = ""


@dataclass(frozen=True)
class Link:
    path: str  # within the result folder
    text: str
    about: str


@dataclass(frozen=True)
class Section:
    """A part of a report. Charts with too few points and empty tables are left out of it."""

    title: str
    sentences: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[TextTable] = ()

    @property
    def shown_charts(self) -> list[Chart]:
        return [chart for chart in self.charts if chart.points >= LEAST_POINTS]

    @property
    def shown_tables(self) -> list[TextTable]:
        return [table for table in self.tables if table.rows]

    @property
    def is_empty(self) -> bool:
        return not (self.sentences or self.shown_charts or self.shown_tables)


@dataclass(frozen=True)
class NextStep:
    """What to do next, and perhaps the job to run for it.

    The job gets those of this run's options that it has, and then the `changes`. A change to None
    takes an option away.
    """

    advice: str
    job: str | None = None
    changes: Mapping[str, object] = field(default_factory=dict)
    folder_suffix: str = "next"  # With --out audit, the next result goes to audit-next.


@dataclass(frozen=True)
class Advice:
    """The next step for each way in which an audit can end. None stands for the usual one."""

    if_leaking: NextStep
    if_passing: NextStep | None = None
    if_too_wide: NextStep | None = None  # the interval reaches past the limit
    if_untrusted: NextStep | None = None

    @classmethod
    def always(cls, step: NextStep) -> Advice:
        return cls(step, step, step, step)


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    main: Section
    folded: Sequence[Section] = ()
    links: Sequence[Link] = ()


@dataclass(frozen=True, kw_only=True)
class AuditPage(Page):
    """A page that opens with a verdict. Its main section is the evidence for that verdict."""

    exposed: Sequence[str]  # who is exposed, and how many
    assumptions: Sequence[str]  # what the attacker is taken to know
    advice: Advice
    risk_meaning: str  # what the risk measures, in one sentence
    risk_subject: str = "The risk"  # which risk the verdict is about, where there are several
    is_defended: bool = False  # a pass holds only with a defense, not for the data as it is
    rule_meaning: str = ""  # what any gate other than --max-risk demands
    outcome: Sequence[str] = ()  # what else the verdict comes with, such as its cost
    not_covered: Sequence[str] = ()  # what a pass leaves out


def printable(text: str) -> str:
    """A user's text without the control characters that steer terminals and break images."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def flat(label: str, lines: Sequence[Line], height: float) -> Line:
    """A dashed level across a chart's other lines."""
    across = [x for line in lines for x in line.x]
    return Line(label, [min(across), max(across)], [height, height], dashed=True)
