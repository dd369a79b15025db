"""What only the report of `membership` says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.counts.sweep_page import OwnParts, limit_queries, sweep_page, under
from leakgauge.levels import Level, deciding, riskiest
from leakgauge.microdata.membership.scoring import AIMED_ATTACKS, AttackRates, Membership
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.report import phrases, views
from leakgauge.report.page import AuditPage, Bars, Line, Lines, Section, TextTable, flat
from leakgauge.sentences import counted

MOST_DRAWN_LEVELS = 8
ATTACKS = {
    "inner-product": (
        "accuses people whose traits are commoner in the counts than in the population"
    ),
    "likelihood-ratio": "accuses the people whose membership would explain the counts best",
    "even-odds": "accuses everyone whom the counts make likelier to be a member",
    "even-odds-alike": "accuses everyone whom the counts make likelier, taking all to be alike",
    "pattern": "accuses every kind of person that is commoner among the members",
    "features": "accuses everyone with a feature that goes with high counts",
    "pattern-top": "accuses as many people of the likeliest kinds as there are members",
}
RISK_MEANING = (
    "It is the share of members that an attacker finds, less the share of other people that it "
    "wrongly accuses. Guessing gives 0, and always being right gives 1."
)


def page(found: Membership, settings: MembershipSettings) -> AuditPage:
    levels, worst = found.levels, riskiest(deciding(found.levels))
    best = max(worst.rates, key=lambda rates: rates.risk.estimate)
    most = max(rates.queries for rates in worst.rates)
    asked = f"your own {most:,} counts" if found.own_queries else f"up to {most:,} random queries"
    # Whoever takes the levels from a reconstruction asks how many queries undo them, so the curves
    # that CS208's homework plots come first.
    inner_product, details = list(_found_and_accused(found, "inner-product")), _details(found, most)
    is_follow_up = settings.reconstruction is not None
    leading, details = (inner_product, details) if is_follow_up else ([], inner_product + details)
    growth = "How the risk grows with the number of queries"
    own = OwnParts(
        title=f"Telling {counted(found.members, 'member')} from "
        f"{counted(found.non_members, 'other person', 'other people')}",
        people=found.members,
        assumptions=[
            "The attacker knows the public columns of the whole population, but not who is a "
            "member, or which kinds of people are.",
            f"It gets the answers to {asked}, and knows the number of members and the defense.",
            "To set a threshold, it may know half of the non-members. It is scored on the others.",
        ],
        not_covered=[
            f"The pass is for {asked}. More would give more away.",
            "The risk is an average over all members, so a few of them may still stand out.",
        ],
        hidden_change="one member is replaced by another person of the population",
        not_hidden="how many members there are",
        risk_meaning=RISK_MEANING,
        exposed=[*_exposed(found, best), *_certain(found)],
        sentences=[
            f"The risk is that of the attack “{best.attack}”, which {ATTACKS[best.attack]}."
        ],
        first_charts=leading,
        charts=[
            *_attacks_charts(worst, most, settings.max_risk),
            _over_queries(growth, "risk", levels, best.attack, "risk"),
        ],
        folded=[
            Section(
                "The attacks in detail", [_explained(worst)], details, [_rates_table(found, most)]
            )
        ],
        advice=None if found.queries_limited else limit_queries(settings.job, [most]),
    )
    return sweep_page(found, settings, own)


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
    most = max(deciding(found.levels), key=lambda level: level.certain or 0)
    if most.certain:
        members = counted(most.certain, "member")
        yield f"The counts {under(most)} disclose {members} for certain."


def _explained(level: Level) -> str:
    return phrases.explain_attacks((rates.attack for rates in level.rates), ATTACKS)


def _attacks_charts(level: Level, queries: int, max_risk: float | None) -> Iterator[Bars]:
    attacks = [rates for rates in level.rates if rates.queries == queries]
    yield Bars(
        f"The risk from each attack {under(level)}",
        f"risk with {counted(queries, 'answer')}",
        {rates.attack: rates.risk for rates in attacks},
        limit=max_risk,
        is_risk=True,
        caption=_explained(level),
    )
    yield Bars(
        f"Whom each attack accuses {under(level)}",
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


def _drawn(levels: Sequence[Level]) -> Sequence[Level]:
    """Evenly spaced levels, few enough to tell apart in a chart."""
    return levels[:: -(-len(levels) // MOST_DRAWN_LEVELS)]


def _over_queries(
    title: str,
    axis: str,
    levels: Sequence[Level],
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
    caption = f"The attack is “{attack}”, which {ATTACKS[attack]}."
    return Lines(title, "queries", axis, lines, log_x=True, caption=caption)


def _found_and_accused(found: Membership, attack: str) -> Iterator[Lines]:
    """An attack's true- and false-positive rates against the number of random queries."""
    if not found.own_queries:
        levels = found.levels
        yield _over_queries("Members who are found", "share of members", levels, attack, "tpr")
        title, axis = "Others who are wrongly accused", "share of the others"
        yield _over_queries(title, axis, levels, attack, "fpr", found.nominal_fpr)


def _details(found: Membership, queries: int) -> list[Lines]:
    levels = _drawn(found.levels)
    charts = list(_found_and_accused(found, "likelihood-ratio"))
    if not found.own_queries:
        for attack in ("even-odds", "pattern", "pattern-top"):
            charts.append(_over_queries("The risk", "risk", levels, attack, "risk"))
    for attack in (*AIMED_ATTACKS, "pattern"):
        if attack in levels[0].roc:
            lines = [Line(level.spec, found.roc_fprs, level.roc[attack]) for level in levels]
            roc = Lines(
                "Members found against others accused (ROC curve)",
                "share of the others who are accused",
                "share of members found",
                [*lines, Line("guessing", found.roc_fprs, found.roc_fprs, dashed=True)],
                log_x=True,
                log_y=True,
                caption=f"The attack is “{attack}”, with {counted(queries, 'answer')}, at every "
                "threshold that it could set.",
            )
            charts.append(roc)
    return charts
