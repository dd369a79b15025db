"""The report of `defend`: which change to a graph is enough, and what it costs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.defend.settings import DefendSettings
from leakgauge.attributes.defend.trials import DefendFindings
from leakgauge.attributes.infer.page import (
    NOTHING_ELSE,
    not_covered,
    score_more_users,
    who_is_exposed,
)
from leakgauge.attributes.settings import BASELINE
from leakgauge.levels import Level
from leakgauge.report import phrases, views
from leakgauge.report.page import (
    Advice,
    AuditPage,
    Bars,
    Chart,
    Line,
    Lines,
    NextStep,
    Section,
    TextTable,
    flat,
)
from leakgauge.sentences import counted, quoted

USES = {
    "degrees": "users' numbers of friends",
    "item_popularity": "item popularity",
    "nearest_items": "users' nearest items",
    "value_shares": "the disclosed values' shares",
}
USE_KEPT = "A use of the data scores 1 if the defense leaves it as it was, and 0 if it destroys it."


def page(found: DefendFindings, settings: DefendSettings) -> AuditPage:
    chosen = next(level for level in found.levels if level.spec == found.remedy)
    return AuditPage(
        title=f"Defending {quoted(settings.attribute)} in a network of "
        f"{counted(found.counts['users'], 'user')}",
        risk_subject=_risk_subject(chosen, had_choice=len(found.levels) > 2),
        is_defended=chosen.defense != "none",
        risk_meaning=views.RISK_MEANING,
        outcome=list(_cost(chosen)),
        exposed=list(_exposed(found.levels[0], chosen)),
        not_covered=list(not_covered(chosen.not_covered, settings)),
        assumptions=[
            "The attacker sees all that is left after the defense, and learns from it anew. It "
            "has no earlier release.",
            "It knows everyone's other attributes, except any that --withheld names.",
            NOTHING_ELSE,
        ],
        advice=_advice(found, chosen, settings),
        main=_evidence(found, chosen, settings),
        folded=[Section("Each defense in detail", tables=list(_details(found)))],
    )


def _risk_subject(chosen: Level, had_choice: bool) -> str:
    if chosen.defense == "none":
        return "Without a defense, the risk"
    meaning = REMEDIES[chosen.defense].meaning.format(level=f"{100 * chosen.level:.3g}%")
    if not had_choice:
        return f"The defense {chosen.spec} {meaning}. With it, the risk"
    return f"The best defense tried is {chosen.spec}, which {meaning}. With it, the risk"


def _uses_kept(level: Level) -> dict[str, float]:
    figures = asdict(level.utility) if level.utility else {}
    return {USES[name]: kept for name, kept in figures.items() if kept is not None}


def _cost(chosen: Level) -> Iterator[str]:
    if chosen.defense != "none":
        yield f"The defense changes {counted(chosen.changed_rows, 'row')}."
    if harmed := {use: kept for use, kept in _uses_kept(chosen).items() if kept < 1}:
        figures = "; ".join(f"{use} {kept:.2f}" for use, kept in harmed.items())
        yield (
            f"From 0 (destroyed) to 1 (unchanged), it leaves these uses of the data at: {figures}."
        )


def _exposed(undefended: Level, chosen: Level) -> Iterator[str]:
    if chosen is undefended:
        yield who_is_exposed(chosen)
        return
    risk = "unknown" if undefended.risk is None else f"{undefended.risk.estimate:.3f}"
    yield f"Without a defense the risk is {risk}. {who_is_exposed(undefended)}"
    yield f"With the defense: {who_is_exposed(chosen)}"


def _advice(found: DefendFindings, chosen: Level, settings: DefendSettings) -> Advice:
    if settings.max_risk is None:
        return Advice.always(
            NextStep(
                "Give the highest risk that you accept, to find the smallest change that is "
                "enough:",
                "defend",
                {"max_risk": phrases.EXAMPLE_LIMIT},
                "gated",
            )
        )
    if settings.defense:
        stronger = NextStep(
            "No defense that was tried is enough. Search all defenses, at all strengths:",
            "defend",
            {"defense": None},
            "all",
        )
    else:
        stronger = NextStep(
            "No defense is enough. If another attribute gives this one away, publish without it "
            "and name it in --withheld. This shows which evidence gives most away:",
            "infer",
            folder_suffix="evidence",
        )
    return Advice(stronger, _publish(found, chosen), score_more_users("defend", settings))


def _publish(found: DefendFindings, chosen: Level) -> NextStep:
    if found.written:
        return NextStep(
            "The tables that were audited are in the result folder. Publish those, and not your "
            "originals."
        )
    if chosen.defense == "none":
        return NextStep("The data passes as it is, so it needs no defense against these attacks.")
    return NextStep(
        "The pass is for the defended data only. Write its tables, and publish those:",
        "defend",
        {"defense": [chosen.spec], "write_tables": True, "summary_only": None},
        "tables",
    )


def _evidence(found: DefendFindings, chosen: Level, settings: DefendSettings) -> Section:
    kinds = (level.defense for level in found.levels)
    meanings = {kind: remedy.meaning for kind, remedy in REMEDIES.items()}
    meanings["none"] = "publishes the data as it is"
    caption = phrases.explain_defenses(kinds, meanings, "share N")
    levels_table = phrases.levels_table(
        found.levels,
        {
            "rows changed": lambda level: f"{level.cost:.0%}",
            "most harmed use": lambda level: phrases.number(
                min(_uses_kept(level).values(), default=None), ".2f"
            ),
            "first guesses right": _first_guesses_right,
        },
        settings.max_risk,
        f"{caption} {USE_KEPT}",
        settings.views,
    )
    attributes_table = TextTable(
        "The risk for each attribute",
        ["attribute", "without a defense", f"under {found.remedy}"],
        [
            [name, str(attribute.undefended_risk or "-"), str(attribute.risk or "-")]
            for name, attribute in found.attributes.items()
        ],
        printed=True,
    )
    under_chosen = "without a defense" if chosen.defense == "none" else f"under {chosen.spec}"
    charts: list[Chart] = [
        phrases.levels_chart(found.levels, settings.max_risk, caption),
        _risk_against_cost(found, settings.max_risk),
        views.views_chart(chosen.risks, settings.max_risk, f"Who is at risk {under_chosen}"),
        _first_guesses_chart(found),
    ]
    return Section(phrases.EVIDENCE, charts=charts, tables=[levels_table, attributes_table])


def _first_guesses_right(level: Level) -> str:
    if level.strongest_method is None:
        return "-"
    attack, guessing = level.precision[level.strongest_method], level.precision[BASELINE]
    return f"{attack.estimate:.1%} (guessing {guessing.estimate:.1%})"


def _first_guesses_chart(found: DefendFindings) -> Bars:
    scored = {
        level.spec: (level.precision[level.strongest_method], level.precision[BASELINE].estimate)
        for level in found.levels[: phrases.MOST_SHOWN_LEVELS]
        if level.strongest_method
    }
    return Bars(
        "The best attack beside guessing, under each defense",
        "first guesses that are right",
        {spec: attack for spec, (attack, _) in scored.items()},
        beside={spec: guessing for spec, (_, guessing) in scored.items()},
        legend=("guessing", "the best attack"),
    )


def _risk_against_cost(found: DefendFindings, max_risk: float | None) -> Lines:
    (undefended, *tried), lines = found.levels, []
    for kind in dict.fromkeys(level.defense for level in tried):
        of_kind = [undefended, *(level for level in tried if level.defense == kind)]
        points = [(level.cost or 0, level.risk) for level in of_kind if level.risk]
        if points := sorted(points, key=lambda point: point[0]):
            lines.append(Line(kind, [cost for cost, _ in points], [risk for _, risk in points]))
    if lines and max_risk is not None:
        lines.append(flat("limit", lines, max_risk))
    return Lines(
        "The risk that is left for each amount of change",
        "share of the table's rows that are hidden or added",
        "risk",
        lines,
        whole_scale=True,
        caption="Lower and further left is better. The table below says what each defense does.",
    )


def _details(found: DefendFindings) -> Iterator[TextTable]:
    yield TextTable(
        "Who is at risk under each defense",
        ["defense", *(views.named([view]) for view in found.risks)],
        [
            [level.spec, *(str(level.risks.get(view) or "-") for view in found.risks)]
            for level in found.levels
        ],
    )
    uses = list(_uses_kept(found.levels[0]))
    yield TextTable(
        "How well the data's uses survive",
        ["defense", *uses],
        [
            [level.spec, *(phrases.number(_uses_kept(level).get(use), ".2f") for use in uses)]
            for level in found.levels
        ],
        caption=USE_KEPT,
    )
    yield phrases.counts_table(found.counts)
