"""Sentences, numbers, tables and charts that the pages of several jobs share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from leakgauge.levels import Level, spec_text
from leakgauge.report.page import Bars, TextTable
from leakgauge.statistics import Estimate

EXAMPLE_LIMIT = 0.2  # for a suggested command, where the user has set no limit
EVIDENCE = "What the verdict rests on"
UNJUDGED = "It could not be measured who is exposed. The warnings say why."
STRONGER_ATTACKER = "An attacker with other data, or with a stronger attack, may learn more."


def number(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None else format(value, form)


def exactly(share: float) -> Estimate:
    """A bar without an interval."""
    return Estimate(share, share, share)


def share(value: float) -> str:
    return "under 0.1%" if 0 < value < 0.001 else f"{value:.1%}"


def amount(value: float) -> str:
    """Three digits, or the whole number if it has more."""
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{value:.3g}"


def counts_table(counts: Mapping[str, int]) -> TextTable:
    rows = [[name.replace("_", " "), f"{count:,}"] for name, count in counts.items() if count]
    return TextTable("What was read and scored", ["what", "count"], rows)


def explain_attacks(names: Iterable[str], meanings: Mapping[str, str]) -> str:
    """A sentence for each name. An attack that is not listed has a name that describes it."""
    known = [name for name in dict.fromkeys(names) if name in meanings]
    return " ".join(f"“{name}” {meanings[name]}." for name in known)


def explain_defenses(kinds: Iterable[str], meanings: Mapping[str, str], level: str = "N") -> str:
    return " ".join(
        f"“{spec_text(kind, 0).replace(':0', ':N')}” {meanings[kind].format(level=level)}."
        for kind in dict.fromkeys(kinds)
    )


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
        cells["verdict"] = lambda level: level.verdict(max_risk, views)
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
