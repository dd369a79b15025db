"""A membership audit in words, tables and charts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.levels import passing, riskiest
from leakgauge.microdata.membership.audit import Membership, MembershipLevel, Rates
from leakgauge.report.page import Line, Lines, Page, TextTable, flat
from leakgauge.report.phrases import bits, privacy, wording

ATTACKS = ("inner-product", "likelihood-ratio")
CURVES = (*ATTACKS, "pattern")
MOST_DRAWN_LEVELS = 8


def page(found: Membership, max_risk: float | None) -> Page:
    most = max(rate.queries for rate in found.levels[0].rates)
    limit = wording.LOW_RISK if max_risk is None else max_risk
    rows = [
        [
            level.spec,
            rate.attack,
            rate.tpr.percent(),
            rate.fpr.percent(2) + " !" * rate.breaks_nominal_fpr,
            f"{rate.calibrated_tpr.estimate:.1%} at {rate.calibrated_fpr.estimate:.2%}",
        ]
        for level in found.levels
        for rate in level.rates
        if rate.queries == most
    ]
    rates = TextTable(
        f"With {most:,} queries (! breaks the nominal {found.nominal_fpr:.2%})",
        ["defense", "attack", "members found", "non-members accused", "with a measured threshold"],
        rows,
        printed=len(rows) <= wording.MOST_PRINTED_LEVELS,
    )
    asked = f"your own {most:,} counts" if found.own_queries else f"up to {most:,} random queries"
    reach = f"The pass is for {asked}. More would give more away."
    costs = {"RMSE": lambda level: f"{level.cost:.3g}", **privacy.columns(found.levels)}
    if found.own_queries:
        costs["certain"] = lambda level: f"{level.certain:,}"
    certain = [f"Even so, {sentence}" for sentence in _certainty(found)]
    return Page(
        f"Telling {found.members:,} members from {found.non_members:,} other people",
        [
            *_verdict(found, limit),
            *privacy.sentences(found.levels, limit, privacy.REPLACED_MEMBER, found.members),
        ],
        [*privacy.charts(found.levels, limit), *_charts(found, most)],
        [rates, wording.levels_table("Each level", found.levels, costs, max_risk)],
        [
            "The target's public columns, and those of the whole population, but not who is a "
            "member.",
            f"The answers to {asked}, the number of members, and the defense and its level.",
            "For a measured threshold, half of the non-members. Rates are then counted on the "
            "other half.",
            "Of how membership goes with the public columns, only what the answers teach.",
        ],
        on_verdict={"pass": [*certain, reach, wording.NO_PASS_COVERS]},
    )


def _certainty(found: Membership) -> Iterator[str]:
    most = max(found.levels, key=lambda level: level.certain or 0)
    if most.certain:
        yield f"{most.certain:,} of the members are known for certain {bits.under(most)}."


def _verdict(found: Membership, limit: float) -> Iterator[str]:
    assert found.risk is not None
    worst = riskiest(found.levels)
    best = max(worst.rates, key=lambda rate: rate.risk.estimate)
    answers = f"answers under {worst.spec}" if worst.level else "exact answers"
    yield (
        f"From {best.queries:,} {answers}, {best.attack} finds {best.tpr.estimate:.1%} of the "
        f"members while it accuses {best.fpr.estimate:.2%} of the others. Guessing finds only as "
        "many as it accuses."
    )
    if best.attack.startswith("pattern") and best.risk.low > 0:
        yield "The answers show what kinds of people are members, and that attack names them all."
    yield f"Risk: {found.risk}, the first rate less the second."
    yield from _certainty(found)
    if passed := passing(found.levels, limit):
        yield (
            f"The most accurate level tried that keeps the risk within {limit:g} is "
            f"{passed[0].spec}."
        )
        return
    yield (
        f"No level tried keeps the risk within {limit:g}. Answer fewer queries, or raise the level."
    )


def _charts(found: Membership, most: int) -> Iterator[Lines]:
    levels = found.levels[:: -(-len(found.levels) // MOST_DRAWN_LEVELS)]
    if not found.own_queries:
        yield from _over_queries(found, levels)
    for attack in (attack for attack in CURVES if attack in levels[0].roc):
        lines = [Line(level.spec, found.roc_fprs, level.roc[attack]) for level in levels]
        lines.append(Line("guessing", found.roc_fprs, found.roc_fprs, dashed=True))
        title = f"ROC with {most:,} queries: {attack}"
        yield Lines(
            title, "false-positive rate", "true-positive rate", lines, log_x=True, log_y=True
        )


def _over_queries(found: Membership, levels: Sequence[MembershipLevel]) -> Iterator[Lines]:
    def over_queries(level: MembershipLevel, attack: str, figure: str) -> Line:
        rates: list[Rates] = [rate for rate in level.rates if rate.attack == attack]
        return Line(
            level.spec, [rate.queries for rate in rates], [getattr(rate, figure) for rate in rates]
        )

    for attack in ("even-odds", "pattern", "pattern-top"):
        lines = [over_queries(level, attack, "risk") for level in levels]
        yield Lines(
            f"Risk: {attack}", "queries", "true- less false-positive rate", lines, log_x=True
        )
    for attack in ATTACKS:
        lines = [over_queries(level, attack, "tpr") for level in levels]
        yield Lines(f"Members found: {attack}", "queries", "true-positive rate", lines, log_x=True)
    for attack in ATTACKS:
        lines = [over_queries(level, attack, "fpr") for level in levels]
        lines.append(flat("nominal", lines, found.nominal_fpr))
        yield Lines(
            f"Non-members accused: {attack}", "queries", "false-positive rate", lines, log_x=True
        )
