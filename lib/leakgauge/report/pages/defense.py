"""A search for a graph's remedy in words, a table and a chart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from leakgauge.attributes.defend.search import DefenseSearch
from leakgauge.attributes.defend.trials import RemedyLevel
from leakgauge.attributes.settings import DefendSettings
from leakgauge.levels import passing
from leakgauge.report.page import Line, Lines, Page, TextTable, flat
from leakgauge.report.phrases import coverage, views, wording
from leakgauge.tables.schema import quoted

USES = {
    "degrees": "users' numbers of friends",
    "item_popularity": "item popularity",
    "nearest_items": "users' nearest items",
    "value_shares": "the disclosed values' shares",
}


def page(found: DefenseSearch, settings: DefendSettings) -> Page:
    max_risk, (undefended, *tried) = settings.max_risk, found.levels
    lines = []
    for kind in dict.fromkeys(level.defense for level in tried):
        own = sorted(
            (level for level in tried if level.defense == kind), key=lambda level: level.cost
        )
        points = [(level.cost, level.risk) for level in [undefended, *own] if level.risk]
        lines += [Line(kind, [x for x, _ in points], [y for _, y in points])] * bool(points)
    if lines and max_risk is not None:
        lines.append(flat("--max-risk", lines, max_risk))
    table = wording.levels_table(
        "What each remedy leaves",
        found.levels,
        {
            "changed": lambda level: f"{level.cost:.0%}",
            "least use kept": lambda level: wording.number(
                min(_kept(level).values(), default=None), ".2f"
            ),
            "right": _right,
            "worst view": lambda level: level.headline.view if level.headline else "-",
        },
        max_risk,
        settings.views,
    )
    not_covered = _chosen(found).not_covered
    return Page(
        f"Defending {quoted(settings.attributes)} in a network of {found.counts['users']:,} users",
        list(_verdict(found, max_risk)),
        [Lines("The risk that is left", "share of the table's rows hidden or added", "risk", lines)]
        * bool(lines),
        [table, *_tables(found), wording.counts_table(found.counts)],
        [
            "All that is left after the remedy, on which the attack is trained anew. No earlier "
            "release.",
            "Everyone's other attributes, but for any that --withheld names.",
            *coverage.ASSUMPTIONS,
        ],
        on_verdict=coverage.on_verdict(not_covered, settings, found.risk, max_risk),
    )


def _chosen(found: DefenseSearch) -> RemedyLevel:
    return next(level for level in found.levels if level.spec == found.remedy)


def _kept(level: RemedyLevel) -> dict[str, float]:
    figures = asdict(level.utility) if level.utility else {}
    return {USES[name]: own for name, own in figures.items() if own is not None}


def _right(level: RemedyLevel) -> str:
    if level.strongest_method is None:
        return "-"
    attack, guess = (level.precision[own].estimate for own in (level.strongest_method, "random"))
    return f"{attack:.1%} (guessing {guess:.1%})"


def _tables(found: DefenseSearch) -> Iterator[TextTable]:
    if found.attributes:
        yield TextTable(
            "The risk for each attribute",
            ["attribute", "undefended", f"under {found.remedy}"],
            [
                [name, str(own.undefended_risk or "-"), str(own.risk or "-")]
                for name, own in found.attributes.items()
            ],
            printed=True,
        )
    yield TextTable(
        "The risk in each view",
        ["defense", *found.risks],
        [
            [level.spec, *(str(level.risks.get(view) or "-") for view in found.risks)]
            for level in found.levels
        ],
    )
    uses = list(_kept(found.levels[0]))
    yield TextTable(
        "How well the data's uses survive, from 0 to 1",
        ["defense", *uses],
        [
            [level.spec, *(wording.number(_kept(level).get(use), ".2f") for use in uses)]
            for level in found.levels
        ],
    )


def _verdict(found: DefenseSearch, max_risk: float | None) -> Iterator[str]:
    best, undefended = _chosen(found), found.levels[0]
    if best.risk is None:
        yield wording.UNJUDGED
        return
    yield (
        f"Undefended, the risk is {found.undefended_risk}, where 0 is no better than guessing and "
        "1 is always right."
    )
    if undefended.headline and undefended.risk:
        secret = repr(undefended.attribute)
        yield views.headline_sentence(undefended.headline, undefended.risk, secret)
    effect = (
        f"{best.spec}, which changes {best.changed_rows:,} rows ({best.cost:.0%} of those that it "
        f"acts on) and leaves {best.risk}"
    )
    if max_risk is None:
        yield (
            f"The lowest risk comes from {effect}. Give --max-risk to find the cheapest that is "
            "enough."
        )
    elif not passing(found.levels, max_risk):
        yield (
            f"No remedy that was tried gets under {max_risk:g}. The closest is {effect}. Try "
            "stronger levels. If another attribute gives this one away, as infer would tell, "
            "publish without it and name it in --withheld."
        )
    elif best.defense == "none":
        yield f"That is within {max_risk:g}, so no remedy is needed against these attacks."
    else:
        yield f"The cheapest remedy that gets under {max_risk:g} is {effect}."
    if lost := {use: kept for use, kept in _kept(best).items() if kept < 1}:
        figures = "; ".join(f"{use}, {kept:.2f}" for use, kept in lost.items())
        yield f"On a scale from 0 to 1, this is how well the data's uses survive it: {figures}."
    if best is not undefended and best.headline and best.risk.low > 0:
        yield f"Under it, {views.describe(best.headline, repr(best.attribute))}."
    if found.written:
        yield f"The result holds the tables as {found.written} leaves them."
