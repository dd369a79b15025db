"""The report of `membership`: whether published counts show who is in a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from leakgauge.levels import riskiest
from leakgauge.microdata.membership.findings import AttackRates, Membership, MembershipLevel
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.report.page import AuditPage, Bars, Line, Lines, Section, TextTable, flat
from leakgauge.report.phrases import basics, counts, privacy, terms, views
from leakgauge.sentences import counted

AIMED_ATTACKS = ("inner-product", "likelihood-ratio")  # which aim at the rate that --fpr gives
MOST_DRAWN_LEVELS = 8
RISK_MEANING = (
    "It is the share of members that an attacker finds, less the share of other people that it "
    "wrongly accuses. Guessing gives 0, and always being right gives 1."
)


def page(found: Membership, settings: MembershipSettings, max_risk: float | None) -> AuditPage:
    levels, worst = found.levels, riskiest(found.levels)
    best = max(worst.rates, key=lambda rates: rates.risk.estimate)
    most = max(rates.queries for rates in worst.rates)
    limit = counts.LOW_RISK if max_risk is None else max_risk
    asked = f"your own {most:,} counts" if found.own_queries else f"up to {most:,} random queries"
    return AuditPage(
        title=f"Telling {counted(found.members, 'member')} from "
        f"{counted(found.non_members, 'other person', 'other people')}",
        risk_subject=counts.risk_subject(levels),
        is_defended=all(level.level for level in levels),
        risk_meaning=RISK_MEANING,
        exposed=[*_exposed(found, best), *_certain(found)],
        not_covered=[
            *_certain(found),
            *privacy.not_covered(levels, found.members),
            f"The pass is for {asked}. More would give more away.",
            "The risk is an average over all members, so a few of them may still stand out.",
            basics.STRONGER_ATTACKER,
        ],
        assumptions=[
            "The attacker knows the public columns of the whole population, but not who is a "
            "member, or which kinds of people are.",
            f"It gets the answers to {asked}, and knows the number of members and the defense.",
            "To set a threshold, it may know half of the non-members. It is scored on the others.",
        ],
        advice=counts.advice("membership", levels, limit, settings.trials),
        main=Section(
            basics.EVIDENCE,
            [
                f"The risk is that of the attack “{best.attack}”, which "
                f"{terms.MEMBERSHIP_ATTACKS[best.attack]}."
            ],
            [
                *counts.risk_charts(levels, max_risk),
                _attacks_chart(worst, most, max_risk),
                _over_queries(
                    "How the risk grows with the number of queries",
                    "risk",
                    levels,
                    best.attack,
                    "risk",
                ),
                _accused_chart(worst, most),
            ],
            [_levels_table(found, max_risk)],
        ),
        folded=[
            privacy.section(levels, limit, privacy.REPLACED_MEMBER, found.members),
            Section(
                "The attacks in detail",
                [_explained(worst)],
                list(_detailed_charts(found, most)),
                [_rates_table(found, most)],
            ),
        ],
    )


def _exposed(found: Membership, best: AttackRates) -> Iterator[str]:
    members, others = best.tpr.estimate, best.fpr.estimate
    answers = counted(best.queries, "answer")
    if best.risk.low <= 0:
        yield (
            f"No attack clearly beats guessing. From {answers}, the best one accuses {members:.1%} "
            f"of the members, and {others:.1%} of the others."
        )
        return
    yield (
        f"From {answers}, an attacker finds {members:.1%} of the members "
        f"({views.about(round(members * found.members))}), and wrongly accuses {others:.2%} of "
        f"the others ({views.about(round(others * found.non_members))})."
    )
    if best.attack.startswith("pattern"):
        yield "The answers show which kinds of people are members, and it accuses all of them."


def _certain(found: Membership) -> Iterator[str]:
    most = max(found.levels, key=lambda level: level.certain or 0)
    if most.certain:
        members = counted(most.certain, "member")
        yield f"The counts {counts.under(most)} disclose {members} for certain."


def _explained(level: MembershipLevel) -> str:
    return terms.explain_attacks((rates.attack for rates in level.rates), terms.MEMBERSHIP_ATTACKS)


def _levels_table(found: Membership, max_risk: float | None) -> TextTable:
    if not found.own_queries:
        return counts.levels_table(found.levels, {}, max_risk, "")
    certain: dict[str, Callable[[MembershipLevel], str]] = {
        "certain": lambda level: f"{level.certain:,}"
    }
    return counts.levels_table(found.levels, certain, max_risk, counts.CERTAIN)


def _attacks_chart(level: MembershipLevel, queries: int, max_risk: float | None) -> Bars:
    return Bars(
        f"The risk from each attack {counts.under(level)}",
        f"risk with {counted(queries, 'answer')}",
        {rates.attack: rates.risk for rates in level.rates if rates.queries == queries},
        limit=max_risk,
        is_risk=True,
        caption=_explained(level),
    )


def _accused_chart(level: MembershipLevel, queries: int) -> Bars:
    attacks = [rates for rates in level.rates if rates.queries == queries]
    return Bars(
        f"Whom each attack accuses {counts.under(level)}",
        "share who are accused",
        {rates.attack: rates.tpr for rates in attacks},
        beside={rates.attack: rates.fpr.estimate for rates in attacks},
        legend=("other people", "members"),
        caption="Guessing would accuse members and other people equally often.",
    )


def _rates_table(found: Membership, queries: int) -> TextTable:
    rows = [
        [
            level.spec,
            rates.attack,
            rates.tpr.percent(),
            rates.fpr.percent(2) + (", above its aim" if rates.breaks_nominal_fpr else ""),
            f"finds {rates.calibrated_tpr.estimate:.1%}, "
            f"accuses {rates.calibrated_fpr.estimate:.2%}",
        ]
        for level in found.levels
        for rates in level.rates
        if rates.queries == queries
    ]
    return TextTable(
        f"Each attack with {counted(queries, 'answer')}",
        ["defense", "attack", "members found", "others accused", "with a measured threshold"],
        rows,
        caption=f"“inner-product” and “likelihood-ratio” aim to accuse {found.nominal_fpr:.2%} of "
        "the others. A measured threshold is set for that aim on half of the non-members.",
    )


def _drawn(levels: Sequence[MembershipLevel]) -> Sequence[MembershipLevel]:
    """Evenly spaced levels, few enough to tell apart in a chart."""
    return levels[:: -(-len(levels) // MOST_DRAWN_LEVELS)]


def _over_queries(
    title: str,
    axis: str,
    levels: Sequence[MembershipLevel],
    attack: str,
    figure: str,
    aim: float | None = None,
) -> Lines:
    lines = []
    for level in _drawn(levels):
        points = [rates for rates in level.rates if rates.attack == attack]
        queries = [rates.queries for rates in points]
        lines.append(Line(level.spec, queries, [getattr(rates, figure) for rates in points]))
    if aim is not None:
        lines.append(flat("its aim", lines, aim))
    return Lines(title, "queries", axis, lines, log_x=True, caption=f"The attack is “{attack}”.")


def _detailed_charts(found: Membership, queries: int) -> Iterator[Lines]:
    levels = _drawn(found.levels)
    if not found.own_queries:
        for attack in ("even-odds", "pattern", "pattern-top"):
            yield _over_queries("The risk", "risk", levels, attack, "risk")
        for attack in AIMED_ATTACKS:
            yield _over_queries("Members who are found", "share of members", levels, attack, "tpr")
            title, axis = "Others who are wrongly accused", "share of the others"
            yield _over_queries(title, axis, levels, attack, "fpr", found.nominal_fpr)
    for attack in (*AIMED_ATTACKS, "pattern"):
        if attack in levels[0].roc:
            lines = [Line(level.spec, found.roc_fprs, level.roc[attack]) for level in levels]
            yield Lines(
                "Members found against others accused (ROC curve)",
                "share of the others who are accused",
                "share of members found",
                [*lines, Line("guessing", found.roc_fprs, found.roc_fprs, dashed=True)],
                log_x=True,
                log_y=True,
                caption=f"The attack is “{attack}”, with {counted(queries, 'answer')}, at every "
                "threshold that it could set.",
            )
