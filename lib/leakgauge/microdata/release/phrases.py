"""The words and tables for a release's risk, which the pages of both jobs share."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.microdata.release.findings import TableRisk
from leakgauge.microdata.release.guessing import SMALL_CLASS
from leakgauge.microdata.release.subtracting import CHANGED_PEOPLE, CUT_CLASSES
from leakgauge.report import phrases, views
from leakgauge.report.page import Bars, TextTable
from leakgauge.sentences import quoted

WAYS = {
    "own class": "nobody else has the same cells in the columns that an outsider knows",
    "whole traces": "nobody else has the same keys over all their rows",
    "whole households": "no other household has the same keys",
    "fitting rows": "one person's rows fit them better than all others together",
    "nearest rows": "one released row is nearer to them than any other",
    "copied rows": "a released row is a copy of theirs, or nearly so",
    "joined files": "only one row fits them in the joined files",
    CHANGED_PEOPLE: "subtracting one file from the other leaves just their row",
    CUT_CLASSES: "subtracting one file's classes from another's leaves just their row",
    "middles of ranges": "the middles of one row's ranges are nearest to them",
    "rows tied by": "a secret ties together rows whose keys no others have",
    "real ids": "the release has their id",
}


def risk_meaning(found: TableRisk) -> str:
    beyond = ", beyond that on the control group" if found.singled_out.baseline is not None else ""
    if found.headline:
        return f"It is an attacker's gain on a secret{beyond}. {views.RISK_MEANING}"
    return f"It is the share of people who can be singled out{beyond}."


def exposed(found: TableRisk, settings: KeySettings) -> Iterator[str]:
    """Who is singled out, and what the attacker learns of the secrets."""
    singled = found.singled_out
    way = next((words for name, words in WAYS.items() if singled.attack.startswith(name)), "")
    if singled.baseline is not None:
        yield (
            f"For {phrases.share(singled.share)} of the table's people, {way}. That holds for "
            f"{phrases.share(singled.baseline)} of the control group."
        )
    elif singled.share:
        people = "people who joined or left" if singled.attack == CHANGED_PEOPLE else "people"
        yield (
            f"{phrases.share(singled.share).capitalize()} of the {people} can be singled out, "
            f"because {way}."
        )
    else:
        yield "Nobody can be singled out."
    if found.unnamed_columns and found.named_risk.estimate < found.risk.estimate:
        yield (
            f"That takes an outsider to know {quoted(found.unnamed_columns)}, as no option says "
            f"otherwise. Without such columns the risk would be {found.named_risk.estimate:.3f}."
        )
    if found.separate_risk.estimate < found.named_risk.estimate:
        yield f"Each file alone has a risk of at most {found.separate_risk.estimate:.3f}."
    known = {view: risk for view in found.groups if (risk := found.risks.get(view))}
    if known:
        view = (
            found.headline.view if found.headline else max(known, key=lambda view: known[view].low)
        )
        group = found.groups[view]
        if known[view].estimate >= 0.001:
            secret, _, attack = group.attack.rpartition(": ")
            is_changed = (attack, view) == (CHANGED_PEOPLE, "average")
            people = "people who joined or left" if is_changed else "people"
            yield views.exposure(group, known[view], f"the {secret!r}", people)
        else:
            yield f"No attack beats guessing on {quoted(settings.sensitive)}."
    if (
        found.pattern
        and found.baseline_risks["common"].estimate > found.baseline_risks["pattern"].high
    ):
        common, individual = (found.baseline_risks[name].estimate for name in ("common", "pattern"))
        yield (
            f"There is a pattern: {found.pattern} With such patterns the risk is {common:.3f}, "
            f"and beyond them it is {individual:.3f}."
        )


def not_covered(
    found: TableRisk, settings: KeySettings, rows: int, is_written: bool = False
) -> Iterator[str]:
    """`is_written` says that we wrote the table, and so left out its ids and dropped columns."""
    unknown = [*settings.keep, *settings.sensitive]
    yield (
        f"The pass holds only if no outsider knows {quoted(unknown)}."
        if unknown
        else "An attacker with other data may learn more."
    )
    if not is_written and (settings.drop or settings.id):
        changes = [f"{quoted(settings.drop)} is left out"] if settings.drop else []
        changes += [f"no outsider knows the ids in {settings.id!r}"] if settings.id else []
        yield f"It holds only if {', and '.join(changes)}."
    if not settings.id:
        yield "Each row was counted as another person. If one can have several, name their --id."
    if settings.baseline == "pattern":
        yield "How the secrets go with the keys is taken as known, because of --baseline pattern."
    if settings.sensitive:
        yield (
            f"Among more than {SMALL_CLASS} people, a share of a secret that chance explains "
            "counts only in the view average."
        )
    if found.scored_rows < rows:
        yield (
            f"{found.scored_rows:,} rows were scored, so a leak about very few people may be "
            "missed."
        )


def assumptions(settings: KeySettings) -> Iterator[str]:
    yield (
        f"The attacker knows each person's keys ({quoted(settings.keys)}), and any published "
        "column that no option names. It knows that the person is in the table."
    )
    if settings.household:
        yield "It knows who lives together, and the keys of everyone in a household."


def risks_chart(found: TableRisk, limit: float | None) -> Bars:
    names = {"singled_out": "being singled out", **views.ABOUT}
    return Bars(
        "The risk in each view",
        "risk",
        {names[view]: risk for view, risk in found.risks.items() if risk},
        limit=limit,
        is_risk=True,
        caption="The first is a share of the people. The others are gains on a secret.",
    )


def views_table(found: TableRisk) -> TextTable:
    risks = {view: risk for view, risk in found.risks.items() if view != "singled_out"}
    return views.views_table(risks, found.groups, "What an attacker gains on the secrets")
