"""An audit of published counts in words, tables and charts."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.counts.recover.audit import Recovery, Threshold
from leakgauge.counts.recover.judging import RecoveryLevel
from leakgauge.counts.settings import RecoverSettings
from leakgauge.levels import passing, riskiest
from leakgauge.report.page import Bars, Line, Lines, Page, flat
from leakgauge.report.phrases import bits, privacy, wording
from leakgauge.report.phrases.wording import number

REACH = "The pass is for these pushes, each count published once. Later counts add to the leak."
NARROWER = "To narrow the interval of a defense that draws noise, raise --trials."


def page(found: Recovery, settings: RecoverSettings) -> Page:
    levels, counts, max_risk = found.levels, found.counts, settings.max_risk
    limit = wording.LOW_RISK if max_risk is None else max_risk
    is_wide = bool(found.risk and found.trusted and levels[0].cost is not None)
    table = wording.levels_table(
        f"What {found.decoder} recovers"
        if found.scored
        else f"What {found.decoder} expects to recover",
        levels,
        {
            "RMSE": lambda level: number(level.cost),
            "right": lambda level: f"{level.accuracy.estimate:.2%}",
            "wrong bits": lambda level: number(level.wrong_bits, ","),
            "expected": lambda level: f"{level.expected_errors:,.0f}",
            "certain": lambda level: f"{level.certain:,}",
            **privacy.columns(levels),
        },
        max_risk,
    )
    return Page(
        f"Recovering {counts['users']:,} users' bits from {counts['articles']:,} counts",
        [
            *_verdict(found, limit),
            *privacy.sentences(levels, limit, privacy.CHANGED_BIT, counts["users"]),
            *privacy.release_sentences(found.release, settings.write_release),
        ],
        [*privacy.charts(levels, limit), *_charts(found)],
        [table, bits.views_table(levels), wording.counts_table(counts)],
        [
            "Which articles went to which users, and each article's published count.",
            "How the counts were made, but not the noise drawn or the rows sampled.",
            "Each user has one bit, and reads all or none of their articles accordingly.",
            "Nothing of any user's bit beforehand. An attacker who knows some can do better.",
            "That audiences may differ in their rates, but not which do or by how much.",
        ],
        on_verdict=bits.on_verdict(found, levels, REACH, [NARROWER] * is_wide),
    )


def _verdict(found: Recovery, limit: float) -> Iterator[str]:
    worst = riskiest(found.levels)
    if found.risk is None:
        yield wording.UNJUDGED
        yield bits.certainty(found.levels)
        return
    counts = "exact counts" if not worst.level else f"counts under {worst.spec}"
    yield (
        f"From {counts}, {found.decoder} {'gets' if found.scored else 'expects to get'} "
        f"{worst.accuracy.estimate:.2%} of the bits right; guessing gets "
        f"{worst.baseline.estimate:.2%}."
    )
    if worst.audiences_differ:
        yield "The counts show that audiences differ in their rates, and the attack uses that."
    yield from bits.risk_sentences(found, found.levels, "the bit")
    yield _side(found.threshold)
    if worst.cost is not None and (passed := passing(found.levels, limit)):
        yield (
            f"The most accurate level tried that keeps the risk within {limit:g} is "
            f"{passed[0].spec}, which changes a count by {passed[0].cost:.3g} (RMSE)."
        )
    elif found.risk.low == 0:
        yield wording.NO_PROOF
    elif worst.cost is None:
        yield (
            "Publish fewer counts or noisier ones. --truth with --defense shows which level is "
            "enough."
        )
    else:
        yield (
            f"No level tried keeps the risk within {limit:g}. Try higher ones, such as --defense "
            "noise:1,2,4,8."
        )


def _side(threshold: Threshold) -> str:
    figures = (
        f"the counts put the rate at {threshold.rate:.3f}, and these degrees give a threshold of "
        f"{threshold.threshold_rate:.3f} (β = {threshold.beta:.3f}; even articles would need "
        f"{threshold.threshold_beta:.3f})"
    )
    if threshold.recoverable:
        return (
            f"The design lies on the recoverable side of the threshold for exact counts: {figures}."
        )
    return (
        "The design lies beyond the threshold of bounds, which should leave "
        f"{threshold.unresolved_share:.1%} unresolved: {figures}. That threshold does not hold "
        "for bayes."
    )


def _charts(found: Recovery) -> Iterator[Bars | Lines]:
    levels = found.levels
    if len(levels) <= wording.MOST_PRINTED_LEVELS:
        bars = {"guessing": levels[0].baseline} | {level.spec: level.accuracy for level in levels}
        yield Bars("Bits recovered", "share of users", bars, "guessing")
        if recalls := {level.spec: level.rare_recall for level in levels if level.rare_recall}:
            yield Bars(
                "Users with the rarer bit who are found (guessing finds none)", "share", recalls
            )
    kinds: dict[str, list[RecoveryLevel]] = {}
    for level in sorted(levels, key=lambda level: level.cost or 0):
        kinds.setdefault(level.defense, []).append(level)
    lines = [
        Line(kind, [level.cost or 0 for level in own], [level.risk for level in own if level.risk])
        for kind, own in kinds.items()
        if all(level.risk for level in own)
    ]
    if len(levels) > 1 and lines:
        lines.append(flat("guessing", lines, 0))
        yield Lines("Risk against the error that it costs", "RMSE of the counts", "risk", lines)
