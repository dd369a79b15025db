"""The report of `defend`: which change to a graph is enough, and what it costs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from leakgauge.attributes.defend.attacks import INFORMED, OUTSIDE
from leakgauge.attributes.defend.findings import DefendFindings
from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.defend.settings import GIVEN, DefendSettings
from leakgauge.attributes.defend.utility import Utility
from leakgauge.attributes.infer.page import not_covered, score_more_users, who_is_exposed
from leakgauge.attributes.settings import BASELINE
from leakgauge.levels import Level
from leakgauge.report import phrases, views
from leakgauge.report.page import Advice, AuditPage, Line, Lines, NextStep, Section, TextTable, flat
from leakgauge.sentences import counted, quoted

USES = {
    "recommendation": "a recommender's recall",
    "communities": "agreement of communities",
    "clustering": "clustering",
    "degrees": "users' numbers of friends",
    "item_popularity": "item popularity",
    "nearest_items": "users' nearest items",
    "value_shares": "the disclosed values' shares",
}
USE_KEPT = (
    "“Use kept” is 1 if recommendations, communities and clustering are as good as in the "
    "original, and 0 if they are no better than popularity or chance would make them."
)
MEANINGS = {kind: remedy.meaning for kind, remedy in REMEDIES.items()} | {
    "none": "changes no row",
    GIVEN: "is the copy that you defended",
}
ATTACKERS = {
    OUTSIDE: "That attacker uses a model that was trained on the original.",
    INFORMED: "That attacker knows the remedy, and who is in which group.",
}
NO_RELEASE = NextStep(
    "We recommend no release of this graph. Publish counts about it instead, or let researchers "
    "use it under an agreement."
)
MEND_DOUBTS = NextStep(
    "No defense can pass until you put right what the warnings name, so the search stopped early. "
    "Do that, and run it again."
)
FIND_EVIDENCE = NextStep(
    "No defense is enough. If a column gives this attribute away, publish without it and name it "
    "in --withheld. This shows which evidence gives most away:",
    "infer",
    folder_suffix="evidence",
)


def page(found: DefendFindings, settings: DefendSettings) -> AuditPage:
    chosen = next(level for level in found.levels if level.spec == found.remedy)
    of_finding = " The share of users who can be found counts as a risk too."
    return AuditPage(
        title=f"Defending {quoted(settings.attribute)} in a network of "
        f"{counted(found.counts['users'], 'user')}",
        risk_subject=_risk_subject(chosen, settings, had_choice=len(found.levels) > 2),
        is_defended=True,
        risk_meaning=views.RISK_MEANING + ("" if settings.keep_ids else of_finding),
        outcome=list(_outcome(found, chosen, settings)),
        exposed=list(_exposed(found.levels[0], chosen, settings)),
        not_covered=list(not_covered(chosen.not_covered, settings)),
        assumptions=list(_assumptions(chosen, settings)),
        advice=_advice(found, chosen, settings),
        main=_evidence(found, chosen, settings),
        folded=[Section("Each defense in detail", tables=list(_details(found)))],
    )


def _risk_subject(chosen: Level, settings: DefendSettings, had_choice: bool) -> str:
    if chosen.as_written:
        risk = "the risk of the written tables"
    else:
        risk = "the risk" if settings.keep_ids else "the risk under pseudonyms"
    if chosen.defense == "none":
        return f"With no row changed, {risk}"
    takes_share = chosen.defense in REMEDIES and REMEDIES[chosen.defense].takes_share
    level = f"{100 * chosen.level:.3g}%" if takes_share else f"{chosen.level:,.0f}"
    meaning = MEANINGS[chosen.defense].format(level=level)
    if not had_choice:
        return f"The defense {chosen.spec} {meaning}. With it, {risk}"
    return f"The best defense tried is {chosen.spec}, which {meaning}. With it, {risk}"


def _outcome(found: DefendFindings, chosen: Level, settings: DefendSettings) -> Iterator[str]:
    if found.structure_is_secret:
        yield (
            f"In this graph the structure is the secret: what makes it useful also tells "
            f"{quoted(settings.attribute)}, and nothing of use is left once that is hidden. We "
            "recommend no release."
        )
    if chosen.defense == "none":
        return
    yield f"The defense changes {counted(chosen.changed_rows, 'row')}."
    use: Utility = chosen.utility
    if use.recommendation is not None and use.original_recall:
        floor = (use.popularity_recall or 0) / use.original_recall
        yield (
            f"A recommender keeps {use.recommendation:.0%} of its recall on held-out real rows. "
            + (
                f"Popularity alone would keep {floor:.0%}."
                if floor < 1
                else "Even on the original, it does no better than popularity alone."
            )
        )
    if use.communities is not None:
        yield (
            f"Communities agree with the original's at {use.communities:.2f} of 1, where two runs "
            f"on the original agree at {use.original_communities:.2f}. Clustering is "
            f"{use.clustering_coefficient:.3f}, and was {use.original_clustering_coefficient:.3f}."
        )
    if use.is_useless:
        yield "That is hardly better than popularity or chance, so the release is of little use."
    if chosen.dealt_apart:
        yield (
            f"The cells of {quoted(chosen.dealt_apart)} no longer go with their rows, since they "
            "could show which rows are one user's."
        )


def _exposed(undefended: Level, chosen: Level, settings: DefendSettings) -> Iterator[str]:
    def exposure(level: Level) -> str:
        """The worse of the two risks comes first."""
        if level.risk is None or level.headline is None:
            return who_is_exposed(level)
        risk, found = level.attribute_risks[level.attribute], level.reidentified
        sentences = [who_is_exposed(replace(level, risk=risk))]
        if risk.low > 0 and level.headline.attack in ATTACKERS:
            sentences.append(ATTACKERS[level.headline.attack])
        if found:
            sentences.insert(
                0 if found.estimate > risk.estimate else len(sentences),
                f"Someone who knows {settings.known} of a user's likes, friends or other "
                f"attributes finds the rows of {found.estimate:.1%} of users.",
            )
        return " ".join(sentences)

    if chosen is undefended:
        yield exposure(chosen)
        return
    risk = "unknown" if undefended.risk is None else f"{undefended.risk.estimate:.3f}"
    yield f"Without a defense the risk is {risk}. {exposure(undefended)}"
    yield f"With the defense: {exposure(chosen)}"


def _assumptions(chosen: Level, settings: DefendSettings) -> Iterator[str]:
    if chosen.defense == GIVEN and not settings.write_tables:
        yield (
            "Only the copy's rows are published, as they were read and but for what --withheld "
            "names. Its files' metadata and any spaces around its cells were not attacked; "
            "--write-tables leaves them out."
        )
    else:
        ids = "the users' own ids" if settings.keep_ids else "pseudonyms"
        yield (
            f"Only the tables that --write-tables writes are published. They have {ids}, shuffled "
            "rows, and all further columns and other attributes that --withheld does not name. "
            "Edges keep their direction only under --directed."
        )
    yield (
        "One attacker learns anew from the release and from the values of most who disclosed them. "
        "Another has a model of the original. A third knows any groups that the remedy formed."
    )
    yield (
        "No attacker has an earlier release. They are scored on users who disclosed the attribute, "
        "who may differ from those who hid it."
    )


def _advice(found: DefendFindings, chosen: Level, settings: DefendSettings) -> Advice:
    if settings.max_risk is None:
        text = "Give the highest risk that you accept, to find the most useful release within it:"
        return Advice.always(NextStep(text, "defend", {"max_risk": phrases.EXAMPLE_LIMIT}, "gated"))
    if found.structure_is_secret:
        return Advice.always(NO_RELEASE)
    if not found.levels[0].trusted:
        if_leaking = MEND_DOUBTS
    elif settings.defense:
        if_leaking = _search_all("No defense that was tried is enough.")
    else:
        if_leaking = FIND_EVIDENCE
    return Advice(
        if_leaking, _publish(found, chosen, settings), score_more_users("defend", settings)
    )


def _search_all(reason: str) -> NextStep:
    advice = f"{reason} Search all defenses, at all strengths:"
    return NextStep(advice, "defend", {"defense": None}, "all")


def _publish(found: DefendFindings, chosen: Level, settings: DefendSettings) -> NextStep:
    if found.written:
        public = ", ".join(f"{name}/" for name in found.publish)
        private = ", ".join(f"{name}/" for name in found.private)
        secret = f"{private} private, and the ledger too" if private else "the ledger private"
        return NextStep(
            f"Of the result folder, publish only {public}, and not your originals. Keep {secret}. "
            "A later release of this graph must use the same ledger."
        )
    if chosen.utility.is_useless:
        return _search_all("This passes, but leaves nothing of use, so we recommend no release.")
    # The default search is run again, since only then does it keep to the ledger's remedy.
    defense = {"defense": [chosen.spec]} if settings.defense and chosen.defense != "none" else {}
    advice = "Do not publish your files as they are. Write the release, and publish that:"
    changes = {**defense, "write_tables": True, "summary_only": None}
    return NextStep(advice, "defend", changes, "tables")


def _evidence(found: DefendFindings, chosen: Level, settings: DefendSettings) -> Section:
    kinds = (level.defense for level in found.levels)
    caption = phrases.explain_defenses(kinds, MEANINGS).replace(f"{GIVEN}:N", f"{GIVEN}:FOLDER")
    columns: dict[str, Callable[[Level], str]] = {
        "rows changed": lambda level: f"{level.cost:.0%}",
        "use kept": lambda level: phrases.number(level.utility and level.utility.score, ".2f"),
        "users found": lambda level: (
            f"{level.reidentified.estimate:.1%}" if level.reidentified else "-"
        ),
        "first guesses right": _first_guesses_right,
    }
    by_attribute = [
        [name, str(attribute.undefended_risk or "-"), str(attribute.risk or "-")]
        for name, attribute in found.attributes.items()
    ]
    header, limit = ["attribute", "without a defense", f"under {found.remedy}"], settings.max_risk
    tables = [
        phrases.levels_table(found.levels, columns, limit, f"{caption} {USE_KEPT}", settings.views),
        TextTable("The risk for each attribute", header, by_attribute, printed=True),
        TextTable("Defenses that could not compete", ["defense", "why"], [*found.skipped.items()]),
    ]
    under_chosen = header[1 if chosen.defense == "none" else 2]
    charts = (
        phrases.levels_chart(found.levels, limit, caption),
        _risk_against_cost(found, limit),
        views.views_chart(chosen.risks, limit, f"Who is at risk {under_chosen}"),
    )
    return Section(phrases.EVIDENCE, charts=charts, tables=tables)


def _first_guesses_right(level: Level) -> str:
    if level.strongest_method is None:
        return "-"
    attack, guessing = level.precision[level.strongest_method], level.precision[BASELINE]
    return f"{attack.estimate:.1%} (guessing {guessing.estimate:.1%})"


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
        "share of the table's rows that are hidden, added or moved",
        "risk",
        lines,
        whole_scale=True,
        caption="Lower and further left is better. The table below says what each defense does.",
    )


def _details(found: DefendFindings) -> Iterator[TextTable]:
    header = ["defense", *(views.named([view]) for view in found.risks)]
    rows = [
        [level.spec, *(str(level.risks.get(view) or "-") for view in found.risks)]
        for level in found.levels
    ]
    yield TextTable("Who is at risk under each defense", header, rows)
    uses = [name for name in USES if getattr(found.levels[0].utility, name) is not None]
    rows = [
        [level.spec, *(phrases.number(getattr(level.utility, use, None), ".2f") for use in uses)]
        for level in found.levels
    ]
    header = ["defense", *(USES[use] for use in uses)]
    caption = "A use scores 1 if the defense leaves it as it was, and 0 if it destroys it."
    yield TextTable("How well the data's uses survive", header, rows, caption=caption)
    yield phrases.counts_table(found.counts)
