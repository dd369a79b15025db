"""What the reports of `recover` and `reconstruct` both say: views, certainty and a pass's reach."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.levels import BitLevel, JudgedBits, Level, riskiest
from leakgauge.report.page import TextTable
from leakgauge.report.phrases import views, wording
from leakgauge.risk.candidates import ENOUGH_HOLDERS
from leakgauge.tables.schema import quoted


def under(level: Level) -> str:
    return f"under {level.spec}" if level.level else "without a defense"


def risk_sentences(found: JudgedBits, levels: Sequence[BitLevel], secret: str) -> Iterator[str]:
    worst = riskiest(levels)
    if found.risk and worst.risk and worst.headline:
        yield wording.risk_sentence(found.risk)
        yield views.headline_sentence(worst.headline, worst.risk, secret)
    yield certainty(levels)


def certainty(levels: Sequence[BitLevel]) -> str:
    most = max(levels, key=lambda level: level.certain)
    if not most.certain:
        return "No attack discloses anybody for certain."
    people = "1 person is" if most.certain == 1 else f"{most.certain:,} people are"
    return (
        f"{people} disclosed for certain {under(most)}, {most.certain_rare:,} of them with a "
        "value other than the commonest."
    )


def views_table(levels: Sequence[BitLevel]) -> TextTable:
    worst = riskiest(levels)
    return views.views_table(worst.risks, worst.groups, f" {under(worst)}")


def on_verdict(
    found: JudgedBits, levels: Sequence[BitLevel], reach: str, advice: Sequence[str]
) -> dict[str, list[str]]:
    """`reach` says what release a pass is about, and `advice` how to narrow an interval."""
    certain = [f"Even so, {certainty(levels)}"] if found.certain else []
    return {
        "pass": [*certain, *_left_out(found, levels), reach, wording.NO_PASS_COVERS],
        "inconclusive": list(advice),
    }


def _left_out(found: JudgedBits, levels: Sequence[BitLevel]) -> Iterator[str]:
    yield from views.left_out_by_choice(found.risks)
    if unmeasured := [view for view, risk in found.risks.items() if risk is None]:
        yield f"The pass does not cover what could not be judged: {', '.join(unmeasured)}."
    values = list(dict.fromkeys(value for level in levels for value in level.not_covered.values))
    if found.risks.get("value") and values:
        yield (
            f"The pass does not cover the view value for {quoted(values, most=10)}, whose holders "
            f"were scored under {ENOUGH_HOLDERS} times. Name a value with --protect to demand that."
        )
    if "surest" in found.risks:
        least = max(level.not_covered.least_surest_share or 1 for level in levels)
        group = f"an exposed group of under {least:.0%}" if least < 1 else "any exposed group"
        yield f"The pass does not cover {group} of the people."
