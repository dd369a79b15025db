"""The table and the chart of a sweep, in which several levels of defenses are tried."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from leakgauge.levels import Level
from leakgauge.report.page import Bars, TextTable
from leakgauge.statistics import verdict

MOST_SHOWN_LEVELS = 30  # on the terminal, or as bars


def levels_table(
    levels: Sequence[Level],
    columns: Mapping[str, Callable[[Level], str]],
    max_risk: float | None,
    caption: str,
    views: Sequence[str] = (),
) -> TextTable:
    """A row for each level, with its own verdict if there is a gate."""
    cells = {**columns, "risk (95% interval)": lambda level: str(level.risk or "-")}
    if max_risk is not None:
        cells["verdict"] = lambda level: verdict(level.risk, max_risk, level.trusted, views)
    rows = [[level.spec, *(cell(level) for cell in cells.values())] for level in levels]
    is_printed = 1 < len(rows) <= MOST_SHOWN_LEVELS
    return TextTable("Each defense that was tried", ["defense", *cells], rows, is_printed, caption)


def levels_chart(levels: Sequence[Level], max_risk: float | None, caption: str) -> Bars:
    """It has no bars, and so is left out, if the levels are too many to name."""
    shown = levels if len(levels) <= MOST_SHOWN_LEVELS else []
    return Bars(
        "The risk under each defense",
        "risk (0 is guessing, 1 is always right)",
        {level.spec: level.risk for level in shown if level.risk},
        limit=max_risk,
        is_risk=True,
        caption=caption,
    )
