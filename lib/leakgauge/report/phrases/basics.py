"""What reports of every kind have in common."""

from __future__ import annotations

from collections.abc import Mapping

from leakgauge.report.page import TextTable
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
